//! `--after`: the jobs that must succeed before this one joins the queue.

use crate::flags::JobFlags;
use anyhow::{Context, Result};
use gpu_core::jobs::{self, Job, JobList, Waking};
use gpu_core::model::ClaimId;
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use std::os::fd::BorrowedFd;

pub struct After {
    list: JobList,
    pub ids: Vec<ClaimId>,
}

pub enum Readiness {
    Ready,
    /// It still waits for this.
    Waiting(String),
    /// It will never run, for this reason.
    Doomed(String),
}

impl After {
    /// A tag stands for the jobs that have it now.
    pub fn of(site: &Site, flags: &JobFlags) -> Result<Option<Self>> {
        let names = &flags.after;
        if names.is_empty() {
            return Ok(None);
        }
        let mut list = JobList::read(site, names, Waking::Cheaply)?;
        // A detached job may well be after the job that submits it.
        let ids = jobs::named(&list, names, !flags.detach).context("--after")?;
        list.keep_only(&ids);
        Ok(Some(Self { list, ids }))
    }

    /// Sleeps until one of them may have ended, `also` is readable, or `until`.
    pub fn sleep(&mut self, site: &Site, until: Deadline, also: Option<BorrowedFd>) {
        self.list.sleep(site, until, also);
    }

    fn advice_on(&self, failed: &Job) -> &'static str {
        let is_rerun =
            |job: &Job| job.about.tag == failed.about.tag && job.submitted > failed.last_seen;
        if failed.about.tag.is_some() && self.ids.iter().any(|id| is_rerun(self.list.job(id))) {
            return "; to come after only a later job with that tag, give its ID";
        }
        ""
    }

    pub fn readiness(&self) -> Readiness {
        let mut unfinished = Vec::new();
        for job in self.ids.iter().map(|id| self.list.job(id)) {
            match &job.end {
                Some(end) if end.is_success() => {}
                // Its own reason is left out, or each job of a chain would repeat all before it.
                Some(end) => {
                    let (job, status, advice) = (job.title(), end.status, self.advice_on(job));
                    return Readiness::Doomed(format!(
                        "it was cancelled, since it was to run after {job}, which has ended with status {status}{advice}"
                    ));
                }
                None => unfinished.push(job),
            }
        }
        match unfinished[..] {
            [] => Readiness::Ready,
            [job] => Readiness::Waiting(job.title()),
            [job, ..] => {
                Readiness::Waiting(format!("{} and {} more", job.title(), unfinished.len() - 1))
            }
        }
    }
}
