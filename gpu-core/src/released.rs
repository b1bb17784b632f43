//! Earlier names of things that have been renamed. Programs written against them keep working.

use crate::held::OwnClaim;
use crate::ledger::Ledger;

pub type Held = OwnClaim;

impl Ledger {
    #[doc(hidden)]
    pub fn vouch(&self) -> anyhow::Result<()> {
        self.check_trusted()
    }
}
