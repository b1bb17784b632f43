//! `--shell`, and which shell runs it.

use crate::rig::*;

#[test]
fn shell_flag_joins_the_words_into_a_command_line() {
    let rig = Rig::new(2);
    assert_eq!(rig.ok("gpu-exec -d 1 --shell echo 'a$CUDA_VISIBLE_DEVICES' '|' tr a b"), "b1");
    assert_eq!(rig.tool("gpu-exec --shell 'exit 7'").run().code(), 7);
    assert_eq!(rig.tool("gpu-exec --shell -- -x").run().code(), 127);
}

#[test]
fn a_command_line_runs_as_in_bash() {
    let rig = Rig::new(1);
    rig.write("work/env.sh", "word=sourced");
    assert_eq!(rig.ok("gpu-exec --shell 'source env.sh && echo $word &>log; cat log'"), "sourced");
    let exported = "train() { echo trained $1; }; export -f train; gpu-exec --shell train a";
    assert_eq!(rig.command("bash").args(["-c", exported]).run().ok(), "trained a");
}

#[test]
fn a_command_line_over_ssh_keeps_its_devices_whatever_bashrc_says() {
    let rig = Rig::new(1);
    rig.write("work/.bashrc", "export CUDA_VISIBLE_DEVICES=7");
    let line = "HOME=$PWD SSH_CLIENT=x gpu-exec --shell 'echo $CUDA_VISIBLE_DEVICES'";
    assert_eq!(rig.ok(line), "0");
}

#[test]
fn the_shell_setting_overrides_bash() {
    let rig = Rig::new(1);
    rig.script("my-shell", "echo \"my-shell $*\"");
    rig.config("shell = 'my-shell'");
    assert_eq!(rig.ok("gpu-exec --shell a b"), "my-shell -c a b");
    rig.config("shell = 'bash -e'");
    rig.tool("gpu-exec --shell true").run().fails(125, "without arguments");
}
