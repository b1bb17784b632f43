//! How a job or a claim ended.

use super::process::Uid;
use super::units::Mib;
use serde::{Deserialize, Serialize};

/// History stores this in another form (see `history::ending`), so its names are free to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    /// It died of the signal that has this number.
    Signalled(u8),
    TimedOut,
    /// It was ended in order to yield to this user.
    Preempted(Uid),
    Cancelled,
    /// It was ended for using more memory than its share.
    OverShare,
    /// It was ended for being on a device that it had not claimed.
    StrayDevice,
    /// A later release ended it, for a cause that this one does not know.
    Stopped,
    NotObtained,
    Released,
    Expired,
    /// Its wrapper or keeper was killed, or the host went down.
    Lost,
}

impl Ending {
    /// The job's exit status, as a shell would give it. It is `None` where no job was seen to end.
    pub fn status(self) -> Option<u8> {
        match self {
            Self::Exited(code) => Some(code),
            Self::Signalled(number) => Some(128 + number),
            Self::TimedOut => Some(124),
            Self::Preempted(_) => Some(76),
            // This is what `kill` on the wrapper gives, too.
            Self::Cancelled => Some(143),
            Self::OverShare | Self::StrayDevice | Self::Stopped => Some(77),
            Self::NotObtained | Self::Released | Self::Expired | Self::Lost => None,
        }
    }

    /// Whether the job was made to give up its devices before its time.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Preempted(_) | Self::Cancelled | Self::OverShare | Self::StrayDevice)
    }

    /// The word for it in `gpu-ls history` and in notices.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Signalled(_) => "signalled",
            Self::TimedOut => "timeout",
            Self::Preempted(_) => "preempted",
            Self::Cancelled => "cancelled",
            Self::OverShare => "over_share",
            Self::StrayDevice => "stray_device",
            Self::Stopped => "stopped",
            Self::NotObtained => "not_obtained",
            Self::Released => "released",
            Self::Expired => "expired",
            Self::Lost => "lost",
        }
    }
}

/// What a claim's wrapper or keeper has learnt about its job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub ending: Option<Ending>,
    /// The most memory that the job used on any one device, which is what `--mem` should ask for.
    pub peak: Option<Mib>,
    /// Who cancelled or released it, if that was not its owner.
    pub ended_by: Option<Uid>,
}
