//! The command itself: its variables, its name, and the reason why it cannot run.

use crate::rig::*;

#[test]
fn a_job_is_listed_under_the_name_of_what_runs() {
    let rig = Rig::new(1);
    rig.script("python", "echo; exec cat");
    rig.script("train", "echo; exec cat");
    rig.write("work/x", "");
    for (words, name) in [
        ("python -u train.py --key SECRET", "train.py"),
        ("python -m pkg.server SECRET", "pkg.server"),
        ("env KEY=SECRET nohup python train.py", "train.py"),
        ("--shell 'source ./x && KEY=\"a SECRET\" train SECRET'", "train"),
    ] {
        let job = rig.tool(&format!("gpu-exec {words}")).start().ready();
        assert_eq!(rig.column("claims", "command"), name);
        job.finish().ok();
    }
    assert_eq!(rig.ok("grep -r SECRET $RIG/state $RIG/history; echo $?"), "1");
}
