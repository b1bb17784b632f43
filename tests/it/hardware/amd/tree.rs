//! A made-up sysfs and /dev of a host with AMD GPUs.

use crate::rig::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

pub const KFD: &str = "sys/class/kfd/kfd";

/// A host whose fake NVML has one GPU, which must stay unused. Node 0 is its CPU.
pub fn host() -> Rig {
    let rig = Rig::new(1);
    configure(&rig, "");
    put(&rig, &format!("{KFD}/topology/nodes/0/properties"), "simd_count 0");
    put(&rig, &format!("{KFD}/topology/nodes/0/gpu_id"), "0");
    put(&rig, "dev/kfd", "");
    fs::create_dir(rig.path(&format!("root/{KFD}/proc"))).unwrap();
    rig
}

/// Three cards of 64G. Nodes 1, 2 and 3 have our indices 2, 0 and 1, and ROCr's 0, 1 and 2.
pub fn three_cards(have_ids: bool) -> Rig {
    let rig = host();
    for (node, bus) in [(1, 0xc8), (2, 0x0a), (3, 0x80)] {
        card(&rig, node, bus, if have_ids { 0xa0 + u64::from(node) } else { 0 });
    }
    rig
}

pub fn configure(rig: &Rig, settings: &str) {
    rig.config(&format!("rootfs = {:?}\n{settings}", rig.path("root")));
}

pub fn put(rig: &Rig, name: &str, content: &str) {
    let name = format!("root/{name}");
    fs::create_dir_all(rig.path(&name).parent().unwrap()).unwrap();
    rig.write(&name, format!("{content}\n"));
    fs::set_permissions(rig.path(&name), Permissions::from_mode(0o666)).unwrap();
}

/// The path of a file of the node's PCI device.
pub fn device_file(node: u32, name: &str) -> String {
    format!("sys/class/drm/renderD{}/device/{name}", 127 + node)
}

/// A node with no PCI device, as a card's later partitions are.
pub fn bare_node(rig: &Rig, node: u32, location: u32, id: u64) {
    let (folder, minor) = (format!("{KFD}/topology/nodes/{node}"), 127 + node);
    let properties = format!(
        "simd_count 416\ngfx_target_version 90010\ndevice_id 29711\nlocation_id {location}\n\
         domain 0\ndrm_render_minor {minor}\nunique_id {id}"
    );
    put(rig, &format!("{folder}/properties"), &properties);
    put(rig, &format!("{folder}/gpu_id"), &format!("100{node}"));
    put(rig, &format!("{folder}/mem_banks/0/properties"), "size_in_bytes 68719476736");
    put(rig, &format!("dev/dri/renderD{minor}"), "");
}

pub fn card(rig: &Rig, node: u32, bus: u32, id: u64) {
    bare_node(rig, node, bus << 8, id);
    for (name, content) in [
        ("vendor", "0x1002"),
        ("revision", "0x02"),
        ("mem_info_vram_used", "297766912"),
        ("gpu_busy_percent", "7"),
        ("power/runtime_status", "active"),
        ("local_cpulist", "0-1"),
    ] {
        put(rig, &device_file(node, name), content);
    }
}

/// Shows a process with this many bytes on the node.
pub fn allocate(rig: &Rig, pid: impl std::fmt::Display, node: u32, bytes: u64) {
    put(rig, &format!("{KFD}/proc/{pid}/vram_100{node}"), &bytes.to_string());
}

/// A job that opens every device file as ROCr does, prints its PID, and ends with its stdin.
pub const ROCM_JOB: &str = "sh -c 'cd $RIG/root/dev; exec 3<kfd 4<dri/renderD128 \
                            5<dri/renderD129 6<dri/renderD130; echo $$; exec cat'";

/// The driver gives the host's PIDs, so the tools identify no process in most containers.
pub fn assert_hosts_pids() {
    let namespace = fs::metadata("/proc/self/ns/pid").unwrap().ino();
    assert_eq!(namespace, 0xEFFF_FFFC, "this test needs the host's PID namespace");
}
