//! Which card a hold names, and who leaves the driver alone under one.

use crate::reap::node::Node;
use crate::rig::*;
use std::fs;

fn lift(rig: &Rig) {
    fs::remove_file(rig.path("etc/hold")).unwrap();
}

#[test]
fn an_index_in_a_holds_name_is_the_hosts_even_in_a_container() {
    // The container has the last two of the host's four GPUs.
    let rig = Rig::new(2);
    let uuids = rig.column("devices", "uuid");
    let uuids = ["GPU-other", "GPU-another"].into_iter().chain(uuids.split(' '));
    for (bus, uuid) in ["1b", "3d", "9a", "db"].into_iter().zip(uuids) {
        let folder = format!("root/proc/driver/nvidia/gpus/0000:{bus}:00.0");
        fs::create_dir_all(rig.path(&folder)).unwrap();
        rig.write(&format!("{folder}/information"), format!("GPU UUID: \t {uuid}\n"));
        let link = format!("root/sys/bus/pci/drivers/nvidia/0000:{bus}:00.0");
        fs::create_dir_all(rig.path(&link)).unwrap();
    }
    rig.write("root/sys/bus/pci/drivers/nvidia/bind", "");
    rig.config(&format!("rootfs = {:?}", rig.path("root")));
    rig.write("etc/hold.1", "fan");
    assert_eq!(rig.column("devices", "state"), "idle idle");
    rig.write("etc/hold.2", "fan");
    assert_eq!(rig.column("devices", "state"), "maintenance idle");
}

#[test]
fn listings_and_new_requests_leave_the_driver_alone_until_the_hold_is_lifted() {
    let rig = Rig::new(2);
    rig.ordinary("gpu-claim --for 1h --tag kept").run().ok();
    eventually("the probe ends", || rig.probes().is_empty());
    rig.write("etc/hold", "new driver");
    rig.write("work/lines", "true\ntrue\n");
    rig.record_calls();
    // The first request has notes of the GPUs to go by. Another `LD_` variable makes a view with none.
    for view in ["", "env LD_BIND_NOW=1"] {
        for request in ["gpu-idle", "gpu-idle -n all", "gpu-claim -w 0"] {
            assert_eq!(rig.ordinary(&format!("{view} {request}")).run().code(), 1);
        }
        let why = rig.ordinary(&format!("{view} gpu-idle --why")).run();
        assert!(why.stdout.contains("new driver"), "{why:?}");
    }
    let waiting = [
        "gpu-exec true",
        "env LD_BIND_NOW=1 gpu-exec true",
        "env LD_BIND_NOW=1 gpu-exec --batch lines",
    ]
    .map(|request| rig.ordinary(request).start());
    eventually("all three wait", || rig.ls("queue").len() >= 3);
    assert!(rig.ls("queue").iter().all(|row| row["reason"] == "the host is on hold: new driver"));
    assert_eq!(rig.column("claims", "tag"), "kept");
    assert_eq!(rig.column("claims", "in_use"), "null");
    assert_eq!(rig.calls("").len(), 0);
    lift(&rig);
    for request in waiting {
        request.finish().ok();
    }
}

#[test]
fn a_request_that_can_never_be_met_fails_once_the_hold_is_lifted() {
    let rig = Rig::new(2);
    rig.write("etc/hold", "new driver");
    let mut request = rig.ordinary("gpu-exec -n 3 true").start().waiting();
    lift(&rig);
    request.says("asked for 3 GPUs");
    assert_eq!(request.finish().code(), 125);
}

#[test]
fn a_running_job_and_the_watcher_let_go_of_the_driver_under_a_hold() {
    let node = Node::new(1);
    let job = node.holder("--enforce --mem 4G", "0");
    let mut watcher = node.watcher("--source claims");
    eventually("both have a probe", || node.probes().len() == 2);
    node.write("etc/hold", "new driver");
    watcher.says("on hold");
    eventually("the probes end", || node.probes().is_empty());
    node.record_calls();
    node.watcher("--source claims").says("on hold");
    job.finish().ok();
    assert_eq!(node.calls("").len(), 0);
    lift(&node);
    watcher.says("judging again");
}
