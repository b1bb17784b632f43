//! The command line.

use crate::lease::Length;
use clap::CommandFactory;
use clap::parser::ValueSource;
use gpu_core::cli::select::SelectArgs;
use gpu_core::config::{ConfigArgs, positive_duration};
use gpu_core::model::{Note, Tag};
use gpu_core::remote::{self, HostsArgs};
use gpu_core::sys::{Pid, Uid, user};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  eval \"$(gpu-claim -n 2 --pid $$ --format env)\"    two GPUs until this shell ends
  gpu-claim --for 2h --tag debug                    a lease
  gpu-claim --renew --tag debug --for +1h           an hour more, for a gpu-exec job too
  gpu-claim --release debug
  gpu-claim --cancel c4f1a9                         end a job, waiting or running
  gpu-claim -n 4 --from 09:00 --for 2h --tag demo   a booking

Exit status: 0 done, 1 not obtained or no such job (or -E), 2 error.";

/// Wait for GPUs, claim them and print them
#[derive(clap::Parser)]
#[command(name = "gpu-claim", version, after_help = AFTER_HELP, args_override_self = true)]
#[command(mut_arg("hosts", |arg| arg.help("With --cancel: on these hosts, over ssh")))]
pub struct ClaimArgs {
    /// Hold the claim for this long; with --renew, +DUR adds to what is left
    #[arg(long = "for", value_name = "DUR")]
    pub lease: Option<Length>,
    /// Slurm's name for `--for`.
    #[arg(long, hide = true, value_name = "DUR", value_parser = Length::with_unit, overrides_with = "lease")]
    pub time: Option<Length>,
    /// Book from then: 09:00, friday 9am, 2027-03-01 09:00 or +2h
    // The day and the time may come as several words, so that they need no quotes.
    #[arg(long, value_name = "WHEN", num_args = 1..=4, action = clap::ArgAction::Set)]
    pub from: Option<Vec<String>>,
    /// Hold it while the job starts up [default: 30s]
    #[arg(short, long, value_name = "DUR", value_parser = positive_duration)]
    pub startup_time: Option<Duration>,
    /// Hold it until this process ends
    #[arg(long, value_name = "PID")]
    pub pid: Option<Pid>,
    /// Name the claim; the same request again returns it
    #[arg(long, alias = "name")]
    pub tag: Option<Tag>,
    /// Tell others what it is for
    #[arg(long, value_name = "TEXT")]
    pub note: Option<Note>,
    /// Claim the devices that only your own processes use
    #[arg(long, conflicts_with_all = ["mem", "stack", "settle"])]
    pub adopt: bool,
    /// Act for this user (root only)
    #[arg(long, value_name = "NAME", value_parser = user::parse)]
    pub user: Option<Uid>,
    /// Act for the job whose prolog or epilog this is: sge or slurm
    #[arg(long, value_enum, value_name = "KIND", hide_possible_values = true)]
    pub job: Option<Scheduler>,
    /// End the claims named by IDs, prefixes or tags (`-` reads stdin), --tag or -d
    #[arg(long, value_name = "ID", num_args = 0..)]
    pub release: Option<Vec<Tag>>,
    /// Give those leases, jobs or batches --for DUR from now
    #[arg(long, value_name = "ID", num_args = 0..)]
    pub renew: Option<Vec<Tag>>,
    /// End those jobs or batches, or take them out of the queue
    #[arg(long, value_name = "ID", num_args = 0..)]
    pub cancel: Option<Vec<Tag>>,
    /// list (0,1), uuid, id, env, vars or json
    #[arg(long, value_enum, default_value = "list", hide_possible_values = true)]
    pub format: ClaimFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// The exit status for "not obtained"
    #[arg(short = 'E', long, value_name = "N", default_value_t = 1)]
    pub conflict_exit_code: u8,
    /// Do not say why it waits
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub hosts: HostsArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

impl ClaimArgs {
    pub fn length(&self) -> Option<Length> {
        self.lease.or(self.time)
    }
}

/// The long names of the flags on the command line. [`ClaimArgs`] cannot tell those from defaults.
pub fn given_flags() -> Vec<String> {
    let command = ClaimArgs::command();
    let matches = command.clone().get_matches_from(remote::words());
    let mut given = Vec::new();
    for flag in command.get_arguments() {
        if matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
            given.extend(flag.get_long().map(String::from));
        }
    }
    given
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scheduler {
    Sge,
    Slurm,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ClaimFormat {
    List,
    Uuid,
    Id,
    Env,
    Vars,
    Json,
}
