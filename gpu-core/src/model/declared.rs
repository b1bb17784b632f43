//! `GPU_DECLARE`: how many devices to take on trust, and how large each is.

use super::units::{Mib, Size};
use anyhow::{Context, Error, Result};
use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub struct Declared {
    pub(crate) count: u32,
    pub(crate) memory: Option<Mib>,
}

impl FromStr for Declared {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (count, memory) =
                match text.split_once(['x', 'X']).map(|(count, size)| (count, size.parse())) {
                    None => (text, None),
                    Some((count, Ok(Size::Mib(size)))) if size > Mib(0) => (count, Some(size)),
                    Some(_) => return None,
                };
            Some(Self {
                count: count.trim().parse().ok().filter(|count| (1..=256).contains(count))?,
                memory,
            })
        };
        read().context("not a declaration; give 1 to 256 devices as 4 or 4x24G")
    }
}
