//! The messages on the pipes that wake a waiter or a pre-emptible job. The test stands in for the
//! receiver, with a stored ticket or claim and a pipe of its own.

use crate::formats::{Samples, live};
use crate::rig::*;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

const SAMPLES: Samples = Samples("v1.1");

struct Receiver {
    pipe: File,
    _locked: File,
}

impl Receiver {
    fn new(rig: &Rig, name: &str, locked: File) -> Self {
        let path = rig.path(&format!("state/queue/bell.{name}"));
        fs::create_dir_all(rig.path("state/queue")).unwrap();
        fs::set_permissions(rig.path("state/queue"), PermissionsExt::from_mode(0o1777)).unwrap();
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
        Self { pipe: pipe.unwrap(), _locked: locked }
    }

    /// A waiter for GPUs 0 and 1 that has just arrived.
    fn waiter(rig: &Rig) -> Self {
        let sample = SAMPLES.read("ticket.1798218267543520.61701.42f032d3349f866f.1460937859");
        let mut ticket: Value = serde_json::from_str(&sample).unwrap();
        let user = nix::unistd::geteuid().as_raw();
        ticket["request"]["terms"]["owner"] = json!(user);
        ticket["waiter"] = json!({"holds": []});
        let name = format!("{}.{user}.42f032d3349f866f.1", jiff::Timestamp::now().as_microsecond());
        rig.write("ticket", ticket.to_string());
        let receiver = Self::new(rig, &name, live(File::open(rig.path("ticket")).unwrap()));
        fs::rename(rig.path("ticket"), rig.path(&format!("state/ticket.{name}"))).unwrap();
        receiver
    }

    /// Whether this line has come since the last call. TIME in it stands for any time.
    fn has_got(&mut self, expected: &str) -> bool {
        let mut received = String::new();
        // It ends in an error once the pipe is empty. Each line is written whole.
        let _ = self.pipe.read_to_string(&mut received);
        received.split_inclusive('\n').any(|line| without_times(line) == format!("{expected}\n"))
    }

    #[track_caller]
    fn gets(&mut self, expected: &str) {
        eventually(expected, || self.has_got(expected));
    }
}

fn without_times(line: &str) -> String {
    let parts = line.split('"');
    let parts = parts.map(|part| part.parse::<jiff::Timestamp>().map_or(part, |_| "TIME"));
    parts.collect::<Vec<_>>().join("\"")
}

/// Starts a job on GPU 2, and the waiter behind it that wakes the others.
fn start_a_leader(rig: &Rig) -> [Running; 2] {
    let (holder, leader) = (rig.holder("-d 2", "2"), rig.waiter("-d 2"));
    eventually("it looks out", || rig.is_leader(&leader));
    [leader, holder]
}

#[test]
fn a_waiter_is_told_to_look_to_keep_and_to_start_as_it_always_was() {
    let rig = Rig::new(4);
    let _leader = start_a_leader(&rig);
    let older = rig.holder("-d 0", "0");
    let mut waiter = Receiver::waiter(&rig);
    // The leader may see a hold before it sees the ticket, so the hold changes until it has both.
    let mut reason = 0;
    eventually("it is told to look", || {
        reason += 1;
        rig.write("etc/hold.3", reason.to_string());
        waiter.has_got(r#"["TIME","Look"]"#)
    });
    let passer = rig.holder("-d 1", "1");
    older.finish().ok();
    waiter.gets(r#"["TIME",{"Keep":{"idles_without_end":true,"turn":"TIME"}}]"#);
    passer.finish().ok();
    waiter.gets(&format!(r#"["TIME",{{"Start":["{}","{}"]}}]"#, uuid(0), uuid(1)));
}

#[test]
fn a_waiter_is_told_that_it_may_start_as_it_always_was() {
    let rig = Rig::new(3);
    let _leader = start_a_leader(&rig);
    let _filler = rig.holder("-d 0 --preemptible", "0");
    let expected = format!(r#"["TIME",{{"MayStart":["{}","{}"]}}]"#, uuid(0), uuid(1));
    Receiver::waiter(&rig).gets(&expected);
}

#[test]
fn a_preemptible_job_is_asked_to_yield_as_it_always_was() {
    let rig = Rig::new(2);
    let name = "claim.c9117020e46478";
    let mut job = Receiver::new(&rig, name, live(SAMPLES.plant(&rig, "state", name)));
    let waiter = rig.job("-d 1");
    job.gets(&format!(r#"["TIME",{{"Yield":"{}"}}]"#, rig.ticket_of(&waiter)));
}
