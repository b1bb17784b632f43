//! What the probe process reads the devices with.

use super::Settings;
use super::amd::Amd;
use super::command::SiteCommand;
use super::nvidia::Nvidia;
use super::protocol::{Driver, Reading};
use super::vendor::Kind;
use crate::model::{BootTime, Links};
use crate::sys::clock;
use anyhow::Result;

pub(super) enum Backend<'a> {
    Nvidia(Box<Nvidia<'a>>),
    Amd(Amd<'a>),
    Command(SiteCommand<'a>),
}

impl<'a> Backend<'a> {
    pub fn load(settings: &'a Settings) -> Result<Self> {
        Ok(match &settings.vendor.0 {
            Kind::Nvidia { .. } => Self::Nvidia(Box::new(Nvidia::load(settings)?)),
            Kind::Amd(_) => Self::Amd(Amd::new(settings)),
            Kind::Other(site) => Self::Command(SiteCommand::new(site, settings)),
        })
    }

    /// The first step of every answer. No reading that follows may have begun before `since`.
    pub fn driver(&mut self, since: BootTime) -> Result<Driver> {
        match self {
            Self::Nvidia(nvidia) => nvidia.driver(),
            Self::Amd(amd) => amd.driver(),
            Self::Command(command) => command.driver(since),
        }
    }

    /// A reading of one GPU, and when it began.
    pub fn read(&self, gpu: u32) -> (BootTime, Reading) {
        match self {
            Self::Nvidia(nvidia) => (clock::since_boot(), nvidia.read(gpu)),
            Self::Amd(amd) => (clock::since_boot(), amd.read(gpu)),
            Self::Command(command) => command.read(gpu),
        }
    }

    pub fn links(&self, gpus: &[u32]) -> Links {
        match self {
            Self::Nvidia(nvidia) => nvidia.links(gpus),
            Self::Amd(amd) => amd.links(),
            Self::Command(_) => Links::default(),
        }
    }
}
