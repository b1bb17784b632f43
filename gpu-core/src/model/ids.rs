//! The names of devices, claims and requests.

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A string that has passed `$valid`, whether it was typed or read from a file.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $valid:expr, $advice:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self> {
                ensure!($valid(text.as_str()), $advice);
                Ok(Self(text))
            }
        }

        impl FromStr for $name {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

fn is_word(text: &str, also: &str) -> bool {
    (1..=96).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
}

checked_text!(
    /// A device's own name. Unlike an index, it is the same in every container and after a reboot.
    Uuid,
    |text| is_word(text, "-/"),
    "not a device UUID; `gpu-ls -o index,uuid` lists them"
);
checked_text!(ClaimId, |text| is_word(text, "-"), "not a claim ID; `gpu-ls claims` lists them");
checked_text!(
    Tag,
    |text: &str| (1..=128).contains(&text.len()) && !text.contains(char::is_control),
    "a tag takes 1 to 128 bytes and no control characters"
);
checked_text!(Note, |text: &str| text.len() <= 1024, "a note takes at most 1024 bytes");

impl Uuid {
    /// The letters before its first dash, such as `GPU`, by which a driver says what it names.
    pub(crate) fn kind(&self) -> Option<&str> {
        let (kind, _) = self.0.split_once('-')?;
        // A bare UUID may begin with letters too, but only with those that are hex digits.
        let is_word = kind.bytes().all(|byte| byte.is_ascii_alphabetic());
        (is_word && !kind.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(kind)
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.0.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    }
}

impl ClaimId {
    /// An ID starts with a letter, so that no spreadsheet takes it for a number.
    pub fn from_random(bits: u64) -> Self {
        Self(format!("c{:013x}", bits >> 12))
    }

    /// The ID of a batch's line, or of a job's second or later run: `c1a2b3c4d5e6f7-2`.
    pub fn part(&self, number: usize) -> Self {
        Self(format!("{self}-{number}"))
    }

    /// The ID that was given to the request: without what [`Self::part`] has added.
    pub fn root(&self) -> Self {
        Self(self.0.split('-').next().unwrap_or_default().into())
    }

    /// The process name of a keeper that is in charge of this job: `gpu:` and the start of the ID.
    /// The lines of a batch have IDs that start alike, so it is the end of theirs.
    pub fn keeper_name(&self) -> String {
        // The kernel keeps 15 bytes of a process's name, and `gpu:` takes four.
        const ROOM: usize = 11;
        let skipped = if *self == self.root() { 0 } else { self.0.len().saturating_sub(ROOM) };
        format!("gpu:{:.ROOM$}", &self.0[skipped..])
    }

    /// Whether `name` is this ID or that of a whole of which it is a part. What comes before the
    /// first dash may be cut short, so `c1a2-7` names `c1a2b3c4d5e6f7-7` and its second run.
    pub fn is_named_by(&self, name: &str) -> bool {
        let (mut ours, mut given) = (self.0.split('-'), name.split('-'));
        let starts_alike = ours.next().zip(given.next()).is_some_and(|(root, start)| {
            root == start || (start.len() >= Self::SHORTEST_PREFIX && root.starts_with(start))
        });
        starts_alike && given.all(|part| ours.next() == Some(part))
    }

    /// The form for a narrow table, which [`Self::is_named_by`] accepts.
    pub fn short(&self) -> String {
        let root = self.root();
        match root.0.strip_prefix('c').filter(|digits| digits.len() == 13) {
            Some(digits) => format!("c{}{}", &digits[..5], &self.0[root.0.len()..]),
            None => self.0.clone(),
        }
    }

    /// Anything shorter is likelier a slip than a name.
    const SHORTEST_PREFIX: usize = 3;
}

/// The driver's number for a GPU and, for a partition, its slot there: `0` or `0:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Index {
    pub gpu: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig: Option<u32>,
}

impl Index {
    pub fn of_gpu(gpu: u32) -> Self {
        Self { gpu, mig: None }
    }

    /// A GPU's index also stands for its partitions.
    pub fn includes(self, other: Self) -> bool {
        self.gpu == other.gpu && (self.mig.is_none() || self.mig == other.mig)
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mig {
            Some(slot) => write!(f, "{}:{slot}", self.gpu),
            None => self.gpu.fmt(f),
        }
    }
}

/// Tells identical inputs from different ones. It is stored in files, so the hash (FNV-1a) is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = std::num::ParseIntError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = std::num::ParseIntError;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}
