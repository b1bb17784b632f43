//! What goes over a connection. Each message is a line of JSON, followed by as many bytes as it says.

use crate::model::{ClaimId, Ending, JobTimes, Tag};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};

pub(super) const FLAG: &str = "--over-ssh";
/// The agent's first line. Whatever a login script prints before it is passed over.
pub(super) const GREETING: &[u8] = b"gpuutils over ssh, version 1\n";
/// The most bytes that follow one message.
pub(super) const CHUNK: usize = 64 << 10;
/// Linux lets the words and variables of a command have about 2 MiB, and JSON takes four times that.
const LONGEST_MESSAGE: u64 = 32 << 20;

/// What the caller wants run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub words: Vec<OsString>,
    /// The caller's stdout is a terminal.
    pub has_terminal: bool,
    pub time_zone: Option<OsString>,
    pub job: Option<Surroundings>,
    /// What all hosts have under each of gpu-wait's names. Without it, gpu-wait only tells its own.
    pub namesakes: Option<Vec<(Tag, Vec<JobTimes>)>>,
}

/// What a job takes with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Surroundings {
    pub id: ClaimId,
    pub folder: OsString,
    pub variables: Vec<(OsString, OsString)>,
    pub umask: u32,
    pub is_detached: bool,
}

/// From the caller to the agent.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Begin(Box<Call>),
    Go,
    /// With no bytes, it is the end of the input.
    Stdin,
    /// `to_all` is for one from the terminal, which would have reached the whole process group.
    Signal {
        number: i32,
        to_all: bool,
    },
    /// Nobody reads the caller's stdout any more.
    CloseStdout,
}

/// From the agent to the caller.
#[derive(Serialize, Deserialize)]
pub(super) enum ToCaller {
    Stdout,
    Stderr,
    /// The bytes are a part of the child's notes, of which each is a line of JSON.
    Notes,
    /// The job has taken one more piece of its input.
    TookStdin,
    Ended(Ending),
}

/// From the tool on a host to its caller.
#[derive(Serialize, Deserialize)]
pub enum Note {
    /// The job is in the queue, and waits for this.
    Waiting(String),
    Offer(Offer),
    /// A name that means something on this host.
    Found(Found),
    Namesakes(Tag, Vec<JobTimes>),
    /// When the first of gpu-wait's jobs failed.
    Failed(Timestamp),
}

#[derive(Serialize, Deserialize)]
pub enum Offer {
    Now,
    /// Pre-emptible jobs would have to yield first.
    Soon,
    /// The job has ended here without running. It keeps its record only if it is told to go.
    Never {
        ending: Option<Ending>,
        why: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub name: Tag,
    /// A tag may have jobs on other hosts too.
    pub is_tag: bool,
}

pub(super) fn send(to: &mut impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let line = serde_json::to_vec(&(message, bytes.len()))?;
    to.write_all(&[&line[..], b"\n", bytes].concat())?;
    to.flush()
}

/// `None` at the end, or if what comes is no message.
pub(super) fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<(T, Vec<u8>)> {
    let mut line = Vec::new();
    from.take(LONGEST_MESSAGE).read_until(b'\n', &mut line).ok()?;
    let (message, length): (T, usize) = serde_json::from_slice(&line).ok()?;
    let mut bytes = vec![0; Some(length).filter(|length| *length <= CHUNK)?];
    from.read_exact(&mut bytes).ok()?;
    Some((message, bytes))
}
