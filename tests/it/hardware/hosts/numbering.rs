//! When a job gets indices, and when UUIDs.

use super::MPS_SERVER;
use crate::hardware::driver::process_named;
use crate::rig::*;

fn given(rig: &Rig, flags: &str) -> String {
    rig.ok(&format!("gpu-exec -w 0 {flags} printenv CUDA_VISIBLE_DEVICES"))
}

#[test]
fn only_the_gpus_after_an_odd_one_are_given_as_uuids() {
    let oddities: [fn(&mut Gpu); 3] = [
        |gpu| gpu.fault = Some(Fault::Lost),
        |gpu| gpu.compute_mode = 2,
        |gpu| gpu.mig = Some(vec![Some(Gpu { uuid: "MIG-00aa".into(), ..Gpu::default() })]),
    ];
    for make_odd in oddities {
        let rig = Rig::new(4);
        rig.scene(|scene| make_odd(&mut scene.gpus[2]));
        assert_eq!(given(&rig, "-d 0,1"), "0,1");
        assert_eq!(rig.ok("gpu-idle -d 1 --format list"), "1");
        assert_eq!(given(&rig, "-d 1,3"), format!("{},{}", uuid(1), uuid(3)));
        assert_eq!(given(&rig, "-d 1,3 --indices"), "1,3");
    }
}

#[test]
fn a_job_that_was_given_indices_nests() {
    let rig = Rig::new(4);
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Lost));
    assert_eq!(given(&rig, "-d 2,3 --indices gpu-exec -d 3"), uuid(3));
    assert_eq!(given(&rig, "-d 2,3 --indices gpu-exec -n all --indices"), "2,3");
    assert_eq!(
        rig.ok("echo 'echo $CUDA_VISIBLE_DEVICES' | gpu-exec -d 3 --indices --batch -"),
        "[line-1] 3"
    );
    assert_eq!(rig.tool("gpu-exec --indices --uuid true").run().code(), 125);
}

#[test]
fn a_mig_instance_has_no_index_to_force() {
    let rig = Rig::new(1);
    let instance = Gpu { uuid: "MIG-00aa".into(), ..Gpu::default() };
    rig.scene(|scene| scene.gpus[0].mig = Some(vec![Some(instance)]));
    assert_eq!(given(&rig, "--indices"), "MIG-00aa");
}

#[test]
fn a_job_under_an_mps_server_gets_uuids() {
    let rig = Rig::new(4);
    assert_eq!(given(&rig, "-d 3"), "3");
    let server = process_named(&rig, MPS_SERVER, 2, List::Compute, 30);
    let listed = Process { pid: server.pid(), mib: Some(30), list: List::Compute };
    rig.scene(|scene| scene.gpus[3].processes.push(listed));
    assert_eq!(given(&rig, "-d 3"), uuid(3));
    assert_eq!(rig.ok("gpu-claim -d 2 --for 1h"), uuid(2));
    assert_eq!(given(&rig, "-d 3 --indices"), "3");
}

#[test]
fn so_does_one_whose_mps_daemon_has_yet_to_start_a_server() {
    let job = "CUDA_MPS_PIPE_DIRECTORY=$RIG/work gpu-exec -d 0 printenv CUDA_VISIBLE_DEVICES";
    for (gpus, expected) in [(2, uuid(0)), (1, "0".into())] {
        let rig = Rig::new(gpus);
        assert_eq!(rig.ok(job), "0");
        rig.write("work/control", "");
        assert_eq!(rig.ok(job), expected);
    }
}

#[test]
fn declared_devices_are_never_given_to_a_program_as_uuids() {
    let rig = Rig::new(0);
    rig.config("declare = '3'");
    assert_eq!(given(&rig, "-d 1,2 --uuid"), "1,2");
    assert_eq!(given(&rig, "-d 1,2 --uuid gpu-exec -d 2 --uuid"), "2");
    assert_eq!(rig.ok("gpu-exec -d 2 printenv GPU_UUIDS"), "2");
    assert_eq!(rig.ok("gpu-idle -d 0,2 --format uuid"), "0,2");
    assert_eq!(rig.ok("gpu-claim -d 1 --for 1h --tag t --format uuid"), "1");
    assert_eq!(rig.ok("gpu-claim --renew --tag t --for 2h"), "1");
}
