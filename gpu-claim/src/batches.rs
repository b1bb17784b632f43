//! Which batch a name stands for, and asking it to cancel.
//!
//! A pending line has no file in the state folder, so its runner has to be asked. Runners are asked
//! before any job is told to end, or they would start the next line in its place.

use crate::mode::Target;
use anyhow::{Result, bail};
use gpu_core::cli;
use gpu_core::ledger::Batch;
use gpu_core::ledger::batches::{ask_to_cancel, live};
use gpu_core::model::{Claim, ClaimId, Named, Tag};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, process};
use std::collections::BTreeMap;
use std::time::Duration;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub fn named(batch: &Batch) -> Named {
    Named { owner: batch.owner, id: batch.id.clone(), tag: batch.label.tag.clone() }
}

/// For a name such as `c1a2-7`, this is line 7 of the batch, which it may or may not have.
pub fn named_line(batch: &Batch, name: &Tag) -> Option<Named> {
    let (_, parts) = name.as_str().split_once('-')?;
    let id: ClaimId = format!("{}-{parts}", batch.id).parse().ok()?;
    id.is_named_by(name.as_str()).then_some(Named { owner: batch.owner, id, tag: None })
}

/// Splits `sweep.txt:7` into the file and the line.
fn split_line(name: &str) -> Option<(&str, usize)> {
    let (file, line) = name.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

/// The name of the batch's file, if the claim is a line with the tag that was made from that.
fn file_of_line(claim: &Claim) -> Option<&str> {
    let (file, line) = split_line(claim.label.tag.as_ref()?.as_str())?;
    // Anybody may give a job a tag such as `run:3`, but only a line has that number in its ID too.
    claim.id.is_named_by(claim.id.root().part(line).as_str()).then_some(file)
}

/// Returns the claim's batch, if that ran `file` and has lost its runner. Only the lines'
/// tags then say what the batch was called.
pub fn killed_batch(claim: &Claim, file: &Tag, live: &[Batch]) -> Option<Named> {
    let batch = claim.id.root();
    let has_runner = live.iter().any(|it| it.owner == claim.owner && it.id == batch);
    let is_killed = file_of_line(claim) == Some(file.as_str()) && !has_runner;
    is_killed.then_some(Named { owner: claim.owner, id: batch, tag: None })
}

/// Whether the name is that of the batch's file, or of a line in it.
fn is_named_by_file(batch: &Batch, name: &str) -> bool {
    (batch.runs(name) && !batch.has_own_tag)
        || split_line(name).is_some_and(|(file, _)| batch.runs(file))
}

/// Whether the name certainly stands for the batch or a line of it. Only the runner knows its lines'
/// own tags.
fn is_meant(batch: &Batch, name: &str) -> bool {
    name.starts_with(batch.id.as_str())
        || batch.label.tag.as_ref().is_some_and(|tag| tag.as_str() == name)
        || is_named_by_file(batch, name)
}

/// Whoever gives several jobs one tag means them all. But two projects' files have the same name by
/// chance, so a name that comes from a file may stand for only one batch.
pub fn refuse_ambiguous(
    target: &Target,
    owner: Uid,
    live: &[Batch],
    claims: &[Claim],
) -> Result<()> {
    let (Target::Name(name) | Target::Tag(name)) = target else { return Ok(()) };
    // Each batch that could be meant, with its runner or else the wrapper of one of its lines.
    let mut meant = BTreeMap::new();
    for claim in claims.iter().filter(|claim| claim.owner == owner) {
        let is_the_line = file_of_line(claim).is_some() && claim.label.tag.as_ref() == Some(name);
        if is_the_line || killed_batch(claim, name, live).is_some() {
            meant.insert(claim.id.root(), claim.process);
        }
    }
    for batch in live.iter().filter(|batch| batch.owner == owner) {
        if is_named_by_file(batch, name.as_str()) {
            meant.insert(batch.id.clone(), batch.process);
        }
    }
    if meant.len() < 2 {
        return Ok(());
    }
    let mut choices = Vec::new();
    for (batch, process) in meant {
        let id = split_line(name.as_str()).map_or(batch.clone(), |(_, line)| batch.part(line));
        choices.push(match process.and_then(|it| process::working_folder(it.pid)) {
            Some(folder) => format!("{id} (in {})", folder.display()),
            None => id.to_string(),
        });
    }
    bail!(
        "`{name}` is ambiguous, since {} batches run such a file; give {}",
        choices.len(),
        choices.join(" or ")
    )
}

#[derive(Default)]
pub struct Answers {
    /// Some runner has cancelled something.
    pub has_cancelled: bool,
    /// The batches that have been cancelled whole.
    pub whole: Vec<Named>,
}

/// Asks each batch to cancel what has the name that is given with it: a tag, or a whole ID.
pub fn ask(site: &Site, requests: Vec<(&Batch, String)>) -> Result<Answers> {
    // All are asked before any is waited for, so that the wait is one however many there are.
    let asked: Vec<_> =
        requests.iter().map(|(batch, name)| ask_to_cancel(&site.ledger, batch, name)).collect();
    let (deadline, mut answers) = (Deadline::after(ANSWER_WITHIN), Answers::default());
    for ((batch, name), awaited) in requests.into_iter().zip(asked) {
        let is_suspended = batch.process.is_some_and(|runner| process::is_stopped(runner.pid));
        let patience = if is_suspended { Deadline::after(Duration::ZERO) } else { deadline };
        let is_unreachable = awaited.is_err();
        let trouble = match awaited.map(|awaited| awaited.wait(patience)) {
            Ok(Some(cancelled)) => {
                answers.has_cancelled |=
                    cancelled.whole || cancelled.running + cancelled.pending > 0;
                answers.whole.extend(cancelled.whole.then(|| named(batch)));
                continue;
            }
            Ok(None) if is_suspended => {
                format!("is suspended; it will cancel any lines named `{name}` when it goes on")
            }
            Ok(None) => format!("has not answered; it may yet cancel lines named `{name}`"),
            Err(error) => format!("cannot be asked about `{name}`: {error:#}"),
        };
        // A batch that has just ended owes no answer.
        if live(&site.ledger).is_ok_and(|live| live.iter().any(|it| it.id == batch.id)) {
            // Its running lines alone would end, and it would start the next in their place.
            if is_unreachable && is_meant(batch, &name) {
                bail!("batch {} {trouble}; end it with Ctrl-C or kill(1)", batch.id);
            }
            cli::warn(format_args!("batch {} {trouble}", batch.id));
        }
    }
    Ok(answers)
}
