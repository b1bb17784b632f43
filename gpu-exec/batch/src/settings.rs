//! What all of a batch's lines have in common.

use crate::names::Names;
use gpu_core::config::Config;
use gpu_core::jobs::Renewals;
use gpu_core::model::{Cap, Timing};
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::fs::File;
use std::num::NonZeroU32;
use std::path::PathBuf;

pub struct BatchSettings {
    pub config: Config,
    pub file: PathBuf,
    pub names: Names,
    pub cap: Option<Cap>,
    pub halt: Option<NonZeroU32>,
    pub deadline: Deadline,
    /// The same by the wall clock. It is worked out once, so that like lines make like requests.
    pub public_deadline: Option<Timestamp>,
    /// Each line applies these for itself, so none has been applied to the deadlines above.
    pub renewals: Renewals,
    /// Here the lines' shells note what each sourced file held. `line::sources` explains it.
    pub checksums: File,
}

impl BatchSettings {
    /// Whether the deadline has passed, as it now is.
    pub fn is_out_of_time(&self) -> bool {
        let mut deadline = self.deadline;
        if deadline != Deadline::Never {
            self.renewals.clone().apply(
                &self.names.id,
                &mut Timing::default(),
                &mut deadline,
                None,
            );
        }
        deadline.passed()
    }
}
