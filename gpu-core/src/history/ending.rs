//! How a record stores an [`Ending`].
//!
//! A reader skips a record whose `fate` it does not know. So each later kind of ending is stored as
//! `signalled`, with `preempted_by` or `cause` to tell them apart.

use crate::model::{Ending, Uid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    Exited,
    Signalled,
    Timeout,
    Released,
    Expired,
    Lost,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredCause {
    Cancelled,
    OverShare,
    StrayDevice,
    #[serde(other)]
    Other,
}

/// A record's `fate`, `preempted_by` and `cause`.
type Fields = (Fate, Option<Uid>, Option<StoredCause>);

pub(super) fn store(ending: Ending) -> Fields {
    match ending {
        Ending::Exited(_) => (Fate::Exited, None, None),
        Ending::Signalled(_) => (Fate::Signalled, None, None),
        Ending::TimedOut => (Fate::Timeout, None, None),
        Ending::Preempted(asker) => (Fate::Signalled, Some(asker), None),
        Ending::Cancelled => (Fate::Signalled, None, Some(StoredCause::Cancelled)),
        Ending::OverShare => (Fate::Signalled, None, Some(StoredCause::OverShare)),
        Ending::StrayDevice => (Fate::Signalled, None, Some(StoredCause::StrayDevice)),
        Ending::Stopped => (Fate::Signalled, None, Some(StoredCause::Other)),
        Ending::Released | Ending::NotObtained => (Fate::Released, None, None),
        Ending::Expired => (Fate::Expired, None, None),
        Ending::Lost => (Fate::Lost, None, None),
    }
}

pub(super) fn load(fields: Fields, status: u8) -> Ending {
    match fields {
        (_, _, Some(StoredCause::Cancelled)) => Ending::Cancelled,
        (_, _, Some(StoredCause::OverShare)) => Ending::OverShare,
        (_, _, Some(StoredCause::StrayDevice)) => Ending::StrayDevice,
        (_, _, Some(StoredCause::Other)) => Ending::Stopped,
        (_, Some(asker), _) => Ending::Preempted(asker),
        (Fate::Exited, ..) => Ending::Exited(status),
        (Fate::Signalled, ..) => Ending::Signalled(status.saturating_sub(128)),
        (Fate::Timeout, ..) => Ending::TimedOut,
        (Fate::Released, ..) => Ending::Released,
        (Fate::Expired, ..) => Ending::Expired,
        (Fate::Lost, ..) => Ending::Lost,
    }
}
