//! What a caller sends of itself.

use super::link::{is_of_the_host, words};
use super::wire::{Call, Surroundings};
use crate::model::ClaimId;
use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use std::io::{self, IsTerminal};

/// Our own command line, for another host to carry out.
pub fn our_call() -> Call {
    let (has_terminal, time_zone) = (io::stdout().is_terminal(), std::env::var_os("TZ"));
    Call { words: words(), has_terminal, time_zone, job: None, namesakes: None }
}

/// The same with what a job takes along.
pub fn our_job(id: ClaimId, is_detached: bool) -> Result<Call> {
    let folder = std::env::current_dir().context("cannot tell which folder this is")?.into();
    let variables = std::env::vars_os().filter(|(name, _)| !is_of_the_host(name)).collect();
    let mask = umask(Mode::empty());
    umask(mask);
    let job = Surroundings { id, folder, variables, umask: mask.bits(), is_detached };
    Ok(Call { job: Some(job), ..our_call() })
}
