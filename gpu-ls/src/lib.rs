//! gpu-ls: list the state of the host.

mod args;
mod batch;
mod check;
mod claims;
mod devices;
mod hosts;
mod jobs;
mod memory;
mod metrics;
mod now;
mod past;
mod plan;
mod procs;
mod queue;
mod timeline;
mod watch;
mod when;

use anyhow::{Result, ensure};
use args::{LsArgs, LsFormat, Topic};
use check::ReapCheck;
use clap::ColorChoice;
use gpu_core::cli;
use gpu_core::config::Config;
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;

pub fn run(reap_check: ReapCheck) -> u8 {
    cli::main("gpu-ls", 2, |args| list(args, reap_check))
}

pub fn command() -> clap::Command {
    <LsArgs as clap::CommandFactory>::command()
}

fn list(mut args: LsArgs, reap_check: ReapCheck) -> Result<u8> {
    let is_past = matches!(args.table, Topic::History | Topic::Usage | Topic::Jobs);
    ensure!(
        args.table == Topic::Jobs || args.names.is_empty(),
        "only `jobs` takes names; pick rows with --tag"
    );
    let until = args.horizon()?;
    let is_plan = args.table == Topic::Plan;
    ensure!(
        is_past || args.since.or(until.filter(|_| !is_plan)).is_none(),
        "--since and --until are for the past; add `history` or `usage`"
    );
    ensure!(
        !is_plan || until.is_none_or(|until| until > Timestamp::now()),
        "the plan begins now; give --until a time to come, such as +8h"
    );
    ensure!(
        args.table != Topic::Usage || args.tag.is_none(),
        "usage is counted by user and not by tag; `gpu-ls history --tag TAG` lists a tag's jobs"
    );
    ensure!(
        args.table == Topic::Batch || args.log_dir.is_none(),
        "--log-dir is for a batch's lines; add `batch`"
    );
    if args.table == Topic::Check && !args.hosts.are_to_be_asked() {
        let is_plain =
            args.format.is_none() && args.output.is_aligned() && args.output.columns.is_empty();
        ensure!(
            is_plain && !args.watch && !args.me && !args.is_filtered(),
            "check is no table; give it alone"
        );
        return check::run(Config::load(&args.files), reap_check);
    }
    if args.me {
        args.user = Some(Uid::effective());
    }
    match args.color {
        Some(ColorChoice::Always) => gpu_core::table::force_colour(true),
        Some(ColorChoice::Never) => gpu_core::table::force_colour(false),
        Some(ColorChoice::Auto) | None => {}
    }
    args.output.csv |= args.format == Some(LsFormat::Csv);
    args.output.json |= args.format == Some(LsFormat::Json);
    args.output.tsv = args.format == Some(LsFormat::Tsv);
    args.output.short = args.format == Some(LsFormat::Short);
    if args.hosts.are_to_be_asked() {
        return if args.watch {
            watch::run_on_hosts(&mut args).map(|()| 0)
        } else {
            hosts::list(&args)
        };
    }
    let mut site = Site::new(Config::load(&args.files).inspect(cli::warn_of_mistakes)?);
    match args.table {
        _ if args.format == Some(LsFormat::Prometheus) => {
            let whole =
                !is_past && !args.is_filtered() && !args.watch && args.output.columns.is_empty();
            ensure!(
                whole,
                "the metrics describe the whole host as it is now; give --format prometheus alone"
            );
            let host = now::survey_even_without_driver(&mut site)?;
            metrics::print(&site, &host)
        }
        _ if args.watch => watch::run(&mut site, &mut args),
        Topic::History => past::history(&site, &args),
        Topic::Usage => past::usage(&site, &args),
        Topic::Jobs => jobs::table(&site, &args)?.finish(),
        Topic::Batch => batch::list(&site, &args),
        Topic::Check => unreachable!("it needs no site"),
        Topic::Devices => {
            let host = now::survey(&mut site, Gpus::Read(Deadline::Never))?;
            devices::table(&site, &host, &args)?.finish()
        }
        Topic::Plan => {
            let host = now::survey(&mut site, Gpus::Read(Deadline::Never))?;
            timeline::print(&site, &host, &args)
        }
        Topic::Procs => {
            let host = now::survey(&mut site, Gpus::Read(Deadline::Never))?;
            procs::left_out(&host).for_each(cli::warn);
            procs::table(&host, &args)?.finish()
        }
        Topic::Claims => {
            let host = now::survey_even_without_driver(&mut site)?;
            claims::table(&site, &host, &args)?.finish()
        }
        Topic::Queue => {
            let host = now::survey_even_without_driver(&mut site)?;
            queue::table(&site, &host, &args)?.finish()
        }
    }?;
    Ok(0)
}
