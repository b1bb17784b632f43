//! `--hosts`: each host waits for the jobs that it has.

use crate::args::WaitArgs;
use crate::status::{GAVE_UP, OUR_FAILURE};
use anyhow::{Result, ensure};
use gpu_core::cli::{gather, warn_from};
use gpu_core::remote::{Heard, Hosts, our_call};
use std::io::{self, Write};

pub fn wait(args: &WaitArgs) -> Result<u8> {
    let hosts = Hosts::call(args.hosts.names(), "gpu-wait", our_call())?;
    let gathered = gather(&hosts, |host, heard| match heard {
        Heard::Stdout(lines) => {
            _ = io::stdout().write_all(&lines).and_then(|()| io::stdout().flush())
        }
        // With --follow, these may be the jobs' own lines.
        Heard::Stderr(lines) if args.follow => _ = io::stderr().write_all(&lines),
        Heard::Stderr(lines) => warn_from(&hosts.names[host], &lines),
        _ => {}
    });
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
