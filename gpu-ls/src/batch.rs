//! The lines of a batch.

use crate::args::Args;
use anyhow::{Result, bail};
use gpu_core::Site;

pub fn list(_site: &mut Site, _args: &Args) -> Result<()> {
    bail!("batches cannot be listed yet")
}
