//! Which GPUs are found, and what is said of them.

use super::tree::*;
use crate::rig::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn cards_are_listed_in_pci_order_with_the_best_name_to_be_had() {
    let rig = three_cards(true);
    put(&rig, &device_file(2, "product_name"), "MI250");
    put(&rig, &device_file(3, "revision"), "0xc1");
    put(&rig, "usr/share/libdrm/amdgpu.ids", "# list\n1.0.0\n740F,\tC1,\tMI210");
    put(&rig, &device_file(1, "power/runtime_status"), "suspended");
    assert_eq!(rig.column("devices", "name"), "MI250 MI210 AMD gfx90a");
    assert!(rig.column("devices", "uuid").starts_with("GPU-00000000000000a2 "));
    assert_eq!(rig.column("devices", "state"), "idle idle idle");
    assert_eq!(rig.column("devices", "util_pct"), "7 7 0");
    assert_eq!(rig.column("devices", "cpus"), "0-1 0-1 0-1");
}

#[test]
fn two_halves_fit_beside_the_drivers_own_memory_and_other_use_makes_a_card_busy() {
    let rig = three_cards(true);
    rig.ok("for half in 1 2; do gpu-claim -d 0 -m 50% -w 0 --for 1h || exit; done");
    rig.tool("gpu-claim -d 0 -m 1G -w 0").run().fails(1, "not obtained");
    put(&rig, &device_file(3, "mem_info_vram_used"), "9000000000");
    assert_eq!(rig.ok("gpu-idle -n 1-3"), "2");
}

#[test]
fn a_partition_keeps_its_uuid_when_its_siblings_are_hidden() {
    let rig = host();
    card(&rig, 1, 0x0a, 77);
    put(&rig, &device_file(1, "current_compute_partition"), "DPX");
    put(&rig, &device_file(1, "mem_info_vram_used"), "9000000000");
    bare_node(&rig, 2, 0x0a01, 77);
    assert_eq!(rig.column("devices", "uuid"), "GPU-pci-0000-0a-00-0 GPU-pci-0000-0a-00-1");
    assert_eq!(rig.column("devices", "util_pct"), "null null");
    assert_eq!(rig.ok("gpu-exec -w 0 -n 2 printenv ROCR_VISIBLE_DEVICES"), "0,1");
    for (hidden, left) in [(1, "GPU-pci-0000-0a-00-1"), (2, "GPU-pci-0000-0a-00-0")] {
        let node = rig.path(&format!("root/{KFD}/topology/nodes/{hidden}/properties"));
        fs::set_permissions(&node, PermissionsExt::from_mode(0o000)).unwrap();
        let job = "gpu-exec sh -c 'echo $GPU_UUIDS $ROCR_VISIBLE_DEVICES'";
        assert_eq!(rig.ordinary(job).run().ok(), format!("{left} 0"));
        fs::set_permissions(&node, PermissionsExt::from_mode(0o644)).unwrap();
    }
}

#[test]
fn a_pair_that_xgmi_joins_is_preferred() {
    let rig = three_cards(false);
    let link = format!("{KFD}/topology/nodes/1/io_links/0/properties");
    put(&rig, &link, "type 11\nnode_to 3\nweight 15");
    assert_eq!(rig.ok("gpu-exec -n 2 printenv ROCR_VISIBLE_DEVICES"), "2,0");
}

#[test]
fn an_integrated_gpu_is_given_only_when_it_is_alone_or_named() {
    let rig = host();
    card(&rig, 1, 0x04, 0);
    put(&rig, &device_file(1, "hwmon/hwmon6/in1_label"), "vddnb");
    put(&rig, &device_file(1, "mem_info_vram_used"), "4000000000");
    assert_eq!(rig.ok("gpu-exec -w 0 printenv ROCR_VISIBLE_DEVICES"), "0");
    card(&rig, 2, 0x64, 0);
    assert_eq!(rig.ok("gpu-exec -n all printenv ROCR_VISIBLE_DEVICES"), "1");
    rig.tool("gpu-exec -n 2 true").run().fails(125, "GPU 0 is integrated");
    assert_eq!(rig.ok("gpu-exec -d 0 gpu-exec printenv ROCR_VISIBLE_DEVICES"), "0");
}

#[test]
fn a_card_that_hangs_or_is_being_reset_is_a_fault_and_keeps_its_number() {
    let rig = three_cards(false);
    let load = |node| rig.path(&format!("root/{}", device_file(node, "gpu_busy_percent")));
    fs::set_permissions(load(1), PermissionsExt::from_mode(0o000)).unwrap();
    assert!(rig.ordinary("gpu-ls -o reason").run().ok().contains("resetting"));
    rig.ok(&format!("rm -f {0} && mkfifo {0}", load(1).display()));
    let job = "GPU_PROBE_TIMEOUT=2 HIP_VISIBLE_DEVICES=0,2 gpu-exec printenv ROCR_VISIBLE_DEVICES";
    assert_eq!(rig.ok(job), "2");
    assert!(rig.ok("GPU_PROBE_TIMEOUT=2 gpu-ls -o reason").contains("hung"));
}

#[test]
fn files_that_make_no_sense_leave_nothing_idle() {
    let rig = three_cards(false);
    put(&rig, &device_file(2, "mem_info_vram_used"), "much");
    assert_eq!(rig.column("devices", "state"), "error idle idle");
    put(&rig, &device_file(3, "power/runtime_status"), "error");
    assert_eq!(rig.column("devices", "state"), "error error idle");
    put(&rig, &format!("{KFD}/topology/nodes/1/properties"), "simd_count 4");
    rig.tool("gpu-idle").run().fails(2, "no location_id");
    rig.config("probe = 'amd'\nrootfs = '/no-hardware'");
    rig.tool("gpu-idle").run().fails(2, "load the amdgpu driver");
}

#[test]
fn somebody_who_cannot_open_the_devices_is_warned() {
    let rig = three_cards(false);
    assert_eq!(rig.ordinary("gpu-exec true").run().stderr, "");
    let file = rig.path("root/dev/dri/renderD130");
    fs::set_permissions(file, PermissionsExt::from_mode(0o000)).unwrap();
    let job = rig.ordinary("gpu-exec -d 0 true").run();
    assert!(job.code() == 0 && job.stderr.contains("renderD130 (Permission denied)"), "{job:?}");
}

#[test]
fn a_host_with_both_makers_uses_one_hides_the_other_and_never_falls_back() {
    let rig = three_cards(false);
    put(&rig, "sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de");
    put(&rig, "sys/bus/pci/devices/0000:01:00.0/class", "0x030200");
    let job = "gpu-exec -d 0 sh -c 'echo ${CUDA_VISIBLE_DEVICES-x}/${ROCR_VISIBLE_DEVICES-x}'";
    assert_eq!(rig.ok(job), "0/");
    configure(&rig, "probe = 'amd'");
    assert_eq!(rig.ok(job), "/1");
    configure(&rig, "");
    rig.ok(&format!("rm -r ../root/{KFD}/topology/nodes/[123]"));
    assert_eq!(rig.ok(job), "0/x");

    card(&rig, 1, 0x04, 0);
    rig.write("lib/libnvidia-ml.so.1", "broken");
    rig.tool("gpu-exec true").run().fails(125, "libnvidia-ml");
}

#[test]
fn a_hold_goes_by_the_hosts_index_inside_a_container() {
    let rig = three_cards(false);
    rig.ok("cd ../root; rm dev/dri/renderD129; cd sys; mkdir -p bus/pci/drivers/amdgpu
         for card in 128-c8 129-0a 130-80; do
             own=class/drm/renderD${card%-*}/device pci=bus/pci/drivers/amdgpu/0000:${card#*-}:00.0
             mv $own $pci && ln -s $PWD/$pci $own
         done");
    rig.write("etc/hold.1", "repairs");
    let job = rig.ordinary("gpu-exec -w 0 -n 1-2 printenv GPU_UUIDS").run();
    assert_eq!(job.ok(), "GPU-pci-0000-c8-00-0");
}

#[test]
fn partitions_that_each_report_the_whole_card_cannot_overbook_it() {
    let rig = host();
    card(&rig, 1, 0x0a, 77);
    bare_node(&rig, 2, 0x0a01, 77);
    put(&rig, &device_file(1, "current_compute_partition"), "DPX");
    put(&rig, &device_file(1, "compute_partition_mem_alloc_mode"), "ALL");
    put(&rig, &device_file(1, "mem_info_vram_total"), "68719476736");
    assert_eq!(rig.column("devices", "mem_available_mib"), "32768 32768");

    let sibling = rig.path(&format!("root/{KFD}/topology/nodes/2/properties"));
    fs::set_permissions(&sibling, PermissionsExt::from_mode(0o000)).unwrap();
    rig.ordinary("gpu-exec -m 40G true").run().fails(125, "32G");
    fs::set_permissions(&sibling, PermissionsExt::from_mode(0o644)).unwrap();

    // A job on the first partition takes 60G, and so most of the second's part.
    allocate(&rig, std::process::id(), 1, 60 << 30);
    put(&rig, &device_file(1, "mem_info_vram_used"), &(60_u64 << 30).to_string());
    assert_eq!(rig.column("devices", "state"), "busy busy");
    assert_eq!(rig.column("devices", "mem_available_mib"), "0 4608");
}
