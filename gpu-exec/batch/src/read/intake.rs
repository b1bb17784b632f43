//! Taking in lines. A file's are checked whole beforehand; those of a pipe, and those that are added
//! to a followed file, are checked as they come.

use super::follow::{Change, FollowedFile, read_whole};
use super::lines::{END, Line, Splitter};
use super::parser::Parser;
use crate::args::Args;
use crate::line::failure::Failure;
use crate::line::task::Task;
use crate::run::tally::Tally;
use anyhow::{Result, anyhow, ensure};
use gpu_core::model::Fingerprint;
use gpu_core::sys::wait::{Deadline, is_readable};
use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

const CHUNK: usize = 4096;
/// A line that takes the place of an earlier one has this added to the number in its ID.
const NEXT_EDITION: usize = 1_000_000;

/// Where more bytes may come from.
enum Supply {
    Pipe(File),
    Followed(FollowedFile),
    /// One of those has ended, and what it gave has yet to be judged as a whole.
    Ended,
    Closed,
    /// A bad line has closed it, since those below may count on that line.
    Refused,
}

pub struct Intake {
    supply: Supply,
    /// This stays one block of bytes: every job forks the runner, and a heap full of parsed lines
    /// would slow each launch.
    unread: VecDeque<u8>,
    /// A followed file as it is after an edit, to be read from the top once `unread` has been.
    rewritten: Option<Vec<u8>>,
    splitter: Splitter,
    parser: Parser,
    /// The keys and numbers of a followed file's jobs, since it may be read more than once.
    seen: Option<(HashSet<Fingerprint>, HashSet<usize>)>,
    /// This many of the unread jobs have been checked, and are on the roster.
    pub checked: usize,
    /// It is a file that not everybody may read.
    pub is_private: bool,
    /// What the file held, if the batch is to wait for jobs that could change it.
    submitted: Option<Vec<u8>>,
}

impl Intake {
    pub fn open(path: &Path, args: &Args, parser: Parser) -> Result<Self> {
        let is_file =
            path.as_os_str() != "-" && path.metadata().ok().is_none_or(|found| found.is_file());
        ensure!(
            is_file || !args.follow,
            "--follow needs a file; a pipe is read for as long as it is open anyway"
        );
        let mut intake = Self {
            supply: Supply::Closed,
            unread: VecDeque::new(),
            rewritten: None,
            splitter: Splitter::default(),
            parser,
            seen: args.follow.then(Default::default),
            checked: 0,
            is_private: false,
            submitted: None,
        };
        intake.connect(path, args).map_err(|error| {
            let path = path.display();
            anyhow!("cannot read {path}: {error:#}; give a file of commands, or pipe them to `--batch -`")
        })?;
        Ok(intake)
    }

    fn connect(&mut self, path: &Path, args: &Args) -> Result<()> {
        let file = if path.as_os_str() == "-" {
            std::io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            File::open(path)?
        };
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "it is a folder");
        self.is_private = metadata.is_file() && metadata.mode() & 0o004 == 0;
        // A detached batch reads a pipe to its end first, since the writer goes with the login.
        if !metadata.is_file() && !args.job.detach {
            self.supply = Supply::Pipe(file);
            return Ok(());
        }
        let mut bytes = read_whole(&file)?;
        if metadata.is_file() && path.as_os_str() != "-" && !args.job.after.is_empty() {
            self.submitted = Some(bytes.clone());
        }
        if args.follow {
            self.supply = Supply::Followed(FollowedFile::new(path, file, &metadata, &mut bytes));
        } else {
            bytes.extend(END);
        }
        self.unread = bytes.into();
        Ok(())
    }

    /// Whether the file now has other lines than those that were checked. One that has gone has not,
    /// and a followed one may have grown.
    pub fn has_changed(&self, path: &Path) -> bool {
        let Some(submitted) = self.submitted.as_ref().filter(|_| path.is_file()) else {
            return false;
        };
        let bytes = File::open(path).ok().and_then(|file| read_whole(&file).ok());
        let may_grow = self.seen.is_some();
        !bytes
            .is_some_and(|bytes| bytes == *submitted || (may_grow && bytes.starts_with(submitted)))
    }

    /// Shows `visit` each job of a file, and fails at a bad line. Returns what the user should know.
    pub fn check(
        &mut self,
        mut visit: impl FnMut(Task) -> Result<()>,
    ) -> Result<Vec<&'static str>> {
        let mut parser = self.parser.fresh();
        let mut splitter = Splitter::default();
        for chunk in self.unread.make_contiguous().chunks(CHUNK) {
            for line in splitter.feed(chunk) {
                if let Some(task) = parser.parse(line)? {
                    visit(task)?;
                    self.checked += 1;
                }
            }
        }
        if self.is_open_ended() { Ok(Vec::new()) } else { parser.finish() }
    }

    /// Whether lines may come that we know nothing of yet.
    pub fn is_open_ended(&self) -> bool {
        !matches!(self.supply, Supply::Closed | Supply::Refused)
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.supply, Supply::Refused)
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        if let Supply::Pipe(pipe) = &self.supply { Some(pipe.as_fd()) } else { None }
    }

    /// Has the next call of `receive` look at a followed file, however recent the last look was.
    pub fn hurry(&mut self) {
        if let Supply::Followed(follower) = &mut self.supply {
            follower.hurry();
        }
    }

    /// Takes in the bytes that have come, without waiting for any.
    pub fn receive(&mut self, tally: &mut Tally) {
        match &mut self.supply {
            Supply::Pipe(pipe)
                if self.unread.is_empty()
                    && is_readable(pipe.as_fd(), Deadline::after(Duration::ZERO)) =>
            {
                let mut chunk = [0; CHUNK];
                match pipe.read(&mut chunk) {
                    Ok(0) => self.end(&[]),
                    Ok(length) => self.append(&chunk[..length]),
                    Err(error) => {
                        let error = anyhow!("cannot read more of the batch: {error}");
                        tally
                            .failures
                            .push(Failure::to_start("the rest of the batch".into(), &error));
                        self.supply = Supply::Closed;
                    }
                }
            }
            Supply::Followed(follower) => {
                let Some(change) = follower.look() else { return };
                let file = follower.path.display().to_string();
                self.follow(change, &file, tally);
            }
            _ => {}
        }
    }

    fn follow(&mut self, change: Change, file: &str, tally: &mut Tally) {
        match change {
            Change::Appended(bytes) => self.append(&bytes),
            Change::Rewritten(bytes) => {
                tally.note(format_args!(
                    "{file} has been rewritten; its new lines will run, and none is withdrawn"
                ));
                self.rewritten = Some(bytes);
            }
            Change::Unfinished => {
                tally.note(format_args!("the last line of {file} waits for its newline"));
            }
            Change::Gone(why, unfinished) => {
                tally.note(format_args!("no longer following {file}: {why:#}"));
                self.end(&unfinished);
            }
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        match &mut self.rewritten {
            Some(rewritten) => rewritten.extend(bytes),
            None => self.unread.extend(bytes),
        }
    }

    fn end(&mut self, last_bytes: &[u8]) {
        self.append(&[last_bytes, END].concat());
        self.supply = Supply::Ended;
    }

    /// Returns the tasks among the next few lines, or `None` if all that has come has been read.
    pub fn next_tasks(&mut self, tally: &mut Tally) -> Option<Vec<Task>> {
        if self.unread.is_empty()
            && let Some(bytes) = self.rewritten.take()
        {
            self.unread = bytes.into();
            self.splitter = Splitter::default();
            self.parser = self.parser.fresh();
        }
        if self.unread.is_empty() {
            if matches!(self.supply, Supply::Ended) {
                self.supply = Supply::Closed;
                match self.parser.finish() {
                    Ok(notes) => notes.into_iter().for_each(|note| tally.note(note)),
                    Err(error) => {
                        self.refuse(&error, tally);
                        tally
                            .failures
                            .push(Failure::to_start("the end of the batch".into(), &error));
                    }
                }
            }
            return None;
        }
        let chunk: Vec<u8> = self.unread.drain(..self.unread.len().min(CHUNK)).collect();
        let mut tasks = Vec::new();
        for line in self.splitter.feed(&chunk) {
            if !self.is_refused() {
                tasks.extend(self.task_of(line, tally));
            }
        }
        Some(tasks)
    }

    fn task_of(&mut self, line: Line, tally: &mut Tally) -> Option<Task> {
        let place = line.number;
        let text = line.text.as_ref().cloned().unwrap_or_default();
        match self.parser.parse(line) {
            Ok(task) => {
                let mut task = task?;
                task.number = self.number_if_new(task.key, place)?;
                match self.checked.checked_sub(1) {
                    Some(left) => self.checked = left,
                    None => tally.enrol(&task),
                }
                Some(task)
            }
            Err(error) => {
                let number = self.number_if_new(Fingerprint::of(&text), place).unwrap_or(place);
                self.refuse(&error, tally);
                tally.refuse(place, number, &text, &error);
                None
            }
        }
    }

    fn refuse(&mut self, error: &anyhow::Error, tally: &mut Tally) {
        tally.output.warn(format_args!("reading no further: {error:#}"));
        self.supply = Supply::Refused;
        self.unread.clear();
        self.rewritten = None;
        self.checked = 0;
    }

    /// Returns the number for a line's ID, or `None` if a followed file has had the line before.
    fn number_if_new(&mut self, key: Fingerprint, line: usize) -> Option<usize> {
        let Some((keys, numbers)) = &mut self.seen else { return Some(line) };
        if !keys.insert(key) {
            return None;
        }
        (line..).step_by(NEXT_EDITION).find(|number| numbers.insert(*number))
    }
}
