//! What differs between makers outside the probe process: the variables that confine a job, the
//! files that a process on a device has open, and the words. Each answer comes from that maker's
//! folder, so the rest of the code need name none.

use super::hardware::Hardware;
use super::{amd, command, nvidia};
use crate::config::Config;
use crate::config::probe::ProbeChoice;
use crate::model::{Device, DeviceSpec, Index, Inventory, ReadVisible, Slot};
use crate::sys::Pid;
use anyhow::Result;
use serde::Serialize;

/// The maker of this host's devices. A host has one.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Vendor(pub(super) Kind);

#[derive(Clone, Debug, Serialize)]
pub(super) enum Kind {
    Nvidia {
        /// The host also has AMD GPUs, which a job must not see.
        beside_amd: bool,
    },
    Amd(amd::visible::Setup),
    /// Any maker whose devices a site's command lists.
    Other(command::Setup),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Nvidia { beside_amd: false }
    }
}

/// How a job's variable is to name its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Whichever the most programs accept, and none can misread.
    Safest,
    Uuids,
    /// Indices, even where they might be misread.
    Indices,
}

/// Changes to a job's environment. No name or value contains anything that a shell would act on.
#[derive(Debug, Default)]
pub struct Variables {
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
}

/// What messages call the thing that reads the devices, and how to find out what is wrong with it.
pub(super) struct Words {
    pub reader: &'static str,
    pub check: &'static str,
}

impl Vendor {
    pub fn of(config: &Config) -> Self {
        let hardware = || Hardware::under(&config.rootfs);
        let amd = || Kind::Amd(amd::visible::Setup::new(config, hardware() == Hardware::Both));
        Self(match &config.probe {
            ProbeChoice::Amd => amd(),
            // Declared devices are not read, so the hardware must not change their variables.
            ProbeChoice::Auto | ProbeChoice::Nvidia if config.declare.is_some() => Kind::default(),
            ProbeChoice::Auto if hardware() == Hardware::Amd => amd(),
            ProbeChoice::Auto | ProbeChoice::Nvidia => {
                Kind::Nvidia { beside_amd: hardware() == Hardware::Both }
            }
            ProbeChoice::Exec(line) => Kind::Other(command::Setup::new(line, config)),
        })
    }

    /// The variables by which a program chooses its devices, the main one first.
    pub fn choosing_variables(&self) -> Vec<&str> {
        match &self.0 {
            Kind::Nvidia { .. } => vec![nvidia::visible::VARIABLE],
            Kind::Amd(setup) => setup.choosing_variables(),
            Kind::Other(site) => vec![&site.variable],
        }
    }

    /// The host's number for a device's GPU. A container may have another for it.
    pub(crate) fn number_on_host(&self, config: &Config, gpus: &Inventory, device: &Device) -> u32 {
        let number = match &self.0 {
            Kind::Nvidia { .. } => nvidia::numbering::on_the_host(&config.rootfs, gpus, device),
            Kind::Amd(_) => amd::numbering::on_the_host(&config.rootfs, gpus, device),
            Kind::Other(_) => None,
        };
        number.unwrap_or(device.index.gpu)
    }

    /// Narrows a selection by this process's own such variables.
    pub(crate) fn inherit(&self, selection: &mut DeviceSpec) {
        let value = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let names = self.choosing_variables();
        selection.visible = value(names[0]);
        let is_set = |name: &str| Some((name.to_owned(), value(name)?));
        selection.inherited = names.into_iter().filter_map(is_set).collect();
    }

    pub(crate) fn reader_of_variables(&self) -> ReadVisible {
        match &self.0 {
            Kind::Nvidia { .. } => nvidia::visible::inherited,
            Kind::Amd(_) => amd::visible::inherited,
            Kind::Other(_) => command::visible::inherited,
        }
    }

    /// What to tell somebody whose job may not get the devices that they expect.
    pub(crate) fn doubt_about(&self, selection: &DeviceSpec, gpus: &Inventory) -> Option<String> {
        match &self.0 {
            Kind::Nvidia { .. } => nvidia::visible::doubt_about(selection, gpus),
            Kind::Amd(setup) => setup.lack_of_access(gpus),
            Kind::Other(_) => None,
        }
    }

    /// How to name devices for a caller who sets the main variable and none of the others.
    pub fn spelling_alone(&self, gpus: &Inventory) -> Spelling {
        match &self.0 {
            Kind::Nvidia { .. } if nvidia::visible::orders_by_speed(gpus) => Spelling::Uuids,
            _ => Spelling::Safest,
        }
    }

    /// The devices as a value of the main variable.
    pub fn list(&self, slots: &[Slot], gpus: &Inventory, spelling: Spelling) -> String {
        match &self.0 {
            Kind::Nvidia { .. } => nvidia::visible::list(slots, gpus, spelling),
            Kind::Amd(setup) => setup.list(slots, gpus, spelling),
            Kind::Other(_) => command::visible::list(slots, gpus, spelling),
        }
    }

    /// The variables that show a job these devices and no others.
    pub fn variables(&self, slots: &[Slot], gpus: &Inventory, spelling: Spelling) -> Variables {
        let list = self.list(slots, gpus, spelling);
        match &self.0 {
            Kind::Nvidia { beside_amd } => {
                let mut variables = nvidia::visible::variables(list);
                if *beside_amd {
                    variables
                        .set
                        .extend(amd::visible::HIDING.map(|name| (name.into(), String::new())));
                }
                variables
            }
            Kind::Amd(setup) => setup.variables(list, slots, gpus),
            Kind::Other(site) => {
                Variables { set: vec![(site.variable.clone(), list)], unset: Vec::new() }
            }
        }
    }

    /// The variables that hide every device when they are empty.
    pub fn hiding_variables(&self) -> Vec<&str> {
        match &self.0 {
            Kind::Nvidia { beside_amd: true } => {
                [&self.choosing_variables()[..], &amd::visible::HIDING].concat()
            }
            Kind::Amd(setup) => setup.hiding_variables(),
            _ => self.choosing_variables(),
        }
    }

    /// The value that does least, for a format that cannot unset the variable `name`. `None` means
    /// that it is best left out.
    pub fn instead_of_unsetting(
        &self,
        name: &str,
        slots: &[Slot],
        gpus: &Inventory,
    ) -> Option<String> {
        match &self.0 {
            Kind::Amd(setup) => setup.instead_of_unsetting(name, slots, gpus),
            _ => Some(String::new()),
        }
    }

    /// Every device and fault, in the order in which a scheduler numbers them.
    pub fn schedulers_order(&self, gpus: &Inventory) -> Vec<Index> {
        match &self.0 {
            // Slurm hands its numbers to the runtime as they are.
            Kind::Amd(_) => amd::visible::rocr_order(gpus),
            _ => gpus.indices(),
        }
    }

    /// Whether a program may begin to use a device with no change in its open files.
    pub fn opens_all_devices_at_once(&self) -> bool {
        matches!(self.0, Kind::Amd(_))
    }

    /// Whether [`Vendor::list`] needs the devices to have been read. If not, their UUIDs will do.
    pub fn needs_reading_to_list(&self) -> bool {
        !matches!(self.0, Kind::Nvidia { .. })
    }

    /// Whether an open file of this name, without its folder, is the device file `file`. With no
    /// `file`, any device's will do. `None` if this maker's files are not known.
    pub fn is_device_file(&self, name: &str, file: Option<&str>) -> Option<bool> {
        match &self.0 {
            Kind::Nvidia { .. } => Some(nvidia::processes::is_device_file(name, file)),
            Kind::Amd(_) => Some(amd::processes::is_device_file(name, file)),
            Kind::Other(_) => None,
        }
    }

    /// Fails, with the reason, unless there is proof beside the listing that the process is on one
    /// of the devices. A listed PID may be stale, or another namespace's, and name some bystander.
    pub fn confirm_use(&self, pid: Pid) -> Result<()> {
        match &self.0 {
            Kind::Nvidia { .. } => nvidia::processes::confirm_use(pid),
            Kind::Amd(_) => amd::processes::confirm_use(pid),
            // The site's command runs in our own namespace, and has just been asked again.
            Kind::Other(_) => Ok(()),
        }
    }

    /// Whether a program of this name keeps devices open only to watch or serve them.
    pub fn is_monitor(&self, name: &str) -> bool {
        let monitors = match &self.0 {
            Kind::Nvidia { .. } => &nvidia::processes::MONITORS[..],
            Kind::Amd(_) => &amd::processes::MONITORS[..],
            Kind::Other(_) => &[],
        };
        name.as_bytes() == super::PROCESS_NAME.to_bytes()
            || monitors.iter().any(|monitor| name.starts_with(monitor))
    }

    /// Whether a job's output, in lower case, says that a device ran out of memory. A program may
    /// use one maker's words on another's hardware, so all count.
    pub fn says_out_of_memory(output: &str) -> bool {
        const FRAMEWORKS: [&str; 4] = [
            "oom when allocating",
            "torch.outofmemoryerror",
            "_status_alloc_failed",
            "resource_exhausted",
        ];
        let mut signs = FRAMEWORKS
            .iter()
            .chain(&nvidia::processes::OUT_OF_MEMORY)
            .chain(&amd::processes::OUT_OF_MEMORY);
        signs.any(|sign| output.contains(sign))
    }

    pub(super) fn words(&self) -> Words {
        match &self.0 {
            Kind::Nvidia { .. } => nvidia::WORDS,
            Kind::Amd(_) => amd::WORDS,
            Kind::Other(_) => command::WORDS,
        }
    }
}
