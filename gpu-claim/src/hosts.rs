//! `--cancel --hosts`: each host cancels what it has of that name.

use crate::mode::Target;
use crate::named::with_stdin;
use anyhow::{Result, bail, ensure};
use gpu_core::cli::{self, gather, warn_from};
use gpu_core::model::Tag;
use gpu_core::remote::{Heard, Hosts, HostsArgs, our_call};

/// Returns false if a name means nothing on any host.
pub fn cancel(targets: &[Target], hosts: &HostsArgs, is_quiet: bool) -> Result<bool> {
    let mut names: Vec<Tag> = Vec::new();
    let mut call = our_call();
    call.words.retain(|word| word != "-" && word != "--cancel=-");
    for target in with_stdin(targets)? {
        match target {
            // The hosts get no stdin, so each name is added. One that is there twice does no harm.
            Target::Name(name) => {
                call.words.push(format!("--cancel={name}").into());
                names.push(name);
            }
            Target::Tag(tag) => names.push(tag),
            Target::Devices(_) => {
                bail!("each host has its own GPUs; with --hosts give an ID or a tag")
            }
        }
    }
    if names.is_empty() {
        return Ok(true);
    }
    let hosts = Hosts::call(hosts.names(), "gpu-claim", call)?;
    let gathered = gather(&hosts, |host, heard| {
        if let Heard::Stderr(lines) = heard {
            warn_from(&hosts.names[host], &lines);
        }
    });
    ensure!(
        gathered.statuses.iter().all(|(_, status)| *status == 0)
            && (!gathered.is_incomplete || Hosts::has_found_all(&names, &gathered.found)),
        "not every host has done so, and a job may be left there; try again"
    );
    names.retain(|name| gathered.found.iter().all(|it| it.name != *name));
    for name in names.iter().filter(|_| !is_quiet) {
        cli::warn(format_args!(
            "nothing cancelled: you have nothing with the ID or tag `{name}` on those hosts"
        ));
    }
    Ok(names.is_empty())
}
