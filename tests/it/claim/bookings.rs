//! gpu-claim --from: making, repeating, renewing and cancelling bookings.

mod effect;
mod nested;
mod races;
mod when;

use crate::rig::*;
use jiff::Timestamp;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 3600;

pub fn with_clock(gpus: usize) -> Rig {
    let rig = Rig::new(gpus);
    rig.use_fake_clock();
    rig
}

/// The minutes from `started` to `expires` of the only claim, to the nearest.
#[track_caller]
pub fn minutes(rig: &Rig) -> i64 {
    let time = |column| rig.column("claims", column).parse::<Timestamp>().unwrap().as_second();
    (time("expires") - time("started") + MINUTE / 2) / MINUTE
}

/// Empties the state folder, as a reboot empties /run.
fn reboot(rig: &Rig) {
    rig.ok("find $RIG/state -mindepth 1 -delete");
}

#[test]
fn a_booking_prints_its_devices_and_holds_none_until_it_begins() {
    let rig = with_clock(3);
    assert_eq!(rig.ok("gpu-claim -n 2 --from +2h --for 1h --tag demo --note 'a talk'"), "0,1");
    assert_eq!((rig.column("claims", "note"), minutes(&rig)), ("a talk".into(), 60));
    assert_eq!(rig.column("claims", "from"), rig.column("claims", "started"));
    assert_eq!(rig.ok("gpu-exec -w 0 -n 3 -t 1h printenv GPU_COUNT"), "3");
    rig.pass_time(2 * HOUR);
    assert_eq!(rig.ok("gpu-idle --format list"), "2");
    rig.pass_time(HOUR);
    assert_eq!((rig.ok("gpu-idle --format list"), rig.ls("claims").len()), ("0,1,2".into(), 0));
}

#[test]
fn a_booking_takes_other_devices_or_another_time_or_is_refused() {
    let rig = with_clock(2);
    assert_eq!(rig.ok("gpu-claim --from tomorrow 09:00 --for 2h"), "0");
    rig.sh("gpu-claim -n 2 --from 'tomorrow 10:00' --for 2h").run().fails(1, "leave 1");
    rig.sh("gpu-claim -d 0 --from 'tomorrow 08:00' --for 61m -E 9").run().fails(9, "not booked");
    rig.sh("gpu-claim -n 3 --from 'tomorrow 15:00' --for 2h").run().fails(2, "only 2");
    rig.sh("gpu-claim -d 7 --from 'tomorrow 15:00' --for 2h").run().fails(2, "no GPU 7");
    assert_eq!(rig.ls("claims").len(), 1);
    assert_eq!(rig.ok("gpu-claim -n 1-2 --from 'tomorrow 10:00' --for 1h"), "1");
    assert_eq!(rig.ok("gpu-claim -n 2 --from 'tomorrow 11:00' --for 1h"), "0,1");
    assert_eq!(rig.ok("gpu-claim -n 2 --from 'tomorrow 08:00' --for 1h"), "0,1");
}

#[test]
fn a_booking_prefers_devices_whose_claims_end_in_time_and_says_which_do_not() {
    let rig = Rig::new(3);
    let _jobs = [("", "0"), ("-t 5h", "1"), ("-t 1h", "2")]
        .map(|(limit, device)| rig.holder(&format!("-d {device} {limit}"), device));
    for (device, warning) in
        [("2", None), ("1", Some("(sh, until ")), ("0", Some("(sh, no limit)"))]
    {
        let booked = rig.sh("gpu-claim -q --from +2h --for 1h").run();
        match warning {
            Some(part) => assert!(booked.stderr.contains(part), "{booked:?}"),
            None => assert_eq!(booked.stderr, ""),
        }
        assert_eq!(booked.ok(), device);
    }
}

#[test]
#[ignore = "needs root"]
fn a_booking_names_whom_to_ask_and_only_its_owner_can_change_it() {
    let rig = Rig::new(1);
    let _job = rig.job_of(BOB, "").ready();
    let booked = rig.sh("gpu-claim --from +2h --for 1h --tag t --format id").user(ALICE).run();
    assert!(booked.stderr.contains(&format!("ask {BOB}")), "{booked:?}");
    let (id, before) = (booked.ok(), rig.column("claims", "expires"));
    for change in [format!("--release {id}"), format!("--renew {id} --for 1s")] {
        rig.sh(&format!("gpu-claim {change}")).user(BOB).run().fails(2, "belongs to");
    }
    rig.sh("gpu-claim --release --tag t").user(BOB).run().ok();
    assert_eq!(rig.column("claims", "expires"), before);
}

#[test]
#[ignore = "needs root"]
fn root_books_beyond_the_limits_and_cancels_anybodys_booking_for_good() {
    let rig = Rig::new(1);
    rig.config("max_lease = '1h'");
    rig.ok(&format!("gpu-claim --user {ALICE} --from +30d --for 5h --tag far"));
    let id = rig.sh("gpu-claim --from +1h --for 1h --format id").user(BOB).run().ok();
    rig.ok(&format!("gpu-claim --release {id}"));
    reboot(&rig);
    assert_eq!(rig.column("claims", "user"), ALICE.to_string());
    rig.sh("gpu-claim --release --tag far").user(ALICE).run().ok();
    reboot(&rig);
    assert_eq!(rig.ls("claims").len(), 0);
}

#[test]
fn the_hosts_limits_bind_a_booking_and_its_renewal() {
    let rig = Rig::new(4);
    let claim = |flags: &str| rig.ordinary(&format!("gpu-claim {flags}")).run();
    claim("--from +8d --for 1h").fails(2, "max_booking_ahead is 7d");
    rig.config("max_lease = '2h'\nmax_gpus_per_user = 2\nmax_booking_ahead = '1d'");
    claim("--from +25h --for 1h").fails(2, "max_booking_ahead is 1d");
    claim("--from +1h --for 3h").fails(2, "max_lease is 2h");
    claim("--from +1h --for 1h -n 3").fails(2, "max_gpus_per_user");
    assert_eq!(rig.ls("claims").len(), 0);
    claim("--from +10h --for 1h -d 0,1 --tag t").ok();
    claim("--from +9h --for 2h").fails(1, "max_gpus_per_user is 2");
    claim("--renew --tag t --for +61m").fails(2, "max_lease is 2h");
    claim("--from +11h30m --for 1h -d 2,3").ok();
    claim("--renew --tag t --for +1h").fails(2, "max_gpus_per_user is 2");
    claim("--renew --tag t --for +20m").ok();
}

#[test]
fn flags_that_make_no_sense_for_a_booking_are_refused() {
    let rig = Rig::new(1);
    let flags = "--pid=1 -s1m --adopt --job=slurm --release --renew -m10G --stack --max-util=5 \
                 --max-used=1G --settle=1m --gate=true -w0 --claim=demo";
    for flag in flags.split_whitespace() {
        rig.sh(&format!("gpu-claim --from +1h --for 1h {flag}")).run().fails(2, "--from");
    }
    rig.sh("gpu-claim --from +1h").run().fails(2, "add --for");
    let eval = r#"eval "$(gpu-claim --from +1h --for 1h --format env)" || env | grep CUDA"#;
    assert_eq!(rig.ok(eval), "CUDA_VISIBLE_DEVICES=");
    assert_eq!(rig.ls("claims").len(), 0);
}

#[test]
fn a_booking_that_cannot_be_printed_is_given_back() {
    let rig = Rig::new(1);
    rig.sh("gpu-claim --from +1h --for 1h >/dev/full").run().fails(2, "cannot write");
    reboot(&rig);
    assert_eq!(rig.ls("claims").len(), 0);
}

#[test]
fn a_repeated_tagged_booking_is_returned_even_once_it_has_begun() {
    let in_two_hours = Timestamp::now() + jiff::SignedDuration::from_hours(2);
    for from in ["+2h".into(), in_two_hours.to_string()] {
        let rig = with_clock(4);
        let book = format!("gpu-claim -n 2 --from {from} --for 1h --tag t --format id");
        let id = rig.ok(&book);
        for wait in [0, HOUR, HOUR + MINUTE] {
            rig.pass_time(wait);
            let again = rig.sh(&book).run();
            assert!(again.stderr.contains("already booked from"), "{again:?}");
            assert_eq!((again.ok(), rig.column("claims", "id")), (id.clone(), id.clone()));
        }
    }
}

#[test]
fn a_tag_that_is_taken_serves_no_different_request() {
    let rig = Rig::new(4);
    rig.ok("gpu-claim -d 0 --from 'tomorrow 09:00' --for 1h --tag booking");
    rig.ok("gpu-claim -d 1 --for 1h --tag lease");
    for flags in [
        "--tag booking --from 'tomorrow 12:00'",
        "--tag booking --from 'tomorrow 09:00' -n 2",
        "--tag booking --from 'tomorrow 09:00' -d 2",
        "--tag booking -w 0",
        "--tag booking",
        "--tag lease --from +2h",
    ] {
        rig.sh(&format!("gpu-claim --for 1h {flags}")).run().fails(2, "asked for differently");
    }
    assert_eq!(rig.ls("claims").len(), 2);
}

#[test]
fn a_booking_is_cancelled_by_its_id_or_tag_but_not_by_its_device() {
    let rig = Rig::new(1);
    for name in ["$id", "--tag t"] {
        let book = "id=$(gpu-claim --from +1h --for 1h --tag t --format id)";
        rig.ok(&format!("{book} && gpu-claim --release {name} && gpu-claim --release {name}"));
        assert_eq!(rig.ok("gpu-idle"), "0");
    }
    rig.ok("gpu-claim --from +1h --for 1h --tag later && gpu-claim --for 10m");
    rig.ok("gpu-claim --release -d 0");
    rig.sh("gpu-claim --release -d 0").run().fails(0, "has not begun");
    assert_eq!(rig.column("claims", "tag"), "later");
}

#[test]
fn a_booking_is_renewed_from_its_beginning_until_that_has_come() {
    let rig = with_clock(1);
    let id = rig.ok("gpu-claim --from +5h --for 1h --tag t --format id");
    let from = rig.column("claims", "from");
    for (how, length) in
        [(&*format!("{id} --for 2h"), 120), ("--tag t --for +30m", 150), ("--tag t", 150)]
    {
        assert_eq!(rig.ok(&format!("gpu-claim --renew {how} --format id")), id);
        assert_eq!((minutes(&rig), &rig.column("claims", "from")), (length, &from), "{how}");
    }
    rig.pass_time(6 * HOUR);
    rig.ok("gpu-claim --renew -d 0 --for 10m");
    assert_eq!(minutes(&rig), 70);
    rig.pass_time(11 * MINUTE);
    rig.sh("gpu-claim --renew --tag t --for 1h").run().fails(1, "it has ended");
}

#[test]
fn a_booking_and_its_renewal_survive_a_reboot_and_so_does_its_release() {
    let rig = with_clock(1);
    let id = rig.ok("gpu-claim --from +2h --for 1h --tag t --format id");
    rig.ok("gpu-claim --renew --tag t --for +1h");
    reboot(&rig);
    rig.sh("gpu-exec -w 0 -t 0 true").run().fails(75, "booked");
    rig.sh("gpu-claim --from +210m --for 1h").run().fails(1, "not booked");
    assert_eq!((rig.column("claims", "id"), minutes(&rig)), (id.clone(), 120));
    rig.ok("gpu-claim --renew --tag t --for +1h");
    reboot(&rig);
    rig.pass_time(2 * HOUR);
    assert_eq!(minutes(&rig), 180);
    assert_eq!(rig.ok("gpu-exec -w 0 --claim t printenv CUDA_VISIBLE_DEVICES"), "0");
    rig.ok("gpu-claim --release --tag t");
    assert_eq!(rig.ok("gpu-idle"), "0");
    reboot(&rig);
    assert_eq!((rig.ok("gpu-idle"), rig.ls("claims").len()), ("0".into(), 0));
}

#[test]
fn a_waiter_starts_when_a_booking_from_before_the_reboot_is_released() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag t");
    reboot(&rig);
    let mut job = rig.job("-t 0");
    job.says("booked");
    rig.ok("gpu-claim --release --tag t");
    assert_eq!(job.line(), "0");
}

#[test]
fn a_booking_that_is_released_before_any_reboot_does_not_come_back() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag t && gpu-claim --release --tag t");
    reboot(&rig);
    assert_eq!((rig.ok("gpu-idle"), rig.ls("claims").len()), ("0".into(), 0));
}
