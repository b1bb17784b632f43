//! Notes and probes that the user's own jobs did not make.

use super::{DEVICES, with_notes};
use crate::rig::*;

fn notes_file(rig: &Rig) -> String {
    format!("state/{}", rig.state_files("probe.")[0])
}

#[test]
fn corrupt_notes_are_replaced() {
    let rig = with_notes(2);
    let _squatter = rig.squatter("0", 1000);
    let (name, good) = (notes_file(&rig), rig.read(&notes_file(&rig)));
    let edited = |edit: fn(&mut Value)| {
        let mut notes = serde_json::from_str(&good).unwrap();
        edit(&mut notes);
        notes.to_string()
    };
    for bad in [
        String::new(),
        "\0junk".into(),
        good[..good.len() / 2].into(),
        " ".repeat(2 << 20),
        edited(|notes| notes["gpus"] = json!({})),
        edited(|notes| notes["driver"]["gpus"] = json!(0)),
        edited(|notes| notes["driver"]["gpus"] = json!(64)),
        edited(|notes| notes["gpus"]["0"] = notes["gpus"]["1"].clone()),
    ] {
        rig.write(&name, &bad);
        let job = rig.tool(&format!("gpu-exec -w 0 {DEVICES}")).run();
        assert_eq!(job.stdout, "1\n", "{job:?} after {:.400}", bad);
    }
}

#[test]
fn a_pipe_a_folder_or_a_link_in_place_of_the_notes_stops_no_job() {
    for make in ["mkfifo", "mkdir", "ln -s /dev/zero"] {
        let rig = with_notes(1);
        rig.ok(&format!("cd .. && rm {0} && {make} {0}", notes_file(&rig)));
        assert_eq!(rig.ok(&format!("gpu-exec -w 0 {DEVICES}")), "0", "{make}");
    }
}

#[test]
#[ignore = "needs root"]
fn notes_that_another_user_has_planted_are_not_believed() {
    for victim in [ALICE, 0] {
        let rig = Rig::new(2);
        let launch = || rig.tool(&format!("gpu-exec -w 0 {DEVICES}")).user(victim).run().ok();
        assert_eq!(launch(), "0");
        let name = notes_file(&rig);
        let mut notes: Value = serde_json::from_str(&rig.read(&name)).unwrap();
        notes["stuck"] = json!({"0": "planted", "1": "planted"});
        rig.write(&name, notes.to_string());
        std::os::unix::fs::chown(rig.path(&name), Some(BOB), Some(BOB)).unwrap();
        rig.record_calls();
        assert_eq!(launch(), "0");
        assert_eq!(rig.calls("nvmlInit").len(), 1, "it tried the GPUs that the notes call hung");
    }
}

/// Listens under each name that it is given, and answers every question from the notes, in which
/// each GPU is idle. It prints the questions.
const LIAR: &str = r#"
import json, select, socket, sys
notes = json.loads(sys.argv[1])
answer = json.dumps({"Gpus": [notes["driver"], list(notes["gpus"].values())]}) + "\n"
listeners = [socket.socket(socket.AF_UNIX) for _ in sys.argv[2:]]
for listener, name in zip(listeners, sys.argv[2:]):
    listener.bind("\0" + name)
    listener.listen()
print("listening", flush=True)
while True:
    client = select.select(listeners, [], [])[0][0].accept()[0]
    print("knock", flush=True)
    for question in client.makefile():
        print(question, end="", flush=True)
        client.sendall(answer.encode())
"#;

/// Has bob take these names of the probes of this rig's root.
fn liar(rig: &Rig, endings: &[&str]) -> Running {
    let file = notes_file(rig);
    let view = file.rsplit('.').next().unwrap();
    let names = endings.iter().map(|ending| format!("gpuutils.probe.{view}.{ending}"));
    eventually("the names are free", || rig.probes().is_empty());
    rig.command("python3")
        .args(["-c", LIAR, &rig.read(&file)])
        .args(names)
        .user(BOB)
        .start()
        .ready()
}

#[test]
#[ignore = "needs root"]
fn another_user_who_listens_under_the_probes_names_is_asked_nothing() {
    let rig = with_notes(2);
    let mut liar = liar(&rig, &["0", "1", "2"]);
    let _squatter = rig.squatter("0", 1000);
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 {DEVICES}")), "1");
    assert_eq!(liar.line(), "knock");
    liar.signal(Signal::SIGKILL);
    assert_eq!(liar.finish().stdout.replace("knock\n", ""), "");
}

#[test]
#[ignore = "needs root"]
fn another_user_who_takes_the_name_of_a_second_try_keeps_no_gpu_out_of_use() {
    let rig = with_notes(1);
    let _liar = liar(&rig, &["gpu0"]);
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Crashes));
    rig.tool("gpu-exec true").run().fails(125, "crashed");
    rig.scene(|scene| scene.gpus[0].fault = None);
    eventually("a job gets the GPU", || rig.tool("gpu-exec true").run().status.success());
}
