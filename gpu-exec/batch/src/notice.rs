//! What `--notify-command` is told at the end of a batch.

use crate::run::runner::BatchEnd;
use anyhow::Result;
use gpu_core::model::{ClaimId, Label};
use gpu_exec::{EndNotice, JobFlags};
use serde_json::json;

pub fn send(id: &ClaimId, label: &Label, args: &JobFlags, outcome: &Result<BatchEnd>) {
    let Some(command) = &args.notify_command else { return };
    let totals = outcome.as_ref().ok().map(|end| &end.totals);
    let folder = args.log_dir.as_ref().and_then(|folder| std::path::absolute(folder).ok());
    let details = json!({
        "succeeded": totals.map(|totals| totals.succeeded),
        "failed": totals.map(|totals| totals.failed),
        "cancelled": totals.map(|totals| totals.cancelled),
        "already_done": totals.map(|totals| totals.skipped),
        "not_run": totals.map(|totals| totals.not_run),
        "ran_s": totals.map(|totals| totals.time.as_secs()),
        "peak_mem_mib": totals.and_then(|totals| totals.peak),
        "log_dir": folder.map(|folder| folder.display().to_string()),
    });
    let summary = match outcome {
        Ok(end) => end.totals.to_string(),
        Err(error) => format!("{error:#}"),
    };
    let ending = outcome.as_ref().map(|end| end.ending);
    EndNotice { what: "batch", id, label, ending, summary: Some(summary) }
        .send(command, 1, details);
}
