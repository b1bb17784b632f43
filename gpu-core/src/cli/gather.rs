//! Running a tool on several hosts, and taking in what each has to say.

use super::stderr::{unprefixed, warn};
use crate::remote::{Found, Heard, Hosts, Note};
use crate::sys::wait::Deadline;
use jiff::Timestamp;

#[derive(Default)]
pub struct Gathered {
    /// The status of each host that answered, with the time of its first failure if it told one.
    pub statuses: Vec<(Option<Timestamp>, u8)>,
    pub found: Vec<Found>,
    pub is_incomplete: bool,
}

/// Keeps back the end of a stream until it is a whole line, so that hosts' lines are not mixed.
#[derive(Clone, Default)]
pub struct WholeLines(Vec<u8>);

impl WholeLines {
    pub fn take_in(&mut self, bytes: &[u8]) -> Vec<u8> {
        let known = self.0.len();
        self.0.extend(bytes);
        let end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| known + end + 1);
        self.0.drain(..end).collect()
    }

    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// Says these lines of a host's stderr, with its name.
pub fn warn_from(host: &str, lines: &[u8]) {
    for line in String::from_utf8_lossy(lines).lines() {
        warn(format_args!("{host}: {}", unprefixed(line)));
    }
}

/// Waits until every host has finished, and names each that does not answer. `take` is given the
/// whole lines of each host's stdout and stderr.
pub fn gather(hosts: &Hosts, mut take: impl FnMut(usize, Heard)) -> Gathered {
    let count = hosts.names.len();
    let mut streams = vec![[WholeLines::default(), WholeLines::default()]; count];
    let (mut gathered, mut failed_at, mut open) = (Gathered::default(), vec![None; count], count);
    while open > 0
        && let Some((host, heard)) = hosts.hear(Deadline::Never)
    {
        let [stdout, stderr] = &mut streams[host];
        match heard {
            Heard::Stdout(bytes) => take(host, Heard::Stdout(stdout.take_in(&bytes))),
            Heard::Stderr(bytes) => take(host, Heard::Stderr(stderr.take_in(&bytes))),
            Heard::Note(Note::Found(found)) => gathered.found.push(found),
            Heard::Note(Note::Failed(time)) => failed_at[host] = Some(time),
            Heard::Note(_) | Heard::TookStdin => {}
            Heard::Ended(ending) => {
                gathered.statuses.push((failed_at[host], ending.status().unwrap_or(u8::MAX)));
            }
            Heard::Closed(trouble) => {
                open -= 1;
                take(host, Heard::Stdout(stdout.rest()));
                take(host, Heard::Stderr(stderr.rest()));
                if let Some(trouble) = trouble {
                    warn(format_args!("{} does not answer: {trouble}", hosts.names[host]));
                    gathered.is_incomplete = true;
                }
            }
        }
    }
    gathered
}
