//! `GPU_DECLARE`: how many devices to take on trust, and how large each is.

use super::units::{Mib, Size};
use anyhow::{Error, Result, bail};
use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub struct Declared {
    pub(crate) count: u32,
    pub(crate) memory: Option<Mib>,
}

impl FromStr for Declared {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let advice = "not a declaration; give 1 to 256 devices as 4 or 4x24G";
        let (count, memory) = match text.split_once(['x', 'X']) {
            None => (text, None),
            Some((count, size)) => match size.parse() {
                Ok(Size::Mib(size)) if size > Mib(0) => (count, Some(size)),
                _ => bail!(advice),
            },
        };
        match count.trim().parse() {
            Ok(count @ 1..=256) => Ok(Self { count, memory }),
            _ => bail!(advice),
        }
    }
}
