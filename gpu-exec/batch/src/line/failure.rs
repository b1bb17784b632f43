//! What the summary says of a line that has failed.

use std::path::PathBuf;

#[derive(Clone)]
pub struct Failure {
    /// This names the job, as in `lr3 (line 7)`.
    pub job: String,
    /// This is `None` for a line that could not be read or started.
    pub status: Option<u8>,
    /// Some process of the job still keeps its claim.
    pub lives_on: bool,
    pub log: Option<PathBuf>,
    pub last_lines: Vec<String>,
}

impl Failure {
    pub fn to_start(job: String, error: &anyhow::Error) -> Self {
        Self {
            job,
            status: None,
            lives_on: false,
            log: None,
            last_lines: vec![format!("{error:#}")],
        }
    }
}
