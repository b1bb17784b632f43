//! `--unused`: claims that no process uses. With `--kill`, such a lease is released.

use super::pass::ReapPass;
use super::streaks::Streaks;
use crate::judge::Treatment;
use crate::report::ReportRow;
use gpu_core::cli::Notice;
use gpu_core::model::{Claim, ClaimId, Host, Kind, Origin, between, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::user;
use gpu_core::{claim, policy};
use jiff::Timestamp;

pub fn deal_with(streaks: &mut Streaks<ClaimId>, site: &Site, host: &Host, pass: &mut ReapPass) {
    let Some(limit) = pass.settings.unused else { return };
    let watching = pass.settings.watching;
    let mut unused = host.claims.clone();
    unused.retain(|claim| !claim.tentative && policy::in_use(host, claim) == Some(false));
    // A job in a lease may still be loading its data.
    let jobs = host.claims.iter().filter(|claim| claim.origin == Origin::Exec);
    let around_jobs: Vec<_> = jobs.flat_map(|job| &job.ancestors).collect();
    unused.retain(|claim| claim.kind() != Kind::Lease || !around_jobs.contains(&&claim.id));
    // One look cannot tell for how long a claim was unused, so a single run goes by its age.
    unused.retain(|claim| watching || between(claim.started, Timestamp::now()) >= limit);
    for (claim, length) in streaks.observe(unused, |it| &it.id, pass.now, pass.takes_new()) {
        let is_due = length >= limit;
        let may_end = pass.settings.kill
            && pass.doubt.is_none()
            && claim.kind() == Kind::Lease
            && claim.origin == Origin::Claim;
        let span =
            if is_due { "has had no process for" } else { "has no process, and is older than" };
        let reason =
            format!("claim {} on {} {span} {}", claim.id, claim.name_gpus(), show_duration(limit));
        let mut row = ReportRow::of_claim(&claim, reason);
        if may_end && is_due {
            release(site, &claim, &mut row, pass);
        } else if may_end {
            pass.look_again_in(limit - length);
        }
        if is_due || !watching {
            pass.rows.push(row);
        }
    }
}

fn release(site: &Site, claim: &Claim, row: &mut ReportRow, pass: &ReapPass) {
    if let Err(error) = claim::release(site, claim) {
        row.reason += &format!(", but {error:#}");
        return;
    }
    row.treatment = Treatment::Released;
    let owner = user::name(claim.owner);
    let message = format!("ended a lease of {owner}: {}", row.reason);
    let details = serde_json::json!({
        "claim": claim.id,
        "uid": claim.owner,
        "user": owner,
        "devices": claim.indices(),
        "reason": row.reason,
    });
    let subject = format!("ended the unused lease on {}", claim.name_gpus());
    pass.notifiers.notify(
        Notice::new("release", message, details),
        Some(subject),
        Some(claim.owner),
    );
}
