//! One line of a batch that is to run: its command, its flags and its identity.

use super::flags::{self, BatchFlags, LineFlags};
use super::lines::Line;
use super::names::Names;
use super::script::{self, Role};
use super::set_up::SetUp;
use super::variables::LostVariables;
use crate::args::Args;
use crate::shell::Prelude;
use anyhow::{Context, Result};
use gpu_core::cli::select::ListArg;
use gpu_core::config::Config;
use gpu_core::journal::Roster;
use gpu_core::sys::Uid;
use gpu_core::{Fingerprint, Size, Tag, Uuid, Vendor};
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::rc::Rc;

/// So many lines get advice of their own. A generated batch may have thousands of one kind.
pub const MOST_ADVICE: usize = 10;
const LONGEST_QUOTE: usize = 40;

#[derive(Clone)]
pub struct Task {
    pub line: usize,
    /// This ends its ID. It is the line, unless a followed file has had another job there.
    pub number: usize,
    /// This is the same in every run, wherever the line has moved to.
    pub key: Fingerprint,
    /// This is the line's own tag, since the batch's would give every job the same name.
    pub tag: Option<Tag>,
    pub command: OsString,
    /// The set-up that its shell runs before the command.
    pub prelude: Option<Rc<Prelude>>,
    pub role: Role,
    /// How many `wait` lines come before it. It starts once every earlier stage has ended.
    pub stage: usize,
    batch: Rc<BatchFlags>,
    /// These are parsed again when needed, so that a line that waits stays small.
    flags: Vec<OsString>,
    /// Its share proved too small, so it now asks for whole devices.
    whole: bool,
    pub class: Class,
    pub retried: u32,
    /// How often it has been pre-empted, which spends no retry.
    pub restarts: u32,
    /// The devices of its earlier tries, the latest first.
    pub failed_on: Vec<Uuid>,
    /// It ran out of time while it waited for a better device.
    pub takes_any_device: bool,
}

/// What a task asks for. Of the tasks of one class, only the first need wait in the queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class(Fingerprint);

impl Class {
    fn of(args: &Args, failed_on: &[Uuid]) -> Result<Self> {
        // The config and the environment are the same for every line, and so tell none apart.
        let config = Config::parse("".as_ref(), "")?;
        let ask = args.select.ask_without_environment(&config, Uid::effective())?;
        // A short or pre-emptible line may borrow a device that the lines above it may not.
        let timing = (args.timeout, args.deadline, args.kill_after, args.preemptible, args.first);
        let essence = (ask.class(), ask.wait, timing, failed_on);
        Ok(Self(Fingerprint::of(&serde_json::to_vec(&essence)?)))
    }
}

impl Task {
    /// Returns the task's tag, or else a name made from its line number.
    pub fn name(&self) -> String {
        self.tag.as_ref().map_or_else(|| format!("line-{}", self.line), ToString::to_string)
    }

    pub fn title(&self) -> String {
        self.tag.as_ref().map_or_else(
            || format!("line {}", self.line),
            |tag| format!("{tag} (line {})", self.line),
        )
    }

    pub fn earlier_runs(&self) -> usize {
        self.retried as usize + self.restarts as usize
    }

    /// Puts the task on the roster, for `gpu-ls batch`.
    pub fn enrol(&self, roster: &mut Roster, names: &Names) {
        let tag = names.tag(self.tag.as_ref(), self.line);
        roster.add(names.line_id(self), self.line, Some(self.key), tag, self.command.as_bytes());
    }

    pub fn args(&self) -> Result<Args> {
        let mut args = if self.flags.is_empty() {
            self.batch.args.clone()
        } else {
            self.batch.with(&self.flags)?.merged
        };
        if self.whole {
            // A device that is smaller than the share would be no help. A percentage rules out no
            // idle device, so a size in MiB goes before it.
            args.select.min_free = match (args.select.min_free, args.select.mem.take()) {
                (Some(Size::Mib(free)), Some(Size::Mib(share))) => Some(Size::Mib(free.max(share))),
                (_, share @ Some(Size::Mib(_))) => share,
                (free, share) => free.or(share),
            };
            args.select.stack = None;
        }
        Ok(args)
    }

    /// Returns the try that follows a failure on `devices`. One that `needs_whole` devices takes no
    /// share.
    pub fn next_try(&self, devices: &[Uuid], needs_whole: bool) -> Result<Self> {
        let mut next = self.clone();
        next.retried += 1;
        next.whole |= needs_whole;
        next.takes_any_device = false;
        // A share that was too small is not the device's fault.
        if !needs_whole {
            next.failed_on.retain(|device| !devices.contains(device));
            next.failed_on.splice(..0, devices.iter().cloned());
        }
        next.class = Class::of(&next.args()?, &next.failed_on)?;
        Ok(next)
    }

    pub fn restarted(self) -> Self {
        Self { restarts: self.restarts + 1, ..self }
    }

    pub fn on_any_device(self) -> Self {
        Self { takes_any_device: true, ..self }
    }
}

pub struct Parsed {
    /// This is `None` for a line that is no job, such as `wait`.
    pub task: Option<Task>,
    /// A warning that the line will not do what it did in a script.
    pub advice: Option<String>,
}

pub struct Parser {
    batch: Rc<BatchFlags>,
    /// How often each command has been seen: a line may be repeated on purpose.
    repeats: HashMap<Fingerprint, u64>,
    stage: usize,
    set_up: SetUp,
    vendor: Vendor,
    lost_variables: LostVariables,
    open_blocks: usize,
    /// The first line since the last job that has sourced a file.
    unused_source: Option<usize>,
    advised: usize,
}

impl Parser {
    pub fn new(batch: Args, vendor: Vendor) -> Self {
        Self {
            set_up: SetUp::new(batch.batch.as_deref().unwrap_or("-".as_ref()), &vendor),
            vendor,
            batch: Rc::new(BatchFlags::new(batch)),
            repeats: HashMap::new(),
            stage: 0,
            lost_variables: LostVariables::default(),
            open_blocks: 0,
            unused_source: None,
            advised: 0,
        }
    }

    /// Returns a parser for the same batch that is at the top of the file.
    pub fn fresh(&self) -> Self {
        Self::new(self.batch.args.clone(), self.vendor.clone())
    }

    /// Returns the warning that is due when the input has ended, if there is one.
    pub fn finish(&mut self) -> Option<String> {
        let line = self.unused_source.take()?;
        Some(format!(
            "line {line} is taken for set-up, and is not run since no job follows it; \
             if it is a job, start it with `-- `"
        ))
    }

    pub fn parse(&mut self, line: Line) -> Result<Parsed> {
        self.read(line.number, line.text).with_context(|| format!("line {}", line.number))
    }

    fn read(&mut self, line: usize, text: Result<Vec<u8>>) -> Result<Parsed> {
        let text = text?;
        // A line that starts with flags, or with a bare `--`, is meant as a job whatever it holds.
        let is_marked = text.starts_with(b"-");
        let (flags, written) =
            if is_marked { flags::split(&text)? } else { (Vec::new(), &text[..]) };
        let line_flags = if flags.is_empty() { None } else { Some(self.batch.with(&flags)?) };
        let mut reading =
            script::read(written, self.open_blocks, &self.vendor.choosing_variables());
        self.open_blocks = reading.open_blocks;
        self.stage += usize::from(reading.waits);
        if is_marked && [Role::SetUp, Role::Skipped, Role::Wait].contains(&reading.role) {
            (reading.role, reading.advice) = (Role::Chore, None);
        }
        let advice = reading.advice.and_then(|advice| self.advise(line, written, &advice));
        let is_set_up = reading.role == Role::SetUp;
        if reading.role != Role::Wait
            && let Err(error) = self.lost_variables.check(line, written, is_set_up)
        {
            // A pipe goes on after a bad line, but no later line may run without its set-up.
            if is_set_up {
                self.set_up.add(line, b"false");
            }
            return Err(error);
        }
        if is_set_up {
            for step in reading.steps {
                self.set_up.add(line, written[step].trim_ascii());
            }
            if reading.sources {
                self.unused_source.get_or_insert(line);
            }
        }
        if [Role::SetUp, Role::Skipped, Role::Wait].contains(&reading.role) {
            return Ok(Parsed { task: None, advice });
        }
        self.unused_source = None;
        let set_up = self.set_up.prepare()?;
        let key = self.key(line_flags.as_ref(), written, set_up.as_ref().map(|it| it.key))?;
        let args = line_flags.as_ref().map_or(&self.batch.args, |flags| &flags.merged);
        let task = Task {
            line,
            number: line,
            key,
            class: Class::of(args, &[])?,
            tag: line_flags.and_then(|flags| flags.own.tag),
            command: OsString::from_vec(reading.command),
            prelude: set_up.map(|set_up| set_up.prelude),
            role: reading.role,
            stage: self.stage,
            batch: Rc::clone(&self.batch),
            flags,
            whole: false,
            retried: 0,
            restarts: 0,
            failed_on: Vec::new(),
            takes_any_device: false,
        };
        Ok(Parsed { task: Some(task), advice })
    }

    /// Returns what identifies a job from run to run. Journals store this, so the way it is made
    /// must never change. It takes the command as it was written.
    fn key(
        &mut self,
        flags: Option<&LineFlags>,
        written: &[u8],
        set_up: Option<Fingerprint>,
    ) -> Result<Fingerprint> {
        let mut identity = Vec::new();
        if let Some(LineFlags { own, .. }) = flags {
            // These flags make another experiment of the same command. Memory and limits do not.
            let devices = own.select.devices.as_ref().map(ListArg::read).transpose()?;
            let experiment = (&own.tag, own.select.count, devices, &own.select.model);
            if experiment != (&None, None, None, &None) {
                identity = serde_json::to_vec(&experiment)?;
            }
        }
        identity.extend([&[0][..], written, &[0]].concat());
        if let Some(set_up) = set_up {
            identity.extend(format!("{set_up}\0").bytes());
        }
        let repeats = self.repeats.entry(Fingerprint::of(&identity)).or_default();
        *repeats += 1;
        identity.extend(repeats.to_string().bytes());
        Ok(Fingerprint::of(&identity))
    }

    fn advise(&mut self, line: usize, written: &[u8], advice: &str) -> Option<String> {
        self.advised += 1;
        if self.advised > MOST_ADVICE {
            return (self.advised == MOST_ADVICE + 1)
                .then(|| format!("line {line} has such trouble too; later ones are not listed"));
        }
        let written = String::from_utf8_lossy(written);
        let start: String = written.chars().take(LONGEST_QUOTE).collect();
        let cut = if start.len() < written.len() { "…" } else { "" };
        Some(format!("line {line} (`{start}{cut}`) {advice}"))
    }
}
