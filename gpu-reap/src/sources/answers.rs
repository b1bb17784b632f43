//! What the sources other than claims say.

use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use std::collections::BTreeSet;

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

#[derive(Clone, Debug, Default)]
pub struct SourceAnswers {
    pub allotments: Vec<Allotment>,
    /// The processes of jobs whose grant is not known, each with words that name the job.
    pub doubtful: Vec<(ProcessId, String)>,
    /// Why a source gave no answer. Any process might then be reserved.
    pub failure: Option<String>,
}
