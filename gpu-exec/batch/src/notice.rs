//! What `--notify-command` is told at the end of a batch.

use crate::run::runner::BatchEnd;
use anyhow::Result;
use gpu_core::model::{ClaimId, Label};
use gpu_exec::{JobFlags, OUR_FAILURE, notify};
use serde_json::json;

pub fn send(id: &ClaimId, label: &Label, args: &JobFlags, outcome: &Result<BatchEnd>) {
    let Some(command) = &args.notify_command else { return };
    let (known, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
    let status = known.map_or(OUR_FAILURE, |known| known.ending.status().unwrap_or(1));
    let totals = known.map(|known| &known.totals);
    let error = error.map(|error| format!("{error:#}"));
    let folder = args.log_dir.as_ref().and_then(|folder| std::path::absolute(folder).ok());
    let details = json!({
        "id": id,
        "tag": label.tag,
        "note": label.note,
        "command": label.command,
        "status": status,
        "outcome": known.map_or("failed", |known| known.ending.name()),
        "error": error,
        "succeeded": totals.map(|totals| totals.succeeded),
        "failed": totals.map(|totals| totals.failed),
        "cancelled": totals.map(|totals| totals.cancelled),
        "already_done": totals.map(|totals| totals.skipped),
        "not_run": totals.map(|totals| totals.not_run),
        "ran_s": totals.map(|totals| totals.time.as_secs()),
        "peak_mem_mib": totals.and_then(|totals| totals.peak),
        "log_dir": folder.map(|folder| folder.display().to_string()),
    });
    let title = label.tag.as_ref().map(ToString::to_string).unwrap_or_default();
    let account = totals.map(ToString::to_string).or(error).unwrap_or_default();
    let message = format!("batch {id} ({title}) has ended with status {status}: {account}");
    notify(command, "batch_ended", &message, details);
}
