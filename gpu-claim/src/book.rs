//! `--from`: books devices for a later time, and prints them.

use crate::invocation::Invocation;
use crate::mode::Book;
use crate::named::all_claims;
use crate::{lease, show};
use anyhow::{Context, Result, ensure};
use gpu_core::claim::{self, Booked, BookingOutcome};
use gpu_core::cli::{self, When};
use gpu_core::config::Config;
use gpu_core::model::{Claim, DeviceSpec, Tag, between, show_duration};
use gpu_core::policy::{SHORTEST_CUT, State, resolve, status};
use gpu_core::reason;
use gpu_core::site::Gpus;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::text::join;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use std::collections::BTreeSet;

/// Returns false if the devices were not obtained.
pub fn book(run: &mut Invocation, mode: &Book) -> Result<bool> {
    let now = ZonedDateTime::now();
    let start = mode.from.resolve(&now)?;
    let mut selection = run.select.ask(&run.site, run.owner)?.selection;
    // A booking stands alone, even if it is made from inside a claim.
    selection.parent = None;
    if repeats_a_booking(run, mode, &selection, start)? {
        return Ok(true);
    }
    check_start(start, now.timestamp(), &run.site.config)?;
    let end = start.checked_add(lease::span(Some(mode.length), &run.site.config)?).ok();
    let end = end.context("the booking's end is too far off; check the year")?;
    match claim::book(&mut run.site, &selection, &run.label, start..end)? {
        BookingOutcome::Booked(booked) => announce(run, &booked).map(|()| true),
        // The same request may have been made twice at once, and the other has won.
        BookingOutcome::Refused(_) if repeats_a_booking(run, mode, &selection, start)? => Ok(true),
        BookingOutcome::Refused(why) => {
            run.say(format_args!("not booked: {why}; `gpu-ls claims` lists the bookings"));
            Ok(false)
        }
    }
}

/// `max_booking_ahead` binds everybody but root.
fn check_start(start: Timestamp, now: Timestamp, config: &Config) -> Result<()> {
    ensure!(
        start > now,
        "{} is in the past; give a later time, or leave out --from to claim now",
        show_time(start)
    );
    let ahead = between(now, start);
    ensure!(
        ahead <= config.max_booking_ahead || Uid::effective().is_root(),
        "{} is {} ahead, but this host's max_booking_ahead is {}; book nearer the time",
        show_time(start),
        show_duration(ahead),
        show_duration(config.max_booking_ahead)
    );
    Ok(())
}

/// Prints the booking that an earlier run of this tagged request made, and returns whether there is
/// one.
fn repeats_a_booking(
    run: &mut Invocation,
    mode: &Book,
    selection: &DeviceSpec,
    start: Timestamp,
) -> Result<bool> {
    let Some(tag) = run.label.tag.clone() else { return Ok(false) };
    let has_the_tag = |claim: &&Claim| claim.owner == run.owner && claim.name() == Some(&tag);
    let Some(claim) = all_claims(&run.site.survey(Gpus::Skip)?).find(has_the_tag).cloned() else {
        return Ok(false);
    };
    let host = run.site.survey(Gpus::Read(Deadline::Never))?;
    let request = resolve(selection, &host)?;
    let has_the_devices = (request.min..=request.max).contains(&claim.devices.len())
        && claim.devices.iter().all(|slot| request.candidates.contains(&slot.uuid));
    // A run at the same moment, or a small step of the clock, gives a start that is a little off.
    let off_by = claim.started.duration_since(start);
    let minute = SignedDuration::from_mins(1);
    let has_the_start = match mode.from {
        // `+2h` means a later time at each run.
        When::In(_) => off_by < minute,
        _ => off_by.abs() < minute,
    };
    ensure!(
        claim.is_booking() && has_the_devices && has_the_start,
        "the tag `{tag}` names claim {}, which was asked for differently; release it, or choose another tag",
        claim.id
    );
    lease::check_repeat(&claim, mode.length)?;
    show::print(run, &claim, &host)?;
    run.say(format_args!("already booked {}", describe(&claim)));
    Ok(true)
}

fn announce(run: &mut Invocation, booked: &Booked) -> Result<()> {
    let booking = &booked.claim;
    show::print_new(run, booking, &booked.host)?;
    run.say(format_args!("booked {}", describe(booking)));
    run.say(effect_on_others(booking));
    for other in &booked.in_the_way {
        cli::warn(whom_to_ask(booking, other));
    }
    let waiting = booked.waiters.iter().map(|ticket| user::name(ticket.id.owner));
    for user in waiting.collect::<BTreeSet<_>>() {
        cli::warn(format_args!(
            "{user} was waiting before you booked, and so may get {} first; `gpu-ls plan` shows when",
            booking.name_gpus()
        ));
    }
    for device in booking.devices.iter().filter_map(|slot| booked.host.gpus.device(&slot.uuid)) {
        let status = status(&booked.host, device, run.site.config.max_used);
        if status.state == State::Busy
            && status.users != [booking.owner]
            && let Some(used) = status.reason
        {
            let used = reason::of_obstacle(&used, &booked.host);
            cli::warn(format_args!("your jobs will wait while GPU {} is {used}", device.index));
        }
    }
    if let Some(error) = &booked.not_copied {
        cli::warn(format_args!("the booking will not outlive a reboot: {error:#}"));
    }
    Ok(())
}

fn describe(booking: &Claim) -> String {
    // The command must work as it is shown, so a tag that would need quotes gives way to the ID.
    let is_one_word = |tag: &&str| {
        !tag.starts_with('-') && tag.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
    };
    let tag = booking.label.tag.as_ref().map(Tag::as_str);
    let name = tag.filter(is_one_word).unwrap_or(booking.id.as_str());
    format!(
        "from {} until {}; use it with gpu-exec --claim {name}",
        show_time(booking.started),
        show_time(booking.live_until())
    )
}

fn effect_on_others(booking: &Claim) -> String {
    let gpus = booking.name_gpus();
    match booking.started.checked_sub(SHORTEST_CUT).ok().filter(|last| *last > Timestamp::now()) {
        Some(last) => format!(
            "until {}, a new job with no limit may get {gpus}, and is then ended for your booking",
            show_time(last)
        ),
        None => format!("from now on, no new job without a limit gets {gpus}"),
    }
}

fn whom_to_ask(booking: &Claim, other: &Claim) -> String {
    let shared = booking.devices.iter().filter(|slot| other.has_device(&slot.uuid));
    let shared = join(shared.map(|slot| slot.index), ",");
    let end = other.end().map_or("no limit".into(), |end| format!("until {}", show_time(end)));
    let what = other.label.command.as_deref().or(other.label.tag.as_ref().map(|tag| tag.as_str()));
    let what = what.map(|what| format!("{what}, ")).unwrap_or_default();
    let ask = if other.owner == booking.owner {
        "that claim is yours".into()
    } else {
        format!("ask {}", user::name(other.owner))
    };
    format!("you get GPU {shared} only when claim {} ends ({what}{end}); {ask}", other.id)
}
