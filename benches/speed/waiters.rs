//! A full host with a queue behind it, in which nothing moves until it is let go.

use crate::contender::Contender;
use crate::contender::Style;
use crate::crowd::Crowd;
use crate::job;
use crate::job::Length;
use crate::rig::ALICE;
use crate::rig::Run;
use crate::rig::is_root;
use std::fs::File;
use std::process::Command;
use std::time::Duration;
use std::time::Instant;

const USERS: u32 = 20;
const TIME_TO_QUEUE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Requests {
    /// One user's, as in a sweep.
    Identical,
    /// No two alike, and of 20 users if we are root. Each still takes any one idle GPU.
    Distinct,
}

impl Requests {
    /// What a row calls `count` of them.
    pub fn describe(self, count: usize) -> String {
        let count = if count < 1000 {
            count.to_string()
        } else {
            format!("{},{:03}", count / 1000, count % 1000)
        };
        match self {
            Self::Identical => format!("{count} waiters"),
            Self::Distinct if is_root() => format!("{count} distinct requests of {USERS} users"),
            Self::Distinct => format!("{count} distinct requests of one user (not root)"),
        }
    }

    fn commands(self, contender: &Contender, length: &Length, count: usize) -> Vec<Command> {
        let job = job::words(&contender.rig, length);
        if self == Self::Identical {
            return contender.submit(&job, count);
        }
        // The idle GPUs have nothing in use, so this flag changes the request and not the answer.
        let with_flag = |number: usize| {
            let words = [&[format!("--max-used={}M", 1025 + number)], &job[..]].concat();
            contender.submit(&words, 1).remove(0)
        };
        let mut commands = if contender.is_ours() {
            (0..count).map(with_flag).collect()
        } else {
            contender.submit(&job, count)
        };
        if is_root() {
            for (command, user) in commands.iter_mut().zip((ALICE..ALICE + USERS).cycle()) {
                command.user(user);
            }
        }
        commands
    }
}

/// The fields are dropped in this order, so that no job starts meanwhile.
pub struct Waiters {
    pub crowd: Crowd,
    _holders: Option<Crowd>,
    barrier: Option<File>,
}

impl Waiters {
    pub fn gather(
        contender: &Contender,
        requests: Requests,
        length: &Length,
        count: usize,
    ) -> Result<Self, String> {
        let barrier = Some(job::barrier(&contender.rig));
        let mut commands = requests.commands(contender, length, contender.host.gpus + count);
        let mut holders = None;
        // A runner is one process, which both holds and waits.
        if !matches!(contender.style, Style::Runner(_)) {
            let waiters = commands.split_off(contender.host.gpus);
            holders = Some(Crowd::gather(std::mem::replace(&mut commands, waiters)));
        }
        let waiters = Self { crowd: Crowd::gather(commands), _holders: holders, barrier };
        let began = Instant::now();
        loop {
            if !waiters.crowd.is_whole() {
                return Err("a waiter exited before its turn".into());
            }
            if !contender.is_ours() || contender.rig.state_files("ticket.").len() == count {
                return Ok(waiters);
            }
            if began.elapsed() > TIME_TO_QUEUE {
                return Err(format!("they had not all queued after {TIME_TO_QUEUE:?}"));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Lets the jobs that hold the GPUs run to their end, and all the others after them.
    pub fn let_go(&mut self) {
        self.barrier = None;
    }
}
