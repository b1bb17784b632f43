//! Trying a hung GPU or driver again, in a probe process of its own, so that nobody has to wait for it.

use super::connection::{Connection, Trouble, Unshared};
use super::protocol::{Answer, Culprit, Question};
use super::settings::ProbeSettings;
use crate::sys::wait::Deadline;
use std::time::Duration;

/// The pause before a GPU that has failed its recheck gets another.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) enum Recheck {
    Asked(Connection),
    Due(Deadline),
}

impl Recheck {
    pub(super) fn after_a_pause() -> Self {
        Self::Due(Deadline::after(PAUSE))
    }

    /// Whether it answers again. A try that this call begins is given until `deadline`.
    /// With a `name`, all who wait for it share one try, so hung processes do not pile up.
    pub(super) fn succeeds(
        &mut self,
        culprit: Culprit,
        settings: &ProbeSettings,
        name: Option<&str>,
        deadline: Deadline,
    ) -> bool {
        let mut patience = Deadline::after(Duration::ZERO);
        if matches!(self, Self::Due(due) if due.passed()) {
            let part =
                if let Culprit::Gpu(gpu) = culprit { format!("gpu{gpu}") } else { "driver".into() };
            let shared = name.map(|name| Connection::shared(settings, &format!("{name}.{part}")));
            let connection = match shared {
                Some(Ok(connection)) => Some(connection),
                Some(Err(Unshared::Stuck)) => None,
                Some(Err(Unshared::Unusable)) | None => Connection::start(settings, None).ok(),
            };
            *self = connection.map_or_else(Self::after_a_pause, Self::Asked);
            if let Self::Asked(connection) = self {
                connection.ask(&Question::Recheck(culprit), Vec::new());
            }
            patience = deadline;
        }
        let Self::Asked(connection) = self else { return false };
        match connection.answer(settings.timeout, settings.timeout, patience) {
            Ok(Answer::Gpus(..)) => return true,
            Ok(Answer::Failed(_)) if culprit == Culprit::Driver => return true,
            Err(Trouble::Late) => return false,
            Ok(_) | Err(_) => connection.kill(),
        }
        *self = Self::after_a_pause();
        false
    }
}
