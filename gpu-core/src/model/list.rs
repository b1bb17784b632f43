//! LIST: indices, ranges, UUIDs and their prefixes.

use super::device::Inventory;
use super::ids::{Index, Uuid};
use anyhow::{Context, Error, Result, bail, ensure};
use serde::Serialize;
use std::fmt;
use std::str::FromStr;

const MOST_ENTRIES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct List(pub Vec<Selector>);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Selector {
    Index(Index),
    Prefix(Uuid),
}

impl Selector {
    pub fn matches(&self, index: Index, uuid: Option<&Uuid>) -> bool {
        match self {
            Self::Index(own) => own.includes(index),
            Self::Prefix(prefix) => uuid.is_some_and(|uuid| {
                uuid.starts_with(prefix.as_str())
                    || uuid.kind().is_some_and(|kind| uuid.starts_with(&format!("{kind}-{prefix}")))
            }),
        }
    }

    /// Whether this names a part of a GPU by its path, such as `UUID/1/0`. The GPU's
    /// UUID may be cut short, but not the numbers.
    pub(crate) fn is_path_of(&self, uuid: Option<&Uuid>, gpus: &Inventory) -> bool {
        if let Self::Prefix(given) = self
            && let Some((gpu, numbers)) = given.as_str().split_once('/')
            && let Some(part) = uuid.and_then(|uuid| gpus.part(uuid))
            && let Some((_, its_numbers)) = part.path.as_str().split_once('/')
        {
            return part.path.starts_with(gpu) && its_numbers == numbers;
        }
        false
    }

    /// The devices and faults that this names: none, one, or the partitions of one GPU.
    pub fn find(&self, gpus: &Inventory) -> Result<Vec<Index>> {
        let named = gpus
            .names()
            .filter(|(index, uuid)| self.matches(*index, *uuid) || self.is_path_of(*uuid, gpus));
        let mut found: Vec<Index> = named.map(|(index, _)| index).collect();
        if let Self::Prefix(_) = self {
            let mut distinct = found.clone();
            let parts = gpus.devices.iter().filter(|device| {
                let whole = Index::of_gpu(device.index.gpu);
                !found.contains(&device.index) && self.matches(whole, device.mig_parent.as_ref())
            });
            let parts: Vec<Index> = parts.map(|device| device.index).collect();
            distinct.extend(parts.iter().map(|part| Index::of_gpu(part.gpu)));
            distinct.dedup();
            ensure!(distinct.len() < 2, "`{self}` fits several devices; give more of the UUID");
            found.extend(parts);
        }
        Ok(found)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Prefix(prefix) => prefix.fmt(f),
        }
    }
}

impl FromStr for List {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let mut selectors = Vec::new();
        for word in
            text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
        {
            selectors.extend(entry(word)?);
            ensure!(selectors.len() <= MOST_ENTRIES, "a list takes at most {MOST_ENTRIES} devices");
        }
        Ok(Self(selectors))
    }
}

fn entry(word: &str) -> Result<Vec<Selector>> {
    // An index has at most three digits. A longer run of them is the start of a UUID.
    let number = |digits: &str| if digits.len() <= 3 { digits.parse::<u32>().ok() } else { None };
    let pair = |sign| word.split_once(sign).and_then(|(a, b)| number(a).zip(number(b)));
    let whole = |gpu| Selector::Index(Index::of_gpu(gpu));
    if let Some(gpu) = number(word) {
        return Ok(vec![whole(gpu)]);
    }
    if let Some((gpu, slot)) = pair(':') {
        return Ok(vec![Selector::Index(Index { gpu, mig: Some(slot) })]);
    }
    if let Some((first, last)) = pair('-') {
        ensure!(first <= last, "`{word}` runs backwards; write {last}-{first}");
        return Ok((first..=last).map(whole).collect());
    }
    let start = word.get(..4).unwrap_or_default().to_ascii_uppercase();
    let has_kind = start.strip_suffix('-').is_some_and(|it| it.chars().all(char::is_alphabetic));
    if has_kind || u16::from_str_radix(&start, 16).is_ok() {
        return Ok(vec![Selector::Prefix(word.parse().with_context(|| format!("`{word}`"))?)]);
    }
    bail!("`{word}` is not a device; give an index, a range such as 0-3, or a UUID")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn nonsense_is_refused() {
        for text in ["-1", "3-1", "0-", "zero", "0:1:2", "GPU-$(x)", "0-999 0-999", "é"] {
            assert!(text.parse::<List>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded(512))]

        #[test]
        fn ranges_and_any_separator_give_the_indices_in_order(
            ranges in prop::collection::vec((0u32..64, 0u32..4, "[, \t\r\n]{1,3}"), 0..8)
        ) {
            let spell = |(first, more, gap): &(u32, u32, String)| match more {
                0 => format!("{first}{gap}"),
                _ => format!("{first}-{}{gap}", first + more),
            };
            let list: List = ranges.iter().map(spell).collect::<String>().parse().unwrap();
            let indices = ranges.iter().flat_map(|(first, more, _)| *first..=first + more);
            prop_assert_eq!(list.0, indices.map(|gpu| Selector::Index(Index::of_gpu(gpu))).collect::<Vec<_>>());
        }

        #[test]
        fn what_is_accepted_reads_back_the_same(text in "([0-9a-f:, é-]|GPU-|mig-){0,10}") {
            if let Ok(list) = text.parse::<List>() {
                prop_assert_eq!(crate::model::text::join(&list.0, ",").parse::<List>().unwrap(), list);
            }
        }
    }
}
