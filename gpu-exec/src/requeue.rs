//! A single command, which with `--requeue` waits again each time that it is pre-empted.

use crate::args::Args;
use crate::status::Ending;
use crate::{descendants, entry, job};
use anyhow::Result;
use gpu_core::config::Config;
use gpu_core::sys::{Uid, user};
use gpu_core::{Site, cli};

pub fn run(mut args: Args, config: Config) -> Result<Ending> {
    let mut ask = args.select.ask(&config, Uid::effective())?;
    let mut site = Site::new(config);
    // The deadline is fixed here, so that it covers all of the runs.
    let allowance = job::plan(&mut site, &mut ask, &args)?;
    let mut preempted = None;
    loop {
        let report = job::run(&mut site, &ask, &allowance, &args, None, |_| Ok(()))?;
        let asker = match report.ending {
            Ending::Preempted(asker) => user::name(asker),
            // The status for "not obtained" would say that nothing has run.
            Ending::NotObtained => return Ok(preempted.unwrap_or(report.ending)),
            ending => return Ok(ending),
        };
        if !args.requeue || report.was_told_to_end || ask.deadline.passed() {
            cli::warn(format_args!("the job was pre-empted by {asker}"));
            return Ok(report.ending);
        }
        if !args.quiet {
            cli::warn(format_args!("the job was pre-empted by {asker}, and waits again"));
        }
        preempted = Some(report.ending);
        args.restarts += 1;
        // As in the first wait, Ctrl-C must end us, and what a gate leaves is no part of the job.
        descendants::stop_adopting_orphans()?;
        entry::state().restore_signal_mask();
    }
}
