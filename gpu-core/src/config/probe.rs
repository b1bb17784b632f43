//! The settings that say how the devices are read, and how a job is told which are its own.

use anyhow::{Error, Result, bail, ensure};
use std::str::FromStr;

#[derive(Clone, Debug)]
pub(crate) enum ProbeChoice {
    /// Whichever maker's hardware the host has.
    Auto,
    Nvidia,
    Amd,
    /// A site's command line, which prints CSV.
    Exec(String),
}

impl FromStr for ProbeChoice {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (kind, command) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (kind.trim().to_lowercase().as_str(), command.trim()) {
            ("auto", "") => Self::Auto,
            ("nvidia", "") => Self::Nvidia,
            ("amd", "") => Self::Amd,
            ("exec", "") => bail!("no command; write exec:CMD"),
            ("exec", command) => Self::Exec(command.into()),
            _ => bail!("not a probe; give auto, nvidia, amd or exec:CMD"),
        })
    }
}

/// The name of an environment variable, which is safe to put in a shell's command.
#[derive(Clone, Debug)]
pub(crate) struct VariableName(String);

impl VariableName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for VariableName {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let is_name = text.starts_with(|first: char| !first.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "not a variable's name; give one such as ZE_AFFINITY_MASK");
        Ok(Self(text.into()))
    }
}
