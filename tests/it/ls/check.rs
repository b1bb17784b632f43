//! `gpu-ls check`.

use crate::rig::*;
use std::fs;

/// What it finds wrong, apart from the owner of the rig's folders if that is not root.
fn problems(rig: &Rig) -> Vec<String> {
    let done = rig.tool("gpu-ls check").run();
    let mut problems: Vec<String> =
        done.stdout.split("\nwrong: ").skip(1).map(Into::into).collect();
    assert_eq!(done.code(), i32::from(!problems.is_empty()), "{done:?}");
    problems.retain(|problem| is_root() || !problem.contains("belongs to"));
    problems
}

#[track_caller]
fn assert_finds(rig: &Rig, parts: &[&str]) {
    let found = problems(rig);
    assert!(found.len() == 1 && parts.iter().all(|part| found[0].contains(part)), "{found:?}");
}

/// Runs the command that the one problem names, without its `sudo`.
fn mend(rig: &Rig) {
    let command = problems(rig)[0].lines().nth(1).unwrap().replace("sudo ", "");
    rig.ok(&command.replace("/etc/tmpfiles.d", "$RIG/root/etc/tmpfiles.d"));
    assert_eq!(problems(rig), [""; 0]);
}

fn write_system_file(rig: &Rig, path: &str, content: &str) {
    fs::create_dir_all(rig.path("root").join(path).parent().unwrap()).unwrap();
    rig.write(&format!("root/{path}"), content);
}

#[test]
fn it_says_what_the_tools_found_and_keeps_secrets_out() {
    let rig = Rig::new(2);
    rig.scene(|scene| scene.gpus[1].lacks_persistence = true);
    rig.config("max_lease = '8h'\nmax_grace = '120s'\ngates = ['ask --token hunter2']");
    let report = rig.tool("gpu-ls check").run().stdout;
    for part in [
        "NVML 580.65.06",
        "2 GPUs: NVIDIA H100 80GB HBM3\n",
        "the driver's PIDs are trusted",
        "off for GPU 1",
        "/state (",
        "/history (",
        "max_lease = 8h",
        "gates = ask…",
    ] {
        assert!(report.contains(part), "{part}: {report}");
    }
    assert!(!report.contains("max_grace") && report.lines().count() < 24, "{report}");
    assert_eq!(problems(&rig), [""; 0]);
}

#[test]
fn a_hold_that_names_no_device_is_found() {
    let rig = Rig::new(2);
    rig.scene(|scene| scene.gpus[1].fault = Some(Fault::Forbidden));
    rig.write("etc/hold.1", "");
    assert_finds(&rig, &["GPU 1 cannot be used"]);
    rig.scene(|scene| scene.gpus[1].fault = None);
    assert!(rig.tool("gpu-ls check").run().stdout.contains("on hold      GPU 1: see "));
    for name in ["hold.2", "hold.first one", "hold.GPU-ffff"] {
        rig.write(&format!("etc/{name}"), "");
        assert_finds(&rig, &[name, "names no device"]);
        mend(&rig);
    }
}

#[test]
fn each_mistake_in_the_config_is_found() {
    let rig = Rig::new(1);
    rig.config("[reap]\nmax_lease = '1h'");
    assert_finds(&rig, &["`max_lease`", "under [reap]", "sudoedit"]);
    rig.config("max_lase = '1h'\nbackfill = 'soon'");
    assert_eq!(problems(&rig).len(), 2);
    rig.config("[reap]\nidle = 'soon'\ngrase = 5");
    assert_eq!(problems(&rig).len(), 2);
    rig.config("shell = '/bin/nosh'");
    assert_finds(&rig, &["/bin/nosh, which is not there"]);
    rig.config("max lease");
    assert_finds(&rig, &["config.toml: line 3"]);
}

#[test]
fn a_driver_that_fails_does_not_stop_the_rest() {
    let rig = Rig::new(1);
    rig.scene(|scene| scene.init = 18);
    assert_finds(&rig, &["differ in version"]);
    assert!(rig.tool("gpu-ls check").run().stdout.contains("/state ("));
}

#[test]
fn a_private_tmp_is_found() {
    let rig = Rig::new(1);
    let disk = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    write_system_file(&rig, "proc/1/mountinfo", disk);
    let ours = |root| format!("{disk}90 22 8:1 {root} /tmp rw - ext4 /dev/sda1 rw\n");
    write_system_file(&rig, "proc/self/mountinfo", &ours("/tmp"));
    assert_eq!(problems(&rig), [""; 0]);
    write_system_file(&rig, "proc/self/mountinfo", &ours("/tmp/systemd-private-1/tmp"));
    assert_finds(&rig, &["/tmp is private", "/run/gpuutils"]);
}

#[test]
fn history_that_the_system_would_age_out_is_found() {
    let rig = Rig::new(1);
    write_system_file(
        &rig,
        "usr/lib/tmpfiles.d/tmp.conf",
        "# Clear them\nq /tmp 1777 root root 30d\n",
    );
    write_system_file(&rig, "etc/tmpfiles.d/tmp.conf", "q /tmp 1777 root root -\n");
    assert_eq!(problems(&rig), [""; 0]);
    fs::remove_file(rig.path("root/etc/tmpfiles.d/tmp.conf")).unwrap();
    assert_finds(&rig, &["stays away for 30d"]);
    mend(&rig);
}

#[test]
#[ignore = "needs root"]
fn a_state_folder_that_is_not_safe_is_found() {
    let rig = Rig::new(1);
    for (change, part) in [("chown 61701", "belongs to 61701"), ("chmod 777", "any user delete")] {
        rig.ok(&format!("{change} $GPU_STATE_DIR"));
        assert_finds(&rig, &["the state folder", part]);
        mend(&rig);
    }
}
