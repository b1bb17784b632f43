//! The batches that are running, and asking one to cancel lines.
//!
//! A runner keeps a record, `batch.ID`, which is live while it is locked and belongs to the file's
//! owner. It names a pipe, `batch.pipe.TOKEN`, to which only that owner and root can write. The
//! token is random and the pipe is made first, so that nobody can take either name beforehand.
//!
//! Only the runner knows its pending lines, so it is the runner that looks a name up:
//!
//! 1. The asker makes another such pipe for the answer, and gives it to the batch's owner.
//! 2. It writes the name and that pipe's token to the runner's pipe.
//! 3. The runner cancels what has that name, and answers with what that was.
//!
//! No process is signalled on a record's word, no call blocks, and the asker waits only until its
//! deadline. So a forged record can cost root that much time, and nothing else.

use super::Ledger;
use super::file::{OwnPipe, inspect, is_unlocked, may_remove};
use super::format::{BATCH, BATCH_PIPE, Batch, CancelRequest, CancelledLines};
use crate::model::{ClaimId, Fingerprint, Label, Pid, ProcessId, VERSION};
use crate::sys::folder::Folder;
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Uid, fifo};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

fn name_of(id: &ClaimId) -> String {
    format!("{BATCH}{id}")
}

fn name_of_pipe(token: Fingerprint) -> String {
    format!("{BATCH_PIPE}{token}")
}

fn new_token() -> Fingerprint {
    Fingerprint::of(&fastrand::u64(..).to_ne_bytes())
}

fn read(folder: &Folder, name: &str) -> Option<Batch> {
    let found = inspect(&folder.file(name).ok()??).ok().filter(|found| found.locked)?;
    let batch: Batch = serde_json::from_slice(&found.content).ok()?;
    let is_genuine = batch.version == VERSION && name == name_of(&batch.id);
    is_genuine.then(|| Batch { owner: Uid(found.metadata.uid()), ..batch })
}

/// Whether this is a record that nobody has locked, or a pipe that nobody reads.
pub(super) fn is_left_over(folder: &Folder, name: &str) -> bool {
    if name.starts_with(BATCH_PIPE) {
        let is_unread = |(owner, _)| fifo::open_to_write(folder, name, owner).is_none();
        return folder.stat(name).is_some_and(is_unread);
    }
    is_unlocked(folder, name)
}

fn records_in(folder: &Folder) -> Result<Vec<String>> {
    let mut names = folder.names_starting(BATCH)?;
    names.retain(|name| !name.starts_with(BATCH_PIPE));
    Ok(names)
}

/// Removes the files of killed runners. The general sweep does so too, but only after a minute.
fn sweep(home: &Folder) -> Result<()> {
    let is_ours_to_sweep = |name: &String| {
        home.stat(name).is_some_and(|(owner, _)| may_remove(owner)) && is_left_over(home, name)
    };
    for name in records_in(home)?.into_iter().filter(is_ours_to_sweep) {
        let content = home.file(&name)?.and_then(|record| inspect(&record).ok());
        let batch = content.and_then(|it| serde_json::from_slice::<Batch>(&it.content).ok());
        if let Some(pipe) = batch.map(|batch| name_of_pipe(batch.pipe)).filter(is_ours_to_sweep) {
            home.remove(&pipe);
        }
        home.remove(&name);
    }
    Ok(())
}

/// Returns the live batches, the oldest first.
pub fn live(ledger: &Ledger) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    for folder in ledger.location.existing()? {
        batches.extend(records_in(&folder)?.iter().filter_map(|name| read(&folder, name)));
    }
    batches.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
    Ok(batches)
}

/// Makes this process known as the runner of a batch.
pub fn announce(
    ledger: &Ledger,
    id: ClaimId,
    label: Label,
    log_dir: Option<PathBuf>,
    path: &Path,
    has_own_tag: bool,
) -> Result<OwnBatch> {
    let (home, owner) = (ledger.location.home()?, Uid::effective());
    sweep(&home)?;
    let batch = Batch {
        version: VERSION,
        id,
        owner,
        label,
        has_own_tag,
        path: Some(Fingerprint::of(path.to_string_lossy().as_bytes())),
        // JSON holds only Unicode.
        log_dir: log_dir.filter(|folder| folder.to_str().is_some()),
        process: ProcessId::of(Pid::this()),
        started: Timestamp::now(),
        pipe: new_token(),
        pending: 0,
    };
    let (content, pipe_name) = (serde_json::to_vec(&batch)?, name_of_pipe(batch.pipe));
    let pipe = fifo::make(&home, &pipe_name, owner, 0o600);
    let published = home.publish(&name_of(&batch.id), &content, owner, 0o644);
    let record = published.inspect_err(|_| _ = home.remove(&pipe_name))?;
    Ok(OwnBatch { batch, home, record, pipe })
}

/// Asks a batch to cancel whatever `name` names in it.
pub fn ask_to_cancel(ledger: &Ledger, batch: &Batch, name: &str) -> Result<AwaitedAnswer> {
    let found = ledger.location.existing()?.into_iter().find_map(|folder| {
        let pipe = fifo::open_to_write(&folder, &name_of_pipe(batch.pipe), batch.owner)?;
        Some((folder, pipe))
    });
    let (folder, mut runner) = found.context("its pipe in the state folder has gone")?;
    let token = new_token();
    let trouble = format!("cannot make a pipe in {}", folder.path.display());
    let pipe = OwnPipe::make(folder, name_of_pipe(token), batch.owner, 0o600).context(trouble)?;
    let mut request = serde_json::to_vec(&CancelRequest { name: name.into(), token })?;
    request.push(b'\n');
    runner.write_all(&request).context("it does not read its pipe")?;
    Ok(AwaitedAnswer(pipe))
}

pub struct AwaitedAnswer(OwnPipe);

impl AwaitedAnswer {
    /// Returns `None` if no answer comes in time. The runner still acts on the request later.
    pub fn wait(self, deadline: Deadline) -> Option<CancelledLines> {
        is_readable(self.0.fd(), deadline);
        serde_json::from_slice(&self.0.take_unread()).ok()
    }
}

/// The runner's own record. Dropping it removes the files.
pub struct OwnBatch {
    batch: Batch,
    home: Folder,
    record: File,
    /// This is `None` on a file system that has no named pipes.
    pipe: Option<File>,
}

impl OwnBatch {
    pub fn set_pending(&mut self, pending: usize) {
        if std::mem::replace(&mut self.batch.pending, pending) != pending
            && let Ok(content) = serde_json::to_vec(&self.batch)
        {
            // The count is only for show, and the next change tries again.
            let _ = self.record.write_all_at(&content, 0);
        }
    }

    /// This becomes readable when a request has come.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    pub fn requests(&self) -> Vec<CancelRequest> {
        let bytes = self.pipe.as_ref().map(fifo::take_unread).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    pub fn answer(&self, request: CancelRequest, cancelled: CancelledLines) {
        let name = name_of_pipe(request.token);
        if let Some(mut asker) = fifo::open_to_write(&self.home, &name, self.batch.owner)
            && let Ok(answer) = serde_json::to_vec(&cancelled)
        {
            let _ = asker.write_all(&answer);
        }
    }
}

impl Drop for OwnBatch {
    fn drop(&mut self) {
        self.home.remove(&name_of(&self.batch.id));
        self.home.remove(&name_of_pipe(self.batch.pipe));
    }
}
