//! Cancelling lines, or the whole batch, when gpu-claim asks.

use super::Runner;
use crate::batch::task::Task;
use gpu_core::claim;
use gpu_core::ledger::CancelledLines;
use gpu_core::model::{Claim, ClaimId};
use gpu_core::sys::{Signal, Uid};
use jiff::Timestamp;

impl Runner {
    pub(super) fn answer_requests(&mut self) {
        for request in self.record.iter().flat_map(|record| record.requests()).collect::<Vec<_>>() {
            let cancelled = self.cancel(&request.name);
            // Whoever asked may look at the batch next.
            self.publish();
            if let Some(record) = &self.record {
                record.answer(request, cancelled);
            }
        }
    }

    fn cancel(&mut self, name: &str) -> CancelledLines {
        let mut cancelled = CancelledLines::default();
        cancelled.whole = self.common.names.means_batch(name);
        // The line may lie in a part of the file that we have yet to come to.
        if self.launching {
            self.input.follower.iter_mut().for_each(|follower| follower.hurry());
            self.follow();
        }
        self.read_file(usize::MAX);
        let names = self.common.names.clone();
        let whole = cancelled.whole;
        let is_meant = |task: &Task| whole || names.means_line(name, task);
        self.call_off(|child, _| is_meant(&child.task));

        let (pending, others): (Vec<_>, Vec<_>) =
            self.backlog.pending.drain(..).partition(is_meant);
        self.backlog.pending = others.into();
        let inherited: Vec<_> = self.backlog.inherited.extract_if(.., |it| is_meant(it)).collect();
        let claims =
            self.site.ledger.snapshot_of_claims(Timestamp::now()).unwrap_or_default().claims;
        let mut running = inherited.len();
        for task in &inherited {
            if let Some(known) = self.backlog.journal.as_ref().and_then(|it| it.last(task)) {
                self.cancel_job(&known.claim, &claims);
            }
        }
        for position in 0..self.children.len() {
            let child = &self.children[position];
            if is_meant(&child.task) {
                if !self.cancel_job(&names.run_id(&child.task), &claims) {
                    // Its job is over, or its claim's file has been deleted.
                    child.signal(Signal::TERM);
                }
                self.children[position].is_cancelled = true;
                running += 1;
            }
        }

        if cancelled.whole && !std::mem::replace(&mut self.is_cancelled, true) {
            (self.launching, self.ending) = (false, true);
            self.tally.outlet.warn("the batch was cancelled");
        }
        for task in pending.iter().chain(&inherited) {
            self.count_cancelled(task, task.earlier_runs());
        }
        (cancelled.pending, cancelled.running) = (pending.len(), running);
        cancelled
    }

    /// Returns whether the job has been told.
    fn cancel_job(&self, id: &ClaimId, claims: &[Claim]) -> bool {
        let is_ours = |claim: &&Claim| claim.id == *id && claim.owner == Uid::effective();
        claims
            .iter()
            .find(is_ours)
            .is_some_and(|claim| claim::cancel_job(&self.site, claim).is_ok())
    }
}
