//! Earlier names of things that have been renamed. Programs written against them keep working.

use crate::held::OwnClaim;
use crate::history::{History, Record};
use crate::ledger::Ledger;
use anyhow::Result;
use jiff::Timestamp;

pub type Held = OwnClaim;

impl Ledger {
    #[doc(hidden)]
    pub fn vouch(&self) -> Result<()> {
        self.check_trusted()
    }
}

impl History {
    #[doc(hidden)]
    pub fn each(
        &self,
        until: Timestamp,
        ledger: &Ledger,
        visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        self.read(until, ledger, visit).map(drop)
    }
}
