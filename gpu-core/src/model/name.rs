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

/// Something that goes by an ID, and perhaps a tag.
pub trait Named {
    fn id(&self) -> ClaimId;
    fn tag(&self) -> Option<&Tag>;
    fn owner(&self) -> Uid;
}

impl Named for Claim {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn tag(&self) -> Option<&Tag> {
        self.label.tag.as_ref()
    }

    fn owner(&self) -> Uid {
        self.owner
    }
}

impl Named for Ticket {
    fn id(&self) -> ClaimId {
        self.body.id.clone()
    }

    fn tag(&self) -> Option<&Tag> {
        self.body.label.tag.as_ref()
    }

    fn owner(&self) -> Uid {
        self.id.owner
    }
}

/// Those of `all` that `caller` means by `name`. A prefix of several requests' IDs is an error.
pub fn named_by<'a, T: Named + ?Sized>(
    name: &Tag,
    caller: Uid,
    all: impl IntoIterator<Item = &'a T>,
) -> Result<Vec<&'a T>> {
    let (all, text): (Vec<&T>, _) = (all.into_iter().collect(), name.as_str());
    let matching = |is_meant: &dyn Fn(&T) -> bool| -> Vec<&'a T> {
        all.iter().copied().filter(|it| is_meant(it)).collect()
    };
    let has_prefix = |it: &T| it.id().is_named_by(text);
    let has_id = |it: &T| has_prefix(it) && text.starts_with(it.id().root().as_str());
    // Anybody can write any ID in a file of their own, so the caller's own jobs come first.
    let tries: [&dyn Fn(&T) -> bool; 3] =
        [&|it| it.owner() == caller && has_id(it), &has_id, &|it| {
            it.owner() == caller && it.tag() == Some(name)
        }];
    if let Some(found) = tries.into_iter().map(matching).find(|found| !found.is_empty()) {
        return Ok(found);
    }
    let mut found = matching(&|it| it.owner() == caller && has_prefix(it));
    if found.is_empty() {
        found = matching(&has_prefix);
    }
    let requests: BTreeSet<ClaimId> = found.iter().map(|it| it.id().root()).collect();
    ensure!(
        requests.len() < 2,
        "`{name}` starts {} IDs, such as {}; give more of it",
        requests.len(),
        join(requests.iter().take(MOST_LISTED), ", ")
    );
    Ok(found)
}
