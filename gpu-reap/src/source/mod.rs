//! Where reservations come from, and how seldom a scheduler can be asked for them.

pub mod exec;
mod jobs;

use crate::usage::Use;
use anyhow::{Error, Result, bail};
use gpu_core::config::Config;
use gpu_core::scheduler::Client;
use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

/// How long an answer serves while the GPU processes stay the same.
const REFRESH: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Claims,
    Slurm,
    Sge,
    Exec(String),
}

impl FromStr for Source {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (kind, command) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (kind.to_lowercase().as_str(), command.trim()) {
            ("claims", "") => Self::Claims,
            ("slurm", "") => Self::Slurm,
            ("sge", "") => Self::Sge,
            ("exec", command) if !command.is_empty() => Self::Exec(command.into()),
            _ => bail!("not a source; give claims, slurm, sge or exec:CMD"),
        })
    }
}

/// A grant of some number of devices, which does not say which ones.
#[derive(Clone, Debug)]
pub struct Allotment {
    /// What to call it in a report, such as `Slurm job 12`.
    pub name: String,
    pub to: Grantee,
    pub devices: usize,
}

#[derive(Clone, Debug)]
pub enum Grantee {
    Job(BTreeSet<ProcessId>),
    User(Uid),
}

/// What the sources other than claims have said.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub allotments: Vec<Allotment>,
    /// The processes of jobs whose grant is not known, each with words that name the job.
    pub doubtful: Vec<(ProcessId, String)>,
    /// Why a source gave no answer. Any process might then be reserved.
    pub failure: Option<String>,
}

pub struct Sources {
    sources: Vec<Source>,
    client: Client,
    config: Config,
    answers: Answers,
    asked_about: BTreeSet<ProcessId>,
    due: Deadline,
    back_off: Duration,
}

impl Sources {
    pub fn new(sources: &[Source], config: &Config) -> Self {
        Self {
            sources: sources.to_vec(),
            client: Client::new(config, std::env::vars_os()),
            config: config.clone(),
            answers: Answers::default(),
            asked_about: BTreeSet::new(),
            due: Deadline::after(Duration::ZERO),
            back_off: Duration::ZERO,
        }
    }

    /// Returns the last answers, unless `afresh`, their age or a change of processes calls for new
    /// ones.
    pub fn answers(&mut self, uses: &[Use], afresh: bool) -> &Answers {
        let processes: BTreeSet<ProcessId> = uses.iter().filter_map(Use::id).collect();
        // While a source is failing, only the back-off decides when it is asked again.
        let changed = processes != self.asked_about && self.answers.failure.is_none();
        if afresh || changed || self.due.passed() {
            self.answers = self.ask(uses);
            self.asked_about = processes;
            self.back_off = match self.answers.failure {
                Some(_) => (self.back_off * 2).clamp(Duration::from_secs(2), LONGEST_BACK_OFF),
                None => Duration::ZERO,
            };
            self.due =
                Deadline::after(if self.back_off.is_zero() { REFRESH } else { self.back_off });
        }
        &self.answers
    }

    fn ask(&self, uses: &[Use]) -> Answers {
        let mut answers = Answers::default();
        for source in &self.sources {
            let asked = match source {
                Source::Claims => Ok(()),
                Source::Slurm => jobs::of_slurm(&self.client, uses, &mut answers),
                Source::Sge => {
                    jobs::of_sge(&self.client, &self.config.sge_resource, uses, &mut answers)
                }
                Source::Exec(command) => exec::ask(command, self.config.scheduler_timeout)
                    .map(|rows| answers.allotments.extend(rows)),
            };
            if let Err(error) = asked {
                answers.failure.get_or_insert(format!("{error:#}"));
            }
        }
        answers
    }
}
