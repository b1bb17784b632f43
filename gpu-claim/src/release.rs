//! `--release`.

use crate::mode::Target;
use crate::named::{self, Named, all_claims, is_on};
use anyhow::{Result, bail};
use gpu_core::sys::{Uid, user};
use gpu_core::{Claim, Origin, Site, cli};

pub fn release(site: &mut Site, target: &Target, owner: Uid) -> Result<()> {
    let named = named::find(site, target, owner)?;
    let Some(first) = named.claims.first() else {
        warn_of_what_stays(&named, owner);
        return Ok(());
    };
    let ours: Vec<&Claim> = named.claims.iter().filter(|it| it.origin.is_gpu_claim()).collect();
    if ours.is_empty() {
        if first.origin == Origin::Exec {
            bail!("claim {} belongs to a running gpu-exec; end that job instead", first.id);
        }
        return Err(named::foreign(first));
    }
    ours.into_iter().try_for_each(|claim| site.release(claim))
}

/// Naming no claim is no error, since a second release may find the device taken again. It gets a
/// warning all the same, because the caller may believe that the device is now free.
fn warn_of_what_stays(Named { host, devices, .. }: &Named, owner: Uid) {
    if let Some(booking) = all_claims(host).find(|it| it.owner == owner && is_on(it, devices)) {
        cli::warn(format_args!(
            "nothing released: booking {} has not begun; to cancel it, give its ID or tag",
            booking.id
        ));
    } else if let Some(other) = host.claims.iter().find(|claim| is_on(claim, devices)) {
        cli::warn(format_args!(
            "nothing released: claim {} belongs to {}; ask them, or as root add --user",
            other.id,
            user::name(other.owner)
        ));
    }
}
