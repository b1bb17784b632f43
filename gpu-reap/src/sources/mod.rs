//! Where reservations come from, and how seldom a scheduler can be asked for them.

mod answers;
pub mod deleted;
pub mod exec;
mod jobs;
pub mod usage;

pub use answers::{Allotment, Grantee, SourceAnswers};

use anyhow::{Context, Error, Result, bail};
use gpu_core::config::Config;
use gpu_core::scheduler::Client;
use gpu_core::sys::process::{Identity, ProcessId};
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

/// The last answers, which serve until their age or a change of processes calls for new ones.
#[derive(Default)]
pub struct AnswerCache {
    answers: SourceAnswers,
    asked_about: BTreeSet<ProcessId>,
    due: Option<Deadline>,
    back_off: Duration,
}

impl AnswerCache {
    pub fn get(
        &mut self,
        sources: &[Source],
        config: &Config,
        on_gpus: &[Identity],
        afresh: bool,
    ) -> SourceAnswers {
        let processes: BTreeSet<ProcessId> = on_gpus.iter().map(|who| who.id).collect();
        // While a source is failing, only the back-off decides when it is asked again.
        let changed = processes != self.asked_about && self.answers.failure.is_none();
        if afresh || changed || self.due.is_none_or(Deadline::passed) {
            self.answers = ask(sources, config, on_gpus);
            self.asked_about = processes;
            self.back_off = match self.answers.failure {
                Some(_) => (self.back_off * 2).clamp(Duration::from_secs(2), LONGEST_BACK_OFF),
                None => Duration::ZERO,
            };
            let pause = if self.back_off.is_zero() { REFRESH } else { self.back_off };
            self.due = Some(Deadline::after(pause));
        }
        self.answers.clone()
    }
}

fn ask(sources: &[Source], config: &Config, on_gpus: &[Identity]) -> SourceAnswers {
    let client = Client::new(config, std::env::vars_os());
    let mut answers = SourceAnswers::default();
    for source in sources {
        let asked = match source {
            Source::Claims => Ok(()),
            Source::Slurm => jobs::of_slurm(&client, on_gpus, &mut answers),
            Source::Sge => jobs::of_sge(&client, &config.sge_resource, on_gpus, &mut answers),
            Source::Exec(line) => {
                exec::ask(line, config.scheduler_timeout, &mut answers).context(exec::NAME)
            }
        };
        if let Err(error) = asked {
            answers.failure.get_or_insert(format!("{error:#}"));
        }
    }
    answers
}
