//! What `--from` means, in a time zone with summer time.

use super::with_clock;
use crate::rig::*;
use jiff::Timestamp;

/// Central European time. In 2027 its clocks go forward on 28 March, and back on 31 October.
const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn host_at(now: &str) -> Rig {
    let rig = with_clock(1);
    rig.step_clock(now.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second());
    rig
}

fn book(rig: &Rig, from: &str) -> Finished {
    rig.sh(&format!("gpu-claim --from '{from}' --for 2h --format json")).env("TZ", ZONE).run()
}

/// Books, and returns the beginning in UTC.
#[track_caller]
fn beginning(rig: &Rig, from: &str) -> String {
    let booking: Value = serde_json::from_str(&book(rig, from).ok()).unwrap();
    rig.ok(&format!("gpu-claim --release {}", booking["id"]));
    booking["from"].as_str().unwrap().into()
}

#[test]
fn each_spelling_of_a_time_is_local() {
    let rig = host_at("2027-03-01T12:00+01");
    for (from, utc) in [
        ("14:30", "2027-03-01T13:30:00Z"),
        ("today 14:30:15", "2027-03-01T13:30:15Z"),
        ("09:00", "2027-03-02T08:00:00Z"),
        ("9:00", "2027-03-02T08:00:00Z"),
        ("Tomorrow 14:30", "2027-03-02T13:30:00Z"),
        ("2027-03-04 09:00", "2027-03-04T08:00:00Z"),
        ("2027-03-04T09:00", "2027-03-04T08:00:00Z"),
        ("2027-03-04T09:00Z", "2027-03-04T09:00:00Z"),
        ("friday 09:00", "2027-03-05T08:00:00Z"),
        ("Sat 9 PM", "2027-03-06T20:00:00Z"),
        ("monday 14:30", "2027-03-01T13:30:00Z"),
        ("monday 9am", "2027-03-08T08:00:00Z"),
        ("9am", "2027-03-02T08:00:00Z"),
        ("2:30pm", "2027-03-01T13:30:00Z"),
        ("2027-03-04 10:00 UTC", "2027-03-04T10:00:00Z"),
        ("+2h30m", "2027-03-01T13:3"),
    ] {
        let found = beginning(&rig, from);
        assert!(found.starts_with(utc), "{from}: {found}");
    }
}

#[test]
fn it_says_when_the_booking_begins_and_ends() {
    let said = book(&host_at("2027-03-01T12:00+01"), "14:30").stderr;
    assert!(said.contains("booked from 14:30 until 16:30"), "{said}");
}

#[test]
fn a_past_or_unreadable_time_books_nothing() {
    let rig = host_at("2027-03-01T12:00+01");
    for from in ["today 11:59", "2027-02-28 13:00", "0001-01-01 00:00"] {
        book(&rig, from).fails(2, "in the past");
    }
    for from in [
        "",
        "9",
        "25:00",
        "13pm",
        "friday",
        "tomorrow",
        "2027-03-04",
        "2027-02-30 09:00",
        "2h",
        "é T",
    ] {
        book(&rig, from).fails(2, "not a time");
    }
    book(&rig, "+soon").fails(2, "not a duration");
    book(&rig, "9999-12-31 23:59").fails(2, "too far off");
    // The reason differs for root, whom `max_booking_ahead` does not bind.
    book(&rig, "9999-12-30T21:00Z").fails(2, "");
    assert_eq!(rig.ls("claims").len(), 0);
}

#[test]
fn a_time_that_the_clocks_skip_books_nothing() {
    let rig = host_at("2027-03-27T12:00+01");
    for from in ["02:30", "tomorrow 02:30", "2027-03-28 02:00"] {
        book(&rig, from).fails(2, "is skipped");
    }
    assert_eq!(rig.ls("claims").len(), 0);
    assert_eq!(beginning(&rig, "09:00"), "2027-03-28T07:00:00Z");
}

#[test]
fn a_time_that_comes_twice_books_nothing_until_its_offset_is_given() {
    let rig = host_at("2027-10-30T12:00+02");
    for from in ["02:30", "tomorrow 02:30", "2027-10-31 02:30"] {
        book(&rig, from).fails(2, "comes twice");
    }
    assert_eq!(rig.ls("claims").len(), 0);
    let advice = book(&rig, "02:30").stderr;
    let offered = advice.split(' ').filter(|word| word.contains('+'));
    let beginnings: Vec<String> = offered.map(|from| beginning(&rig, from)).collect();
    assert_eq!(beginnings, ["2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z"]);
}
