//! The caller's records, kept up to date.

use super::folder;
use super::format::{Entry, JobEvent};
use super::record::{Job, RecordFile};
use super::renewal::{self, LimitChange, Renewal, Renewals};
use crate::ledger::cancel_flag;
use crate::model::{ClaimId, ClockSetting, Tag, Uid};
use crate::site::Site;
use crate::sys::file;
use crate::sys::process::Handle;
use crate::sys::wait::{Deadline, readable};
use crate::sys::watch::{FolderChange, FolderWatch};
use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::Duration;

/// A killed wrapper's lock goes just after we hear that its file has closed.
const AFTER_A_CLOSE: Duration = Duration::from_millis(10);
/// How often to look at what no event tells of.
const POLL: Duration = Duration::from_millis(500);
/// How often every record is read in any case.
const BACKSTOP: Duration = Duration::from_secs(60);

/// How to learn that a record has changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Waking {
    AtOnce,
    /// By the end of one wrapper, and by a timer. A user has only 128 inotify instances, and may have
    /// a thousand jobs that wait for others.
    Cheaply,
}

pub struct JobList {
    records: BTreeMap<ClaimId, RecordFile>,
    watch: Option<FolderWatch>,
    /// The records to read again at `look_again`.
    closing: BTreeSet<ClaimId>,
    look_again: Deadline,
    full_read: Deadline,
}

impl JobList {
    /// Reads every record that one of `names` could mean, or with none, all of them.
    pub fn read(site: &Site, names: &[Tag], waking: Waking) -> Result<Self> {
        let folders = folder::existing(&site.config)?;
        // The watch comes first, so that no change goes unseen.
        let watch = if waking == Waking::AtOnce { FolderWatch::new(&folders) } else { None };
        let clock = ClockSetting::now();
        let mut records = BTreeMap::new();
        for folder in folders.into_iter().map(Rc::new) {
            for id in folder.names()?.iter().filter_map(|name| name.parse::<ClaimId>().ok()) {
                records.insert(id.clone(), RecordFile::new(Rc::clone(&folder), id, clock));
            }
        }
        // A whole ID means that job whatever the tags are, so no other need be read.
        let root = |name: &Tag| Some(name.as_str().parse::<ClaimId>().ok()?.root());
        let roots: Option<BTreeSet<_>> = names.iter().map(root).collect();
        if let Some(roots) =
            roots.filter(|it| !it.is_empty() && it.iter().all(|id| records.contains_key(id)))
        {
            records.retain(|id, _| roots.contains(id));
        }
        let (closing, never) = (BTreeSet::new(), Deadline::Never);
        let mut list = Self { records, watch, closing, look_again: never, full_read: never };
        list.refresh(site, None);
        list.records.retain(|_, record| record.head().is_some());
        Ok(list)
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.records.values().flat_map(|record| record.jobs.values())
    }

    /// The ID must have come from this list.
    pub fn job(&self, id: &ClaimId) -> &Job {
        &self.records[&id.root()].jobs[id]
    }

    /// Whether the job has gone to another host since the list was read.
    pub fn is_elsewhere(&self, id: &ClaimId) -> bool {
        self.records[&id.root()].is_elsewhere
    }

    pub fn find(&self, id: &ClaimId) -> Option<&Job> {
        self.records.get(&id.root())?.jobs.get(id)
    }

    /// The job, and if it is a batch, its lines.
    pub fn with_lines<'a>(&'a self, id: &'a ClaimId) -> impl Iterator<Item = &'a Job> {
        let jobs = self.records[&id.root()].jobs.range(id..).map(|(_, job)| job);
        jobs.take_while(move |job| job.id.is_named_by(id.as_str()))
    }

    /// Forgets the records that none of these jobs is in.
    pub fn keep_only(&mut self, ids: &[ClaimId]) {
        let roots: BTreeSet<ClaimId> = ids.iter().map(ClaimId::root).collect();
        self.records.retain(|id, _| roots.contains(id));
    }

    /// Reads what is new in these records, or in all.
    pub fn refresh(&mut self, site: &Site, only: Option<&BTreeSet<ClaimId>>) {
        let mut claims = None;
        for record in self.records.values_mut() {
            let is_wanted = only.is_none_or(|ids| ids.contains(&record.id));
            if !is_wanted || (record.is_abandoned && !record.has_unfinished()) {
                continue;
            }
            if record.catch_up().is_ok() && record.is_abandoned && record.has_unfinished() {
                // If the claims cannot be read, the job may still be running.
                if let Some(claims) = claims.get_or_insert_with(|| own_claims(site)) {
                    record.conclude(claims);
                }
            }
        }
        let has_orphans = self.records.values().any(|it| it.is_abandoned && it.has_unfinished());
        if has_orphans || self.watch.is_none() {
            // A look takes longer the more records there are.
            let pause = POLL * (1 + self.records.len() as u32 / 200);
            self.full_read = if only.is_none() { Deadline::Never } else { self.full_read };
            self.full_read = self.full_read.min(Deadline::after(pause));
        } else if only.is_none() {
            self.full_read = Deadline::after(BACKSTOP);
        }
    }

    /// Sleeps until a record may have changed, `also` is readable, or `until`, and reads what is new.
    pub fn sleep(&mut self, site: &Site, until: Deadline, also: Option<BorrowedFd>) {
        let heads =
            self.records.values().filter(|it| !it.is_abandoned).filter_map(RecordFile::head);
        let mut wrappers = heads.filter(|_| self.watch.is_none()).filter_map(|it| it.about.process);
        let wrapper = wrappers.find_map(Handle::open);
        let mut fds: Vec<_> = self.watch.iter().filter_map(FolderWatch::fd).collect();
        fds.extend(wrapper.as_ref().and_then(Handle::fd).into_iter().chain(also));
        readable(&fds, until.min(self.look_again).min(self.full_read));

        let mut changed = BTreeSet::new();
        if self.look_again.passed() {
            changed.append(&mut self.closing);
            self.look_again = Deadline::Never;
        }
        let mut reads_all = self.full_read.passed() || self.watch.is_none();
        for change in self.watch.iter().flat_map(FolderWatch::changes) {
            match change {
                FolderChange::Unknown => reads_all = true,
                FolderChange::Closed(name) => {
                    self.closing.extend(name.parse::<ClaimId>());
                    self.look_again = self.look_again.min(Deadline::after(AFTER_A_CLOSE));
                }
                FolderChange::Added(name)
                | FolderChange::Removed(name)
                | FolderChange::Content(name) => {
                    changed.extend(name.parse::<ClaimId>());
                }
            }
        }
        self.refresh(site, (!reads_all).then_some(&changed));
    }

    fn append(&self, id: &ClaimId, name: &str, line: &impl Serialize) -> Result<()> {
        let folder = &self.records[&id.root()].folder;
        let line = serde_json::to_vec(line)?;
        let written = folder.open_private(name).and_then(|file| file::append_line(&file, &line));
        written.map_err(|error| folder.trouble(&error))
    }

    /// Notes that the caller has been told of the job's end, which frees its tag.
    pub fn note_reported(&self, id: &ClaimId) {
        if self.job(id).reported.is_none() {
            let _ = self.append(id, id.root().as_str(), &Entry::now(id, JobEvent::Reported));
        }
    }

    pub fn renewals(&self, id: &ClaimId) -> Renewals {
        Renewals::of(&self.records[&id.root()].folder, &id.root())
    }

    pub fn renew(&self, id: &ClaimId, change: LimitChange) -> Result<()> {
        self.append(id, &renewal::name_of(&id.root()), &Renewal { id: id.clone(), change })
    }

    /// Marks a single job as cancelled, for when it has neither a ticket nor a claim.
    pub fn cancel(&self, id: &ClaimId) -> Result<()> {
        let folder = &self.records[id].folder;
        let file = folder.file(id.as_str())?.context("the job's record has gone")?;
        cancel_flag::set(&file).map_err(|error| folder.trouble(&error))
    }
}

fn own_claims(site: &Site) -> Option<Vec<ClaimId>> {
    let claims = site.ledger.snapshot_of_claims(Timestamp::now()).ok()?.claims.into_iter();
    Some(claims.filter(|claim| claim.owner == Uid::effective()).map(|claim| claim.id).collect())
}
