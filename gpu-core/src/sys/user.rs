//! The user database. Look-ups are cached, since it may be a directory server.

use super::Uid;
use anyhow::{Context, Result};
use nix::unistd::User;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Returns the login name, or the number where there is none.
pub fn name(uid: Uid) -> String {
    thread_local!(static NAMES: RefCell<BTreeMap<Uid, String>> = RefCell::default());
    let look_up = || account(uid).map_or_else(|| uid.to_string(), |user| user.name);
    NAMES.with_borrow_mut(|names| names.entry(uid).or_insert_with(look_up).clone())
}

pub fn account(uid: Uid) -> Option<User> {
    User::from_uid(uid.0.into()).ok().flatten()
}

/// Reads a login name or a number.
pub fn parse(text: &str) -> Result<Uid> {
    let named = User::from_name(text).ok().flatten().map(|user| Uid(user.uid.as_raw()));
    let numbered = || text.parse().ok().map(Uid).filter(|uid| *uid != Uid::default());
    named.or_else(numbered).with_context(|| format!("no user `{text}`; give a login name or a uid"))
}
