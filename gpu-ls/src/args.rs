//! The command line.

use gpu_core::cli::table::OutputArgs;
use gpu_core::config::ConfigArgs;
use gpu_core::sys::{Uid, user};

const AFTER_HELP: &str = "\
Examples:
  gpu-ls                                   the devices
  gpu-ls procs --csv
  gpu-ls claims --user alice -o id,devices,expires

Exit status: 0 listed, 2 error.";

/// List the GPUs, and who uses, holds and waits for them
#[derive(clap::Parser)]
#[command(name = "gpu-ls", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct Args {
    /// What to list
    #[arg(value_enum, default_value = "devices")]
    pub table: Subject,
    /// Only this user's rows
    #[arg(long, value_name = "NAME", value_parser = user::parse)]
    pub user: Option<Uid>,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Subject {
    Devices,
    Procs,
    Claims,
    Queue,
}

impl Args {
    pub fn includes(&self, user: Uid) -> bool {
        self.user.is_none_or(|wanted| wanted == user)
    }
}
