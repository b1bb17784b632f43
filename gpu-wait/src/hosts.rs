//! `--hosts`: each host waits for the jobs that it has. A tag's round spans all hosts, so they
//! are first asked which jobs they have under each name, and each is then told of them all.

use crate::args::WaitArgs;
use crate::status::{GAVE_UP, OUR_FAILURE};
use anyhow::{Context, Result, ensure};
use gpu_core::cli::{gather, warn_from};
use gpu_core::model::{JobTimes, Tag};
use gpu_core::remote::{Heard, Hosts, Note, our_call};
use gpu_core::sys::wait::Deadline;
use std::io::{self, Write};

pub fn wait(args: &WaitArgs) -> Result<u8> {
    let mut call = our_call();
    call.namesakes = Some(ask_for_namesakes(args)?);
    let hosts = Hosts::call(args.hosts.names(), "gpu-wait", call)?;
    let mut written = Ok(());
    let gathered = gather(&hosts, |host, heard| match heard {
        Heard::Stdout(lines) if written.is_ok() => {
            written = io::stdout().write_all(&lines).and_then(|()| io::stdout().flush())
        }
        // With --follow, these may be the jobs' own lines.
        Heard::Stderr(lines) if args.follow => _ = io::stderr().write_all(&lines),
        Heard::Stderr(lines) => warn_from(&hosts.names[host], &lines),
        _ => {}
    });
    written.context("cannot write the output")?;
    ensure!(
        !gathered.is_incomplete || Hosts::has_found_all(&args.names, &gathered.found),
        "there may be jobs on a host that does not answer; ask again, or leave it out"
    );
    let statuses = || gathered.statuses.iter().filter(|(_, status)| *status != 0);
    if statuses().any(|(failed_at, status)| failed_at.is_none() && *status != GAVE_UP) {
        return Ok(OUR_FAILURE);
    }
    for name in &args.names {
        let is_found = gathered.found.iter().any(|it| it.name == *name);
        ensure!(is_found, "you have no job with the ID or tag `{name}` on those hosts");
    }
    // A host that has given up has no time, and so comes first.
    Ok(statuses().min().map_or(0, |(_, status)| *status))
}

/// Any trouble with a host shows again when it is asked to wait.
fn ask_for_namesakes(args: &WaitArgs) -> Result<Vec<(Tag, Vec<JobTimes>)>> {
    let (mut found, mut open) = (Vec::new(), args.hosts.names().len());
    if args.names.is_empty() || open == 1 {
        return Ok(found);
    }
    let hosts = Hosts::call(args.hosts.names(), "gpu-wait", our_call())?;
    while open > 0 {
        match hosts.hear(Deadline::Never) {
            Some((_, Heard::Note(Note::Namesakes(name, jobs)))) => found.push((name, jobs)),
            Some((_, Heard::Closed(_))) | None => open -= 1,
            Some(_) => {}
        }
    }
    Ok(found)
}
