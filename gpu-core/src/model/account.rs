//! How a claim ended, as history tells it.

use super::process::Uid;
use super::units::Mib;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Exited,
    Signalled,
    Timeout,
    Released,
    Expired,
    /// Its wrapper or keeper was killed, or the host went down.
    Lost,
}

/// Why a job's own wrapper ended it before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Cancelled,
    /// It used more memory than its share.
    OverShare,
    /// It was on a device that it had not claimed.
    StrayDevice,
    /// A later release wrote a cause that this one does not know.
    #[serde(other)]
    Other,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cancelled => "cancelled",
            Self::OverShare => "over_share",
            Self::StrayDevice => "stray_device",
            Self::Other => "stopped",
        }
    }
}

/// What a claim's wrapper or keeper has learnt about its job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub fate: Option<Fate>,
    /// The job's exit status, as a shell would give it.
    pub status: Option<u8>,
    /// The most memory that the job used on any one device, which is what `--mem` should ask for.
    pub peak: Option<Mib>,
    /// The user to whom a pre-emptible job yielded.
    pub preempted_by: Option<Uid>,
    pub cause: Option<Cause>,
}
