//! The command line.

use gpu_core::cli::select::SelectArgs;
use gpu_core::config::ConfigArgs;
use gpu_core::model::parse_duration;
use std::time::Duration;

const AFTER_HELP: &str = "\
Without -n it prints every such GPU, and without -w it does not wait.

Examples:
  gpu-idle                        every idle GPU, an index a line
  gpu-idle -q -n 2 && echo yes    are two free?
  gpu-idle --why --mem 20G        why a 20G share would or would not fit on each

Exit status: 0 found, 1 not found, 2 error.";

/// Print the GPUs that a request could have now, without claiming them
#[derive(clap::Parser)]
#[command(name = "gpu-idle", version, after_help = AFTER_HELP, args_override_self = true)]
#[command(mut_arg("count", |arg| arg.help("How many, all or nothing: N, MIN-MAX or `all` [default: every free one]")))]
pub struct IdleArgs {
    /// lines, list (0,1), uuid or json
    #[arg(long, value_enum, default_value = "lines", hide_possible_values = true)]
    pub format: IdleFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Print nothing; only set the exit status
    #[arg(short, long)]
    pub quiet: bool,
    /// For a job with this time limit; 0 is for one that takes none
    #[arg(short, long, value_name = "DUR", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Explain each device instead
    #[arg(long, conflicts_with_all = ["quiet", "format", "json"])]
    pub why: bool,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum IdleFormat {
    Lines,
    List,
    Uuid,
    Json,
}
