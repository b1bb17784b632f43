//! The files of the first release.

use super::v1_1::PATIENT;
use super::{Samples, live, rows, unexpired};
use crate::rig::*;

const SAMPLES: Samples = Samples("v1");
const LOCK: &str = "claim.c2eff176c3b5a1";
const LEASE: &str = "claim.cd2eda615f6e2c";
const TURN: &str = "turn.1798185066431893.1798185064361271.61701.7b3a5e5754cb980f.1874741468";

#[test]
fn a_stored_lock_and_lease_are_listed_and_keep_others_out() {
    let rig = Rig::new(3);
    let _lock = live(SAMPLES.plant(&rig, "state", LOCK));
    unexpired(&SAMPLES.plant(&rig, "state", LEASE));
    assert_eq!(
        rows(&rig, "claims", "id,kind,devices,mem_mib,tag,note,started,expires,command"),
        "cd2eda615f6e2c,lease,2,,debug,a lease,2026-12-25T07:51:03Z,2100-01-01T00:00:00Z,\n\
         c2eff176c3b5a1,lock,\"0,1\",20480,train,a lock,2026-12-25T07:51:03Z,,use-gpu"
    );
    assert_eq!(rows(&rig, "devices", "state,mem_available_mib").matches("shared,60600").count(), 2);
    assert_eq!(rig.sh("gpu-idle").run().code(), 1);
    assert_eq!(rig.ok("gpu-claim -w 0 -d 2 --tag debug --for 2h --format id"), "cd2eda615f6e2c");
}

#[test]
#[ignore = "needs root"]
fn a_stored_turn_sends_its_owner_behind_a_later_arrival() {
    let rig = Rig::new(3);
    let _tickets = [(ALICE, 1798185065000000_u64), (BOB, 1798185066000000)].map(|(user, at)| {
        let mut ticket: Value = serde_json::from_str(&Samples("v1.1").read(PATIENT)).unwrap();
        ticket["request"]["terms"]["owner"] = json!(user);
        // The sample's waiter has given up its turn.
        ticket["waiter"] = json!({"holds": []});
        let path = format!("state/ticket.{at}.{user}.0000000000000000.0");
        rig.write(&path, ticket.to_string());
        std::os::unix::fs::chown(rig.path(&path), Some(user), None).unwrap();
        live(std::fs::File::open(rig.path(&path)).unwrap())
    });
    assert_eq!(rig.column("queue", "user"), format!("{ALICE} {BOB}"));
    SAMPLES.plant_as(&rig, ALICE, TURN, &format!("state/{TURN}"));
    assert_eq!(rig.column("queue", "user"), format!("{BOB} {ALICE}"));
}

#[test]
fn stored_history_is_read_whole() {
    let rig = Rig::new(3);
    SAMPLES.plant(&rig, "history", "61701.2026-12.jsonl");
    let columns = "id,kind,devices,tag,started,waited_s,status,peak_mem_mib,command,mem_mib,parent";
    let history = "history --until 2100-01-01T00:00:00Z";
    assert_eq!(
        rows(&rig, history, columns),
        "c555ab25f614f0,lock,0,first,2026-12-25T07:51:03Z,0,0,,true,,\n\
         c502fcfc13de7c,lock,0,,2026-12-25T07:51:03Z,0,3,,exit,,\n\
         c42651f284e486,lease,\"0,1\",,2026-12-25T07:51:03Z,0,,,,,\n\
         c2eff176c3b5a1,lock,\"0,1\",train,2026-12-25T07:51:03Z,0,0,900,use-gpu,20480,c42651f284e486\n\
         c3937249e31ce9,lock,\"0,1\",next,2026-12-25T07:51:06Z,2,0,,true,,\n\
         cd2eda615f6e2c,lease,2,debug,2026-12-25T07:51:03Z,0,,,,,"
    );
    assert!(rows(&rig, history, "outcome,ended").contains("released,2026-12-25T07:51:04Z"));
}

#[test]
fn a_stored_journal_resumes_only_the_line_that_failed() {
    let rig = Rig::new(1);
    SAMPLES.plant(&rig, "work", "batch.txt");
    SAMPLES.plant(&rig, "work", "journal.jsonl");
    let done = rig.tool("gpu-exec --batch batch.txt --log-dir . --resume").run();
    assert!(done.code() == 1 && !done.stderr.contains("torn"), "{done:?}");
    assert_eq!(rows(&rig, "history", "command,status"), "exit,3");
}

#[test]
fn a_stored_config_with_every_setting_is_obeyed() {
    let rig = Rig::new(1);
    let config = SAMPLES.read("config.toml").replace("$RIG", rig.path("").to_str().unwrap());
    rig.write(
        "etc/config.toml",
        config.replace("/tmp/getgpu", rig.path("getgpu").to_str().unwrap()),
    );
    assert_eq!(rig.column("devices", "mem_total_mib"), "24576 24576 24576");
    rig.ordinary("gpu-claim -n 3").run().fails(2, "max_gpus_per_user is 2");
    rig.ordinary("gpu-claim --for 9h").run().fails(2, "8h");
    rig.write("work/drain", "");
    rig.ordinary("gpu-claim -w 0").run().fails(1, "gate test");
    rig.write("etc/config.toml", rig.read("etc/config.toml").replace("declare =", "#"));
    let _squatter =
        rig.ordinary(&format!("env CUDA_VISIBLE_DEVICES=0 use-gpu 1 {HOLD}")).start().ready();
    assert_eq!(rig.tool("gpu-reap").run().code(), 1);
    assert!(rig.path("work/asked").exists());
}

#[test]
fn stored_holds_give_their_reasons() {
    let rig = Rig::new(2);
    SAMPLES.plant(&rig, "etc", "hold.1");
    assert_eq!(rig.column("devices", "state"), "idle maintenance");
    rig.ordinary("gpu-claim -w 0 -d 1").run().fails(1, "on hold: bad fan");
    SAMPLES.plant(&rig, "etc", "hold");
    rig.ordinary("gpu-claim -w 0 -d 0").run().fails(1, "on hold: driver upgrade");
}
