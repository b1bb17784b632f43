//! What the steps of one pass share, and what they come to.

use crate::notify::Notifiers;
use crate::report::ReportRow;
use crate::settings::ReapSettings;
use gpu_core::sys::wait::Deadline;
use std::time::{Duration, Instant};

pub struct ReapPass<'a> {
    pub settings: &'a ReapSettings,
    pub notifiers: &'a Notifiers,
    pub is_first: bool,
    /// When the look ended.
    pub now: Instant,
    pub rows: Vec<ReportRow>,
    pub doubt: Option<String>,
    /// When the next signal, release or report is due.
    pub due: Deadline,
}

impl ReapPass<'_> {
    /// A run that is not watching deals only with what its first pass found.
    pub fn takes_new(&self) -> bool {
        self.is_first || self.settings.watching
    }

    pub fn look_again_in(&mut self, span: Duration) {
        self.due = self.due.min(Deadline::At(self.now + span));
    }
}
