//! The part of `--cancel` that deals with batches.
//!
//! A pending line has no file in the state folder, so its runner has to be asked. Runners are asked
//! before any job is told to end, or they would start the next line in its place.

use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, process};
use gpu_core::{Batch, Claim, ClaimId, Named, Site, Tag, cli};
use std::time::Duration;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// A batch, or a line that it may have, as something that a name can stand for.
pub struct Candidate<'a> {
    pub batch: &'a Batch,
    id: ClaimId,
}

impl<'a> Candidate<'a> {
    pub fn whole(batch: &'a Batch) -> Self {
        Self { batch, id: batch.id.clone() }
    }

    /// For a name such as `c1a2-7`, this is line 7 of the batch.
    pub fn line(batch: &'a Batch, name: &Tag) -> Option<Self> {
        let (_, parts) = name.as_str().split_once('-')?;
        let id: ClaimId = format!("{}-{parts}", batch.id).parse().ok()?;
        id.is_named_by(name.as_str()).then_some(Self { batch, id })
    }
}

impl Named for Candidate<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn tag(&self) -> Option<&Tag> {
        self.batch.label.tag.as_ref().filter(|_| self.id == self.batch.id)
    }

    fn owner(&self) -> Uid {
        self.batch.owner
    }
}

/// Returns the ID of the claim's batch, if that ran `file` and has lost its runner. Only the lines'
/// tags then say what the batch was called.
pub fn killed_batch(claim: &Claim, file: &Tag, live: &[Batch]) -> Option<ClaimId> {
    let (its_file, line) = claim.label.tag.as_ref()?.as_str().rsplit_once(':')?;
    let batch = claim.id.root();
    // Anybody may give a job a tag such as `run:3`, but only a line has that number in its ID too.
    let is_line = claim.id.is_named_by(batch.part(line.parse().ok()?).as_str());
    let has_runner = live.iter().any(|it| it.owner == claim.owner && it.id == batch);
    (its_file == file.as_str() && is_line && !has_runner).then_some(batch)
}

#[derive(Default)]
pub struct Answers {
    /// Some runner has cancelled something.
    pub has_cancelled: bool,
    /// The batches that have been cancelled whole.
    pub whole: Vec<(Uid, ClaimId)>,
}

/// Asks each batch to cancel what has the name that is given with it: a tag, or a whole ID.
pub fn ask<'a>(site: &Site, requests: impl Iterator<Item = (&'a Batch, String)>) -> Answers {
    let ask = |(batch, name): (&'a Batch, String)| {
        let awaited = site.ledger.ask_batch_to_cancel(batch, &name);
        (batch, name, awaited)
    };
    // All are asked before any is waited for, so that the wait is one however many there are.
    let asked: Vec<_> = requests.map(ask).collect();
    let (deadline, mut answers) = (Deadline::after(ANSWER_WITHIN), Answers::default());
    for (batch, name, awaited) in asked {
        let is_suspended = batch.process.is_some_and(|runner| process::is_stopped(runner.pid));
        let patience = if is_suspended { Deadline::after(Duration::ZERO) } else { deadline };
        let trouble = match awaited.map(|awaited| awaited.wait(patience)) {
            Ok(Some(cancelled)) => {
                answers.has_cancelled |=
                    cancelled.whole || cancelled.running + cancelled.pending > 0;
                answers.whole.extend(cancelled.whole.then(|| (batch.owner, batch.id.clone())));
                continue;
            }
            Ok(None) if is_suspended => {
                format!("is suspended; it will cancel any lines named `{name}` when it goes on")
            }
            Ok(None) => format!("has not answered; it may yet cancel lines named `{name}`"),
            Err(error) => format!("cannot be asked about `{name}`: {error:#}"),
        };
        // A batch that has just ended owes no answer.
        if site.ledger.batches().is_ok_and(|live| live.iter().any(|it| it.id == batch.id)) {
            cli::warn(format_args!("batch {} {trouble}", batch.id));
        }
    }
    answers
}
