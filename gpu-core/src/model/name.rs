//! Which jobs a name stands for. Wherever an ID goes, a tag or a unique prefix does too.
//!
//! A name is tried as each of these in turn, and the first that matches anything decides:
//!
//! 1. a whole ID, whoever owns the job;
//! 2. a tag of the caller's, which several jobs may share;
//! 3. the start of an ID, of the caller's if there is one and otherwise of anybody's.
//!
//! So what other people call their jobs never changes what a tag means.

use super::claim::Claim;
use super::ids::{ClaimId, Tag};
use super::process::Uid;
use super::text::join;
use super::ticket::Ticket;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;

/// So many of the IDs that a prefix could mean are listed.
const MOST_LISTED: usize = 4;

/// What a job goes by. Anybody can write any ID in a file of their own, so the owner is part of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Named {
    pub owner: Uid,
    pub id: ClaimId,
    pub tag: Option<Tag>,
}

/// The ways in which a name can fit a job, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    OwnId,
    Id,
    OwnTag,
    OwnPrefix,
    Prefix,
}

impl Named {
    pub fn of_claim(claim: &Claim) -> Self {
        Self { owner: claim.owner, id: claim.id.clone(), tag: claim.label.tag.clone() }
    }

    pub fn of_ticket(Ticket { id, body, .. }: &Ticket) -> Self {
        Self { owner: id.owner, id: body.id.clone(), tag: body.label.tag.clone() }
    }

    fn likeness(&self, name: &Tag, caller: Uid) -> Option<Likeness> {
        let is_own = self.owner == caller;
        let has_prefix = self.id.is_named_by(name.as_str());
        if has_prefix && name.as_str().starts_with(self.id.root().as_str()) {
            Some(if is_own { Likeness::OwnId } else { Likeness::Id })
        } else if is_own && self.tag.as_ref() == Some(name) {
            Some(Likeness::OwnTag)
        } else {
            has_prefix.then_some(if is_own { Likeness::OwnPrefix } else { Likeness::Prefix })
        }
    }
}

/// Those of `all` that `caller` means by `name`. A prefix of several requests' IDs is an error.
pub fn named_by(name: &Tag, caller: Uid, mut all: Vec<Named>) -> Result<Vec<Named>> {
    let best = all.iter().filter_map(|it| it.likeness(name, caller)).min();
    all.retain(|it| best.is_some() && it.likeness(name, caller) == best);
    let requests: BTreeSet<ClaimId> = all.iter().map(|it| it.id.root()).collect();
    ensure!(
        best < Some(Likeness::OwnPrefix) || requests.len() < 2,
        "`{name}` starts {} IDs, such as {}; give more of it",
        requests.len(),
        join(requests.iter().take(MOST_LISTED), ", ")
    );
    Ok(all)
}
