//! `--release`.

use crate::invocation::Invocation;
use crate::mode::Target;
use crate::named::{self, Matches, all_claims, is_on};
use anyhow::{Result, bail};
use gpu_core::claim;
use gpu_core::model::{Claim, Named, Origin};
use gpu_core::sys::{Uid, user};

pub fn release(run: &mut Invocation, target: &Target) -> Result<()> {
    let named = named::find(run, target)?;
    let Some(first) = named.claims.first() else {
        run.say(format_args!("nothing released: {}", what_stays(&named, target, run.owner)));
        return Ok(());
    };
    let ours: Vec<&Claim> = named.claims.iter().filter(|it| it.origin.is_gpu_claim()).collect();
    if ours.is_empty() {
        if first.origin == Origin::Exec {
            let id = &first.id;
            bail!("claim {id} belongs to a running gpu-exec; end that job with --cancel {id}");
        }
        return Err(named::foreign(first));
    }
    ours.into_iter().try_for_each(|claim| claim::release(&run.site, claim))
}

/// Naming no claim is no error, since a second release may find the device taken again. It gets a
/// warning all the same, because the caller may believe that the device is now free.
fn what_stays(Matches { host, devices, .. }: &Matches, target: &Target, owner: Uid) -> String {
    let waiting =
        named::by_name(target, owner, host.tickets.iter().map(Named::of_ticket).collect());
    if let Some(booking) = all_claims(host).find(|it| it.owner == owner && is_on(it, devices)) {
        format!("booking {} has not begun; to cancel it, give its ID or tag", booking.id)
    } else if let Some(other) = host.claims.iter().find(|claim| is_on(claim, devices)) {
        let user = user::name(other.owner);
        format!("claim {} belongs to {user}; ask them, or as root add --user", other.id)
    } else if let Some(Named { id, .. }) = waiting.unwrap_or_default().first() {
        format!("request {id} is still waiting; take it out of the queue with --cancel {id}")
    } else {
        let claims: Vec<Named> = all_claims(host).map(Named::of_claim).collect();
        named::nothing_matches(target, owner, &claims)
    }
}
