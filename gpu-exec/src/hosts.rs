//! `--hosts`: waiting on every host, and running on the first that can start the job.
//! `gpu_core::remote` has the protocol.

use crate::detach::{self, Caller, Side};
use crate::flags::JobFlags;
use crate::status::{OUR_FAILURE, exit_like};
use anyhow::{Result, bail, ensure};
use gpu_core::cli::progress::WaitingLine;
use gpu_core::cli::{self, warn_from};
use gpu_core::model::Ending;
use gpu_core::remote::{Heard, HostLine, Hosts, Note, Offer, ToAgent, our_job};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::text::join;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Signal, new_id, terminal};
use gpu_core::wait::{Listener, WaitEvent};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// How long the other hosts have to answer, once one has said that the job must wait or that
/// somebody would have to yield.
const OTHERS_ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// So many pieces of input may be on their way that the job has not taken yet.
const PIECES_AHEAD: usize = 8;

#[derive(Clone, PartialEq)]
enum HostState {
    Connecting,
    Waiting(String),
    /// It could start the job if pre-emptible ones yielded.
    Offering,
    Out,
}

struct Race<'a> {
    flags: &'a JobFlags,
    hosts: Hosts,
    states: Vec<HostState>,
    /// What each host has written on stderr so far.
    said: Vec<Vec<u8>>,
    /// Whoever gave `--detach`.
    caller: Option<Caller>,
    /// Some host could have run the job, but had no GPU for it in time.
    was_not_obtained: bool,
}

pub fn run(flags: &JobFlags) -> Result<u8> {
    flags.check()?;
    ensure!(
        flags.after.is_empty(),
        "--after knows one host's jobs; put `gpu-wait --hosts … &&` before the job instead"
    );
    ensure!(
        flags.select.lists_on_stdin() == 0,
        "with --hosts no list can come from stdin; give it in its flag"
    );
    let id = new_id();
    let mut caller = None;
    if flags.detach {
        match detach::fork(&id, None)? {
            Side::Caller(status) => return Ok(status),
            Side::Job(waiting) => caller = Some(waiting),
        }
    }
    let call = our_job(id, flags.detach)?;
    let hosts = Hosts::call(flags.hosts.names(), "gpu-exec", call)?;
    let count = hosts.names.len();
    let (states, said) = (vec![HostState::Connecting; count], vec![Vec::new(); count]);
    let mut race = Race { flags, hosts, states, said, caller, was_not_obtained: false };
    let ending = match race.choose()? {
        Ok(host) => race.see_out(host)?,
        Err(ending) => ending,
    };
    race.part();
    Ok(exit_like(ending, flags.conflict_exit_code))
}

impl Race<'_> {
    /// The host that is to run the job, or how the job has ended without one. Until then a signal
    /// simply ends us, and the hosts hear of that.
    fn choose(&mut self) -> Result<Result<usize, Ending>> {
        let mut line = WaitingLine::new(self.flags.quiet);
        let mut patience = Deadline::Never;
        while self.states.iter().any(|state| *state != HostState::Out) {
            let is_settled = !self.states.contains(&HostState::Connecting);
            if is_settled || patience.passed() {
                if let Some(host) = self.states.iter().position(|it| *it == HostState::Offering) {
                    return Ok(Ok(host));
                }
                patience = Deadline::Never;
                self.tell_of_the_wait(&mut line)?;
            }
            let Some((host, heard)) = self.hosts.hear(patience) else { continue };
            match heard {
                _ if self.states[host] == HostState::Out => {}
                Heard::Stderr(bytes) => self.said[host].extend(bytes),
                Heard::Note(Note::Offer(Offer::Now)) => return Ok(Ok(host)),
                Heard::Note(Note::Offer(Offer::Soon)) => self.states[host] = HostState::Offering,
                Heard::Note(Note::Waiting(reason)) => {
                    self.states[host] = HostState::Waiting(reason)
                }
                Heard::Note(Note::Offer(Offer::Never { ending, why })) => {
                    if self.take_in_end(host, ending, &why) {
                        return Ok(Err(Ending::Cancelled));
                    }
                }
                Heard::Closed(trouble) => {
                    let said = String::from_utf8_lossy(&self.said[host]).into_owned();
                    let last = said.lines().next_back().map(cli::unprefixed).map(Into::into);
                    self.drop_out(host, &trouble.or(last).unwrap_or("it has given up".into()));
                }
                Heard::Stdout(_) | Heard::TookStdin | Heard::Ended(_) | Heard::Note(_) => {}
            }
            if matches!(self.states[host], HostState::Waiting(_) | HostState::Offering) {
                patience = patience.min(Deadline::after(OTHERS_ANSWER_WITHIN));
            }
        }
        if !self.was_not_obtained {
            bail!("no host can run the job");
        }
        Ok(Err(Ending::NotObtained))
    }

    /// Returns whether the job has been cancelled, which it then is everywhere.
    fn take_in_end(&mut self, host: usize, ending: Option<Ending>, why: &str) -> bool {
        let is_cancelled = ending == Some(Ending::Cancelled);
        let is_last = self.states.iter().filter(|state| **state != HostState::Out).count() == 1;
        // One host keeps the record.
        if is_cancelled || is_last {
            self.hosts.lines[host].send(&ToAgent::Go, &[]);
        }
        self.was_not_obtained |= ending == Some(Ending::NotObtained);
        let is_expected = self.flags.quiet && ending == Some(Ending::NotObtained);
        self.drop_out(host, if is_expected { "" } else { why });
        is_cancelled
    }

    fn drop_out(&mut self, host: usize, why: &str) {
        self.states[host] = HostState::Out;
        self.hosts.lines[host].hang_up();
        warn_from(&self.hosts.names[host], why.as_bytes());
    }

    fn tell_of_the_wait(&mut self, line: &mut WaitingLine) -> Result<()> {
        let reasons = self.hosts.names.iter().zip(&self.states).filter_map(|(name, state)| {
            if let HostState::Waiting(reason) = state {
                Some(format!("{name}: {reason}"))
            } else {
                None
            }
        });
        line.hear(WaitEvent::Waiting(join(reasons, "; or ")));
        if !self.caller.as_ref().is_some_and(Caller::is_waiting) {
            return Ok(());
        }
        // gpu-wait must find the job on every host that could yet run it.
        while let Some(host) = self.states.iter().position(|it| *it == HostState::Connecting) {
            self.drop_out(host, "it has not answered in time");
        }
        self.let_caller_go()
    }

    fn let_caller_go(&self) -> Result<()> {
        cli::progress::clear();
        let Some(caller) = &self.caller else { return Ok(()) };
        caller.let_go(&File::options().write(true).open("/dev/null")?)
    }

    /// From the word to go, the job may have begun, and so is never tried elsewhere.
    fn see_out(&mut self, chosen: usize) -> Result<Ending> {
        let (line, name) = (self.hosts.lines[chosen].clone(), self.hosts.names[chosen].clone());
        // They stay blocked, and wait for the thread that passes them on.
        take_signals()?;
        line.send(&ToAgent::Go, &[]);
        let others = self.hosts.lines.iter().enumerate().filter(|(host, _)| *host != chosen);
        others.for_each(|(_, other)| other.hang_up());
        let _ = io::stderr().write_all(&self.said[chosen]);
        if self.states[chosen] == HostState::Offering {
            self.let_caller_go()?;
        }
        let (took, taken) = mpsc::channel();
        let (for_signals, for_input, is_detached) = (line.clone(), line.clone(), self.flags.detach);
        std::thread::spawn(move || pass_on_signals(&for_signals));
        std::thread::spawn(move || pass_on_input(&for_input, &taken, is_detached));
        let (mut ending, mut lost_output) = (None, None);
        while let Some((host, heard)) = self.hosts.hear(Deadline::Never) {
            match heard {
                Heard::Closed(_) if host != chosen => self.states[host] = HostState::Out,
                _ if host != chosen => {}
                // All that a detached job's gpu-exec prints is the ID, which our caller gets from us.
                Heard::Stdout(bytes) if !is_detached => {
                    let written =
                        io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
                    if let Err(error) = written {
                        // A job that has already written it all never learns of the loss.
                        lost_output =
                            Some(error).filter(|it| it.kind() != io::ErrorKind::BrokenPipe);
                        line.send(&ToAgent::CloseStdout, &[]);
                    }
                }
                Heard::Stderr(bytes) => _ = io::stderr().write_all(&bytes),
                Heard::TookStdin => _ = took.send(()),
                // We stay for as long as it reads its input.
                Heard::Ended(Ending::Exited(0)) if is_detached => {
                    ending = Some(Ending::Exited(0));
                    self.let_caller_go()?;
                }
                Heard::Ended(ended) => {
                    ending = Some(ended);
                    break;
                }
                Heard::Closed(trouble) => {
                    if let Some(trouble) = trouble {
                        cli::warn(format_args!(
                            "{name}: {trouble}; the job may have begun there, and is not started elsewhere"
                        ));
                    }
                    break;
                }
                Heard::Stdout(_) | Heard::Note(_) => {}
            }
        }
        self.states[chosen] = HostState::Out;
        if let Some(error) = lost_output {
            bail!("cannot write the job's output: {error}");
        }
        Ok(ending.unwrap_or(Ending::Exited(OUR_FAILURE)))
    }

    /// Gives the other hosts a moment to leave their queues, so that whatever runs next finds them gone.
    fn part(mut self) {
        self.hosts.lines.iter().for_each(HostLine::hang_up);
        let patience = Deadline::after(OTHERS_ANSWER_WITHIN);
        while self.states.iter().any(|state| *state != HostState::Out)
            && let Some((host, heard)) = self.hosts.hear(patience)
        {
            if matches!(heard, Heard::Closed(_)) {
                self.states[host] = HostState::Out;
            }
        }
    }
}

fn take_signals() -> Result<Signals> {
    Signals::take_unless_ignored(&[
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::HUP,
        Signal::USR1,
        Signal::USR2,
    ])
}

fn pass_on_signals(line: &HostLine) {
    let Ok(signals) = take_signals() else { return };
    while is_readable(signals.fd(), Deadline::Never) {
        while let Some(received) = signals.next() {
            let (number, to_all) = (received.signal.number(), received.sender.is_none());
            line.send(&ToAgent::Signal { number, to_all }, &[]);
        }
    }
}

fn pass_on_input(line: &HostLine, taken: &Receiver<()>, is_detached: bool) {
    let stdin = io::stdin();
    let mut buffer = vec![0; Hosts::CHUNK];
    for pieces in 0.. {
        if (is_detached && stdin.is_terminal()) || (pieces >= PIECES_AHEAD && taken.recv().is_err())
        {
            break;
        }
        // Reading a terminal from the background would stop us, though the job may want no input.
        while is_readable(stdin.as_fd(), Deadline::Never)
            && stdin.is_terminal()
            && !terminal::is_in_foreground()
        {
            std::thread::sleep(Duration::from_millis(200));
        }
        match stdin.lock().read(&mut buffer) {
            Ok(0) | Err(_) => break,
            Ok(length) => line.send(&ToAgent::Stdin, &buffer[..length]),
        }
    }
    line.send(&ToAgent::Stdin, &[]);
}
