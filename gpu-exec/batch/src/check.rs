//! What can be found out about a file's lines before any of them starts.

use crate::args::Args;
use crate::line::task::{Class, Order, Task};
use crate::read::intake::Intake;
use crate::settings::BatchSettings;
use anyhow::{Context, Result, bail};
use gpu_core::batch_log::Roster;
use gpu_core::jobs::OwnRecord;
use gpu_core::model::{Host, Inventory};
use gpu_core::policy::resolve;
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_exec::limits;
use std::collections::HashMap;
use std::time::Instant;

#[derive(Default)]
pub struct Checked {
    pub notes: Vec<&'static str>,
    /// This has every job of the file, if the batch has a log folder.
    pub roster: Roster,
    has_deviceless: bool,
    /// The first task of each class, and how many the class has.
    classes: HashMap<Class, (Task, usize)>,
}

/// The lines that ask for what this host cannot give.
#[derive(Default)]
pub struct Hopeless {
    pub reasons: Vec<String>,
    pub is_every_line: bool,
}

/// Fails at the first line that cannot be read.
pub fn lines(
    intake: &mut Intake,
    args: &Args,
    settings: &BatchSettings,
    record: &mut OwnRecord,
) -> Result<Checked> {
    let mut checked = Checked::default();
    checked.notes = intake.check(|task| {
        if settings.config.max_timeout.is_some() && !task.takes_no_gpu {
            limits::of(&task.flags()?, &settings.config)
                .with_context(|| format!("line {}", task.line))?;
        }
        let roster = args.job.log_dir.is_some().then_some(&mut checked.roster);
        settings.names.enrol(&task, roster, record);
        checked.has_deviceless |= task.needs_claim && task.takes_no_gpu;
        if !task.takes_no_gpu {
            checked.classes.entry(task.class).or_insert((task, 0)).1 += 1;
        }
        Ok(())
    })?;
    Ok(checked)
}

impl Checked {
    /// Holds each kind of request against the host. `gpus` need only list the devices.
    pub fn against_host(
        &mut self,
        site: &mut Site,
        gpus: &Inventory,
        args: &Args,
        settings: &BatchSettings,
    ) -> Result<Hopeless> {
        let mut classes: Vec<_> = std::mem::take(&mut self.classes).into_values().collect();
        classes.sort_by_key(|(task, _)| task.line);
        let surroundings = args.job.select.ask(site, Uid::effective())?.selection;
        let vendor = site.probe.vendor().clone();
        let refusal = |task: &Task, host: &Host| {
            let select = task.flags().ok()?.select;
            let ask = select.ask_without_environment(&settings.config, Uid::effective());
            let mut selection = ask.ok()?.selection;
            vendor.inherit(&mut selection);
            if select.claim_name.is_none() {
                selection.parent.clone_from(&surroundings.parent);
            }
            selection.terms.caps.extend(settings.cap);
            resolve(&selection, host).err()
        };
        let (all, listed) = (classes.len(), site.survey(Gpus::AsOf(gpus.clone(), Instant::now()))?);
        classes.retain(|(task, _)| refusal(task, &listed).is_some());
        if classes.is_empty() {
            return Ok(Hopeless::default());
        }
        // A request is refused only on a reading of every GPU, which most batches are spared.
        let host = site.survey(Gpus::Read(settings.deadline))?;
        let describe = |(task, count): &(Task, usize)| {
            let others = if *count > 1 { format!(" and {} like it", count - 1) } else { "".into() };
            Some(format!("{}{others} cannot run here: {:#}", task.title(), refusal(task, &host)?))
        };
        let reasons: Vec<_> = classes.iter().filter_map(describe).collect();
        if let Some(reason) = reasons.first()
            && classes[0].0.order != Order::Any
        {
            bail!("{reason}; later lines of a script may need it, so none was started");
        }
        Ok(Hopeless { is_every_line: reasons.len() == all && !self.has_deviceless, reasons })
    }
}
