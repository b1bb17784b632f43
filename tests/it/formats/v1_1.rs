//! The files that came with limits, bookings, pre-emption and batches that can be steered.

use super::{Samples, live, rows, unexpired};
use crate::rig::*;

const SAMPLES: Samples = Samples("v1.1");
const SHARE: &str = "claim.c44156d9918353";
const LOAN: &str = "claim.c9117020e46478";
/// The copy beside the history has the same name and content.
const BOOKING: &str = "claim.c76e06aff41e85";
pub const PATIENT: &str = "ticket.1798218267543520.61701.42f032d3349f866f.1460937859";
pub const URGENT: &str = "ticket.1798218276832859.61701.a5f4ca314c39cca2.1845503193";
const BATCH: &str = "batch.c6cf56bad76575";

/// Plants a ticket with one change.
pub fn plant_ticket(rig: &Rig, name: &str, change: impl FnOnce(&mut Value)) -> std::fs::File {
    let user = nix::unistd::geteuid().as_raw();
    let mut ticket: Value = serde_json::from_str(&SAMPLES.read(name)).unwrap();
    ticket["request"]["terms"]["owner"] = json!(user);
    change(&mut ticket);
    let path = format!("state/{}", name.replace(&ALICE.to_string(), &user.to_string()));
    rig.write(&path, ticket.to_string());
    live(std::fs::File::open(rig.path(&path)).unwrap())
}

#[test]
fn a_stored_limit_and_a_preemptible_loan_are_listed_and_planned_by() {
    let rig = Rig::new(4);
    let _claims = [SHARE, LOAN].map(|name| live(SAMPLES.plant(&rig, "state", name)));
    assert_eq!(
        rows(&rig, "claims", "id,devices,mem_mib,tag,preemptible"),
        "c44156d9918353,0,20480,train,false\nc9117020e46478,1,,filler,true"
    );
    assert!(rig.column("claims", "expires").starts_with("2098-03-0"));
    let _ticket = live(SAMPLES.plant(&rig, "state", PATIENT));
    let time = |table, column| rig.ls(table)[0][column].as_str().unwrap().parse().unwrap();
    let [limit, start]: [jiff::Timestamp; 2] =
        [time("claims", "expires"), time("queue", "starts_by")];
    assert!((60..=91).contains(&start.duration_since(limit).as_secs()), "the grace is a minute");
}

#[test]
fn hidden_use_that_a_stored_share_did_not_find_on_its_device_counts_once() {
    let rig = Rig::new(1);
    let _share = live(SAMPLES.plant(&rig, "state", SHARE));
    rig.scene(|scene| scene.gpus[0].hidden_mib = 1000);
    assert_eq!(rig.column("devices", "mem_available_mib"), (81080 - 20480).to_string());
}

#[test]
fn a_stored_booking_keeps_endless_jobs_out_and_so_does_its_copy_alone() {
    let rig = Rig::new(3);
    // The name of the folder of copies depends on the state folder's path.
    rig.ok("gpu-claim --from +1h --for 1h --tag other && gpu-claim --release other");
    let copies = rig.ok("cd $RIG && echo history/bookings.*");
    for folder in ["state", &copies] {
        unexpired(&SAMPLES.plant(&rig, folder, BOOKING));
        assert_eq!(
            rows(&rig, "claims", "id,kind,devices,tag,from"),
            "c76e06aff41e85,lease,2,demo,2099-01-01T09:00:00Z"
        );
        rig.tool("gpu-exec -w 0 -d 2 -t 0 true").run().fails(75, "booked");
        rig.ok("gpu-exec -w 0 -d 2 -t 1h true");
        rig.ok("gpu-claim --release demo");
        assert_eq!(rig.ls("claims").len(), 0);
    }
}

#[test]
fn stored_tickets_keep_their_ids_their_order_and_their_devices() {
    let rig = Rig::new(4);
    let _tickets = [PATIENT, URGENT].map(|name| live(SAMPLES.plant(&rig, "state", name)));
    // The later one is to go `--first`.
    assert_eq!(
        rows(&rig, "queue", "position,count,tag,id,note"),
        "1,1,urgent,c4d890e8ab0a83,a ticket\n2,2,patient,c6bc54ced87889,"
    );
    assert_eq!(rig.column("devices", "state"), "reserved reserved reserved idle");
}

#[test]
fn a_stored_batch_says_how_many_of_its_lines_are_pending() {
    let rig = Rig::new(3);
    let _line = plant_ticket(&rig, URGENT, |ticket| ticket["id"] = json!("c6cf56bad76575-4"));
    assert_eq!(rig.column("queue", "pending"), "null");
    let _batch = live(SAMPLES.plant(&rig, "state", BATCH));
    assert_eq!(rig.column("queue", "pending"), "1");
}

#[test]
fn stored_history_says_why_each_job_ended_and_what_is_booked() {
    let rig = Rig::new(3);
    SAMPLES.plant(&rig, "history", "61701.2026-12.jsonl");
    SAMPLES.plant(&rig, "history", "61701.2099-01.jsonl");
    rig.use_fake_clock();
    rig.step_clock(80 * 365 * 24 * 3600);
    let history = "history --since 2026-12";
    assert_eq!(
        rows(&rig, history, "tag,status,peak_mem_mib,outcome"),
        "greedy,77,9000,over_share\n\
         stray,77,,stray_device\n\
         old,143,,cancelled\n\
         slow,76,,preempted\n\
         urgent,0,,exited\n\
         filler,143,,cancelled\n\
         train,143,900,cancelled\n\
         demo,,,expired"
    );
    let slow = &rig.ls(&format!("{history} --tag slow"))[0];
    assert_eq!(slow["preempted_by"], slow["user"]);
}

#[test]
fn a_stored_log_folder_is_listed_and_resumed() {
    let rig = Rig::new(1);
    for name in ["sweep.txt", "journal.jsonl", "lines.jsonl"] {
        SAMPLES.plant(&rig, "work", name);
    }
    assert_eq!(
        rows(&rig, "batch --log-dir .", "line,tag,state,status,devices,peak_mem_mib,command"),
        "1,fine,succeeded,0,1,900,use-gpu 900 sleep 2\n\
         2,sweep.txt:2,failed,3,1,,exit 3\n\
         3,slow,cancelled,143,1,,test -e again || sleep 100\n\
         4,last,cancelled,,,,true"
    );
    rig.write("work/again", "");
    // This is the upgrade step for an `exit` with lines below it, which leaves the job's key alone.
    rig.ok("sed -i 's/^exit/-- exit/' sweep.txt");
    let done = rig.tool("gpu-exec --batch sweep.txt --log-dir . --resume").run();
    assert!(done.code() == 1 && !done.stderr.contains("torn"), "{done:?}");
    assert_eq!(rows(&rig, "history", "tag,status"), "sweep.txt:2,3\nslow,0\nlast,0");
}

#[test]
fn a_stored_config_with_every_new_setting_is_obeyed() {
    let rig = Rig::new(1);
    let config = SAMPLES.read("config.toml").replace("$RIG", rig.path("").to_str().unwrap());
    rig.write("etc/config.toml", config);
    rig.write("devices.csv", "index,uuid,pids\n0,first,\n1,second,\n");
    rig.script("site-shell", r#"echo "the site's shell has $CARDS""#);
    assert_eq!(rig.ok("gpu-exec -n 2 --shell true"), "the site's shell has 0,1");
    rig.ordinary("gpu-claim --from +3d --for 1h").run().fails(2, "max_booking_ahead is 2d");
    rig.ordinary("gpu-exec -t 13h true").run().fails(125, "max_timeout is 12h");
    let limit = rig.ordinary("gpu-exec gpu-ls claims --csv --no-header -o expires").run().ok();
    assert!(limit.parse::<jiff::Timestamp>().is_ok(), "default_timeout gave no limit");
    assert_eq!(rig.tool("gpu-reap --source claims").run().code(), 0);
}
