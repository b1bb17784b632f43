//! One line of a batch: its own flags over the batch's, its command and its identity.

use super::lines::Line;
use crate::args::Args;
use anyhow::{Context, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use gpu_core::{Fingerprint, Tag, cli};
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

#[derive(Clone)]
pub struct Task {
    pub line: usize,
    /// The same in every run, wherever the line has moved to.
    pub key: Fingerprint,
    /// The line's own: the batch's would give every job the same name.
    tag: Option<Tag>,
    pub command: OsString,
    batch: Rc<Args>,
    /// Parsed again when needed, so that a line that waits stays small.
    flags: Vec<OsString>,
    /// Its share proved too small.
    whole: bool,
    /// Tasks of one class ask for the same, so only the first of them need wait in the queue.
    pub class: Fingerprint,
    pub retried: u32,
}

impl Task {
    /// Its tag, or else its line.
    pub fn name(&self) -> String {
        self.tag.as_ref().map_or_else(|| format!("line-{}", self.line), ToString::to_string)
    }

    pub fn title(&self) -> String {
        self.tag.as_ref().map_or_else(
            || format!("line {}", self.line),
            |tag| format!("{tag} (line {})", self.line),
        )
    }

    pub fn args(&self) -> Result<Args> {
        let mut args = match self.flags.is_empty() {
            true => Args::clone(&self.batch),
            false => Parser::new(Args::clone(&self.batch)).merge(&self.flags)?.1,
        };
        if self.whole {
            // A device that is smaller than the share would be no help.
            args.select.min_free = args.select.min_free.or(args.select.mem.take());
            args.select.stack = None;
        }
        Ok(args)
    }

    pub fn on_whole_devices(self) -> Self {
        let class = Fingerprint::of(format!("whole {}", self.class).as_bytes());
        Self { whole: true, class, ..self }
    }
}

fn class(args: &Args) -> Fingerprint {
    Fingerprint::of(format!("{:?}", args.select).as_bytes())
}

pub struct Parser {
    batch: Rc<Args>,
    flags: clap::Command,
    /// How often each command has been seen: a line may be repeated on purpose.
    repeats: HashMap<Fingerprint, u64>,
}

impl Parser {
    pub fn new(batch: Args) -> Self {
        let flags =
            Args::command().no_binary_name(true).disable_help_flag(true).disable_version_flag(true);
        Self { batch: Rc::new(batch), flags, repeats: HashMap::new() }
    }

    pub fn task(&mut self, line: Line) -> Result<Task> {
        self.read(line.number, line.text).with_context(|| format!("line {}", line.number))
    }

    fn read(&mut self, line: usize, text: Result<Vec<u8>>) -> Result<Task> {
        let mut command = text?;
        let (mut flags, mut own_class) = (Vec::new(), None);
        let (mut identity, mut tag) = (Vec::new(), None);
        if command.starts_with(b"-") {
            (flags, command) = split(&command).map(|(flags, rest)| (flags, rest.to_vec()))?;
            let (own, merged) = self.merge(&flags)?;
            own_class = Some(class(&merged));
            tag.clone_from(&own.tag);
            // These make another experiment of the same command. Memory and limits do not.
            let devices = own.select.devices.as_ref().map(|list| list.read()).transpose()?;
            if own.tag.is_some()
                || own.select.count.is_some()
                || own.select.model.is_some()
                || devices.is_some()
            {
                identity =
                    serde_json::to_vec(&(own.tag, own.select.count, devices, own.select.model))?;
            }
        }
        identity.extend([&[0][..], &command, &[0]].concat());
        let repeats = self.repeats.entry(Fingerprint::of(&identity)).or_default();
        *repeats += 1;
        identity.extend(repeats.to_string().bytes());
        Ok(Task {
            line,
            key: Fingerprint::of(&identity),
            tag,
            command: OsString::from_vec(command),
            class: own_class.unwrap_or_else(|| class(&self.batch)),
            batch: Rc::clone(&self.batch),
            flags,
            whole: false,
            retried: 0,
        })
    }

    /// The line's flags alone, and laid over the batch's.
    fn merge(&mut self, flags: &[OsString]) -> Result<(Args, Args)> {
        let matches =
            self.flags.try_get_matches_from_mut(flags).map_err(|error| cli::usage_error(&error))?;
        let (own, mut merged) = (Args::from_arg_matches(&matches)?, Args::clone(&self.batch));
        ensure!(
            own.select.lists_on_stdin() == 0,
            "a line cannot read a list from stdin; write the devices out"
        );
        let given = self.flags.get_arguments().filter(|flag| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        for flag in given {
            macro_rules! copy {
                ($($field:ident),*; $($selecting:ident),*) => {
                    match flag.get_id().as_str() {
                        $(stringify!($field) => merged.$field.clone_from(&own.$field),)*
                        $(stringify!($selecting) => merged.select.$selecting.clone_from(&own.select.$selecting),)*
                        "gate" => merged.select.gate.extend(own.select.gate.iter().cloned()),
                        "command" => bail!("`{}` is no flag; end the flags with ` -- `", own.command[0].display()),
                        _ => bail!("--{} is for the whole batch; give it on the command line", flag.get_long().unwrap_or_default()),
                    }
                };
            }
            copy!(timeout, deadline, signal, kill_after, kill_leftovers, shell, uuid, tag, note, startup_time, quiet, retries;
                count, devices, among, exclude, mem, stack, min_free, model, max_util, max_used, settle, wait, claim);
        }
        // The line's way of choosing replaces the batch's.
        if own.select.devices.is_some() {
            (merged.select.count, merged.select.among) = (None, None);
        } else if own.select.count.is_some() || own.select.among.is_some() {
            let named = merged.select.devices.take();
            merged.select.among = merged.select.among.or(named);
        }
        Ok((own, merged))
    }
}

/// Splits at the first ` -- ` that is outside quotes.
fn split(line: &[u8]) -> Result<(Vec<OsString>, &[u8])> {
    let blank = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_whitespace);
    let mut marks = (0..line.len())
        .filter(|at| {
            line[*at..].starts_with(b"--") && blank(line[..*at].last()) && blank(line.get(at + 2))
        })
        .take(16);
    let found =
        marks.find_map(|at| Some((shlex::bytes::split(&line[..at])?, line[at + 2..].trim_ascii())));
    let (flags, command) =
        found.context("it starts with a flag, but has no ` -- `; put that before the command")?;
    ensure!(!command.is_empty(), "no command after ` -- `; add one");
    Ok((flags.into_iter().map(OsString::from_vec).collect(), command))
}
