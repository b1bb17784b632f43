//! This host's config, probe, ledger and history together. It does nothing itself: `survey` and
//! `held` give it its methods.

use crate::config::Config;
use crate::history::History;
use crate::ledger::{Ledger, Listing};
use crate::probe::Probe;

pub struct Site {
    pub config: Config,
    pub probe: Probe,
    pub ledger: Ledger,
    pub history: History,
    /// What the last survey saw in the state folder, for the next sweep.
    pub(crate) listing: Listing,
}

impl Site {
    pub fn new(config: Config) -> Self {
        Self {
            probe: Probe::new(&config),
            history: History::new(&config),
            ledger: Ledger::new(config.state.clone(), config.history.clone()),
            config,
            listing: Listing::default(),
        }
    }
}
