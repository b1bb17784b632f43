//! The far end of a connection: it forks the tool, and carries its streams, signals and status.

use super::link;
use super::wire::{self, CHUNK, Call, FLAG, GREETING, ToAgent, ToCaller};
use crate::model::{Ending, Pid};
use crate::sys::process::{self, ChildEvent, Handle};
use crate::sys::signal::Signals;
use crate::sys::wait::{Deadline, is_readable, readable};
use crate::sys::{self, Signal};
use anyhow::{Context, Result, bail};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, getpgid};
use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// The tool itself looks for commands, gates and its folder of logs by these.
const FOR_THE_TOOL: [&str; 2] = ["PATH", "XDG_STATE_HOME"];
/// A pipe holds at most so many chunks.
const CHUNKS_IN_A_PIPE: usize = 16;

static STDOUT_IS_CLOSED: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_called() -> bool {
    std::env::args_os().nth(1).is_some_and(|word| word == FLAG)
}

/// Returns only in the child, which is to go on as the tool. No thread may have been started.
#[allow(unsafe_code)]
pub(crate) fn serve() -> Result<()> {
    io::stdout().write_all(&[b"\n", GREETING].concat()).and_then(|()| io::stdout().flush())?;
    // Rust's own stdin would keep what it has read ahead, for the child to find.
    let mut orders = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let Some((ToAgent::Begin(call), _)) = wire::receive(&mut orders) else {
        bail!("{FLAG} is for the tools' own use; give --hosts");
    };
    let [(stdin, feed), (output, stdout), (errors, stderr)] =
        [io::pipe()?, io::pipe()?, io::pipe()?];
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: there is no other thread yet, so the child may go on as we would have.
    let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? else {
        sys::leave(sys::Leaves::Session)?;
        dup2_stdin(stdin).and(dup2_stdout(stdout)).and(dup2_stderr(stderr))?;
        take_on(&call)?;
        link::establish(*call, theirs);
        return Ok(());
    };
    drop((stdin, stdout, stderr, theirs));
    let child = Pid(child.as_raw() as u32);
    let signals = Signals::take_only(&[Signal::CHLD])?;
    let (pieces, input) = mpsc::channel();
    let socket = ours.try_clone()?;
    let feeder = std::thread::spawn(move || feed_job(feed, &input));
    let has_a_job = call.job.is_some();
    std::thread::spawn(move || obey(orders, child, socket, pieces, has_a_job));
    let streams: [OwnedFd; 3] = [output.into(), errors.into(), ours.into()];
    let ending = carry_output(streams.map(|fd| Some(fd.into())), child, &signals);
    answer(&ToCaller::Ended(ending), &[]);
    // A detached job may still be reading its input.
    if ending == Ending::Exited(0) && call.job.is_some_and(|job| job.is_detached) {
        let _ = feeder.join();
    }
    std::process::exit(0)
}

#[allow(unsafe_code)]
fn take_on(call: &Call) -> Result<()> {
    let variables = call.job.iter().flat_map(|job| &job.variables);
    let variables = variables.filter(|(name, _)| FOR_THE_TOOL.iter().any(|it| name == it));
    let zone = call.time_zone.iter().map(|zone| ("TZ".as_ref(), zone));
    for (name, value) in variables.map(|(name, value)| (name.as_os_str(), value)).chain(zone) {
        // SAFETY: we are a child that has just been forked, and have no other thread.
        unsafe { std::env::set_var(name, value) };
    }
    sys::seed_random_names();
    let Some(job) = &call.job else { return Ok(()) };
    umask(Mode::from_bits_truncate(job.umask));
    std::env::set_current_dir(&job.folder)
        .with_context(|| format!("cannot use the folder {}", job.folder.display()))
}

/// A caller that has gone reads nothing, and `obey` deals with that.
fn answer(message: &ToCaller, bytes: &[u8]) {
    let _ = wire::send(&mut io::stdout().lock(), message, bytes);
}

/// Until the child has ended. What it has left behind is not waited for.
fn carry_output(mut streams: [Option<File>; 3], child: Pid, signals: &Signals) -> Ending {
    loop {
        while signals.next().is_some() {}
        if let Some((pid, ChildEvent::Ended(ending))) = process::next_child_event()
            && pid == child
        {
            (0..CHUNKS_IN_A_PIPE).for_each(|_| carry_what_is_there(&mut streams));
            return ending;
        }
        let open = streams.iter().flatten().map(File::as_fd);
        readable(&open.chain([signals.fd()]).collect::<Vec<_>>(), Deadline::Never);
        carry_what_is_there(&mut streams);
    }
}

fn carry_what_is_there(streams: &mut [Option<File>; 3]) {
    if STDOUT_IS_CLOSED.load(Relaxed) {
        streams[0] = None;
    }
    let mut buffer = vec![0; CHUNK];
    for (stream, kind) in
        streams.iter_mut().zip([ToCaller::Stdout, ToCaller::Stderr, ToCaller::Notes])
    {
        let now = Deadline::after(Duration::ZERO);
        match stream
            .as_mut()
            .filter(|it| is_readable(it.as_fd(), now))
            .map(|it| it.read(&mut buffer))
        {
            Some(Ok(0) | Err(_)) => *stream = None,
            Some(Ok(length)) => answer(&kind, &buffer[..length]),
            None => {}
        }
    }
}

/// It never blocks on the job, so that a signal is not held up behind input that is not being read.
fn obey(
    mut orders: BufReader<File>,
    child: Pid,
    mut socket: UnixStream,
    pieces: Sender<Vec<u8>>,
    has_a_job: bool,
) {
    let handle = process::ProcessId::of(child).and_then(Handle::open);
    let send = |signal| handle.iter().for_each(|handle| _ = handle.send(signal));
    while let Some((order, bytes)) = wire::receive(&mut orders) {
        match order {
            ToAgent::Begin(_) => {}
            ToAgent::Go => _ = socket.write(&[0]),
            ToAgent::Stdin => _ = pieces.send(bytes),
            ToAgent::CloseStdout => STDOUT_IS_CLOSED.store(true, Relaxed),
            ToAgent::Signal { number, to_all } => {
                let job = if to_all { rest_of_group(child) } else { Vec::new() };
                let Some(signal) = Signal::from_number(number) else { continue };
                job.iter().for_each(|process| _ = process.send(signal));
                // The wrapper would pass it on a second time.
                if job.is_empty() {
                    send(signal);
                }
            }
        }
    }
    let _ = socket.shutdown(std::net::Shutdown::Write);
    // gpu-exec looks for the cause when it gets this, and ends its job as if that were cancelled.
    send(if has_a_job { Signal::CONT } else { Signal::TERM });
}

fn rest_of_group(leader: Pid) -> Vec<Handle> {
    let group = |pid: Pid| getpgid(Some(nix::unistd::Pid::from_raw(pid.0 as i32)));
    let others =
        process::all().into_iter().filter(|one| one.session == leader && one.id.pid != leader);
    others
        .filter(|one| group(one.id.pid) == group(leader))
        .filter_map(|one| Handle::open(one.id))
        .collect()
}

/// Until the input ends, or the job has closed it.
fn feed_job(mut feed: PipeWriter, input: &Receiver<Vec<u8>>) {
    loop {
        match input.recv_timeout(Duration::from_secs(1)) {
            Ok(piece) if !piece.is_empty() && feed.write_all(&piece).is_ok() => {
                answer(&ToCaller::TookStdin, &[]);
            }
            // The writing end of a pipe polls as ready only once it has no reader.
            Err(RecvTimeoutError::Timeout)
                if !is_readable(feed.as_fd(), Deadline::after(Duration::ZERO)) => {}
            _ => return,
        }
    }
}
