//! Which of a job's processes do its work, as far as /proc tells.
//!
//! A program *takes part* if it has a handler for the signal, and so may want to save something, or
//! if it has a GPU open. A shell never does. The topmost of those do the work, and what they have
//! started is theirs to end: a trainer's data loaders, or torchrun's ranks. So `cat`, `tee`, `time`
//! and `xargs` are never taken for the work, wherever they stand.
//!
//! There are three exceptions:
//!
//! - A program with no GPU is a *filter* if it is further down a pipeline than one that takes part,
//!   or feeds one that has a GPU. gzip and sort have handlers, but only to remove their files.
//! - A program that has no GPU open, and reaches one that takes part only through a shell, is a
//!   *launcher*, as make is. It would pass the signal to that shell, where it would get stuck.
//!   timeout(1) is always one, since it would signal the helpers too, and so is GNU parallel, which
//!   would follow with KILL. Every Python program catches INT, so one with no GPU that catches
//!   only that is one too, if something below it has a GPU.
//! - A program with no handler, below a shell that has a trap, waits for that shell's turn. The
//!   signal would only kill it, and the trap may do better.
//!
//! A nested gpu-exec takes part if it waits or runs a batch, since it would otherwise start new
//! work. One that wraps a command is passed over, as a shell is.

use gpu_core::sys::process::{self, Listed, ProcessId};
use gpu_core::sys::{Pid, Signal};
use gpu_core::vendor::Vendor;
use std::collections::{BTreeMap, BTreeSet};

const SHELLS: [&str; 11] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "csh", "tcsh", "fish"];

pub struct Member {
    pub id: ProcessId,
    parent: Pid,
    program: String,
    has_handler: bool,
    catches_only_int: bool,
    is_impatient: bool,
    has_gpu_open: bool,
    has_ended_child: bool,
    /// It is a gpu-exec that has no command of its own.
    pub starts_jobs: bool,
    /// The pipes among its stdin, and among its stdout and stderr.
    input: Option<u64>,
    outputs: Vec<u64>,
}

impl Member {
    fn is_shell(&self) -> bool {
        SHELLS.contains(&self.program.as_str())
    }

    pub fn has_trap(&self) -> bool {
        self.is_shell() && self.has_handler
    }

    pub fn reads_from(&self, writer: &Self) -> bool {
        self.input.is_some_and(|pipe| writer.outputs.contains(&pipe))
    }

    /// Returns the signal to send for `signal`. It is another one for a shell whose program has
    /// ended, if that would otherwise go on to its next command. Bash does so after INT, unless the
    /// program has died of that too, and a shell at a prompt ignores TERM.
    pub fn signal_for(&self, signal: Signal) -> Signal {
        if !self.is_shell() || !self.has_ended_child {
            return signal;
        }
        for choice in [signal, Signal::TERM, Signal::HUP] {
            let is_forgiven = self.program == "bash" && choice == Signal::INT;
            if !is_forgiven && !process::ignores(self.id.pid, choice) {
                return choice;
            }
        }
        Signal::KILL
    }
}

fn is_impatient(pid: Pid) -> bool {
    let line = process::command_line(pid).unwrap_or_default();
    let mut names = line.split(' ').filter_map(|word| word.rsplit('/').next());
    matches!((names.next(), names.next()), (Some("timeout"), _) | (Some("perl"), Some("parallel")))
}

/// The running processes of a job.
pub struct Family {
    members: BTreeMap<Pid, Member>,
    /// Those that take part, and are not launchers.
    programs: BTreeSet<Pid>,
}

impl Family {
    /// Those that we have `stopped` have already been found not to do the work.
    pub fn of(
        job: &[Listed],
        signal: Signal,
        vendor: &Vendor,
        stopped: &BTreeSet<ProcessId>,
    ) -> Self {
        let mut members = BTreeMap::new();
        for one in job.iter().filter(|one| !one.has_ended) {
            let pid = one.id.pid;
            let files = process::open_file_names(pid);
            let children: Vec<_> = job.iter().filter(|child| child.parent == pid).collect();
            let member = Member {
                id: one.id,
                parent: one.parent,
                program: process::program_name(pid).unwrap_or_default(),
                has_handler: process::catches(pid, signal),
                catches_only_int: signal == Signal::INT && !process::catches(pid, Signal::TERM),
                is_impatient: is_impatient(pid),
                has_gpu_open: files.iter().any(|it| vendor.is_device_file(it, None) == Some(true)),
                has_ended_child: children.iter().any(|child| child.has_ended),
                starts_jobs: process::has_name(pid, b"gpu-exec")
                    && children.iter().all(|child| child.is_copy),
                input: process::pipe_at(pid, 0),
                outputs: [1, 2].into_iter().filter_map(|fd| process::pipe_at(pid, fd)).collect(),
            };
            members.insert(pid, member);
        }
        let mut family = Self { members, programs: BTreeSet::new() };
        family.programs = family.find_programs(stopped);
        family
    }

    fn find_programs(&self, stopped: &BTreeSet<ProcessId>) -> BTreeSet<Pid> {
        let mut taking_part = BTreeSet::new();
        let mut launchers = BTreeSet::new();
        for one in self.members.values() {
            if stopped.contains(&one.id) || !self.takes_part(one) {
                continue;
            }
            taking_part.insert(one.id.pid);
            for above in self.ancestors(one).skip_while(|it| !it.is_shell()) {
                if !above.has_gpu_open && !above.starts_jobs {
                    launchers.insert(above.id.pid);
                }
            }
        }
        &taking_part - &launchers
    }

    fn takes_part(&self, one: &Member) -> bool {
        let only_launches = one.catches_only_int && !one.has_gpu_open && self.uses_gpu(one);
        if one.is_shell() || one.is_impatient || (only_launches && !one.starts_jobs) {
            return false;
        }
        // An open file that the parent has too may only have been inherited.
        let has_gpu = one.has_gpu_open && self.parent(one).is_none_or(|it| !it.has_gpu_open);
        one.has_handler || has_gpu || one.starts_jobs
    }

    pub fn has(&self, id: ProcessId) -> bool {
        self.members.get(&id.pid).is_some_and(|one| one.id == id)
    }

    /// Returns the members that are not below a program which answers for them.
    pub fn outermost(&self) -> Vec<&Member> {
        let mut all: Vec<_> = self.members.values().collect();
        all.retain(|one| !self.ancestors(one).any(|it| self.programs.contains(&it.id.pid)));
        all
    }

    /// Whether one of the [`Family::outermost`] is to have the first turn.
    pub fn is_worker(&self, one: &Member) -> bool {
        self.programs.contains(&one.id.pid)
            && (one.has_handler || one.starts_jobs || !self.ancestors(one).any(Member::has_trap))
    }

    pub fn is_filter(&self, one: &Member) -> bool {
        if one.input.is_none() && one.outputs.is_empty() || self.uses_gpu(one) {
            return false;
        }
        let mut others = self.outermost();
        others.retain(|other| other.id != one.id && self.programs.contains(&other.id.pid));
        others
            .iter()
            .any(|other| self.feeds(other, one) || (self.feeds(one, other) && self.uses_gpu(other)))
    }

    /// Whether the member, or anything below it, has a GPU open.
    pub fn uses_gpu(&self, top: &Member) -> bool {
        let mut with_gpu = self.members.values().filter(|one| one.has_gpu_open);
        with_gpu.any(|one| self.lineage(one).any(|it| it.id == top.id))
    }

    /// Whether pipes lead from `source` to `sink`, maybe through other members.
    fn feeds(&self, source: &Member, sink: &Member) -> bool {
        let mut unreached: Vec<_> = self.members.values().collect();
        let mut writers = vec![source];
        while let Some(writer) = writers.pop() {
            if sink.reads_from(writer) {
                return true;
            }
            writers.extend(unreached.extract_if(.., |one| one.reads_from(writer)));
        }
        false
    }

    pub fn parents_first(&self) -> Vec<&Member> {
        let mut all: Vec<_> = self.members.values().collect();
        all.sort_by_cached_key(|one| self.ancestors(one).count());
        all
    }

    pub fn parent(&self, one: &Member) -> Option<&Member> {
        self.members.get(&one.parent)
    }

    pub fn children(&self, parent: &Member) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|one| one.parent == parent.id.pid)
    }

    /// Lists the member itself, its parent, and so on up to the top of the job.
    pub fn lineage<'a>(&'a self, one: &'a Member) -> impl Iterator<Item = &'a Member> {
        // A PID that was reused while the table was being read could close a circle.
        std::iter::successors(Some(one), |it| self.parent(it)).take(self.members.len())
    }

    pub fn ancestors<'a>(&'a self, one: &'a Member) -> impl Iterator<Item = &'a Member> {
        self.lineage(one).skip(1)
    }
}
