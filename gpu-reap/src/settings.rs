//! The flags over the config's `[reap]` section.

use crate::args::{ReapArgs, duration_or_never};
use crate::judge::spare::Exemptions;
use crate::notify::way::Way;
use crate::sources::Source;
use anyhow::{Context, Result, ensure};
use gpu_core::config::{
    Config, Review, absolute_path, any_text, long_duration, positive_duration,
    positive_long_duration, truth,
};
use gpu_core::model::parse_duration;
use gpu_core::sys::{Uid, user};
use std::path::PathBuf;
use std::time::Duration;

pub struct ReapSettings {
    pub sources: Vec<Source>,
    pub kill: bool,
    pub watching: bool,
    pub interval: Duration,
    pub grace: Duration,
    pub kill_after: Duration,
    pub unused: Option<Duration>,
    pub idle: Option<Duration>,
    pub exemptions: Exemptions,
    pub ways: Vec<Way>,
    pub terminals: PathBuf,
}

impl ReapSettings {
    fn new(args: &ReapArgs, config: &Config) -> Result<Self> {
        let (mut settings, review) = Self::read(args, config);
        review.fail_on_a_mistake().with_context(|| format!("{}: [reap]", config.path.display()))?;
        ensure!(
            !args.kill || !settings.sources.is_empty(),
            "--kill must be told what reserves a GPU; add --source claims, slurm, sge or exec:CMD"
        );
        if settings.sources.is_empty() {
            settings.sources.push(Source::Claims);
        }
        Ok(settings)
    }

    fn read(args: &ReapArgs, config: &Config) -> (Self, Review) {
        let mut file = config.reap.clone();
        let sendmail = file.one("sendmail", absolute_path).unwrap_or("/usr/sbin/sendmail".into());
        let syslog = file.one("syslog_socket", absolute_path).unwrap_or("/dev/log".into());
        let terminals = file.one("terminals", absolute_path).unwrap_or("/dev/pts".into());
        let sources = flags_or(&args.source, file.many("sources", str::parse));
        let interval = args.query_interval.or(file.one("query_interval", positive_duration));
        let grace = args.grace.or(file.one("grace", parse_duration));
        let kill_after = args.kill_after.or(file.one("kill_after", duration_or_never));
        let unused = args.unused.or(file.one("unused", positive_long_duration));
        // A single run has to watch for that long, so the setting must not hold up a listing.
        let idle = args.idle.or(file.one("idle", positive_long_duration).filter(|_| args.watch));
        let exemptions = Exemptions {
            first_ordinary_user: first_ordinary_user(),
            users: flags_and(&args.spare_user, file.many("spare_users", user::parse)),
            commands: flags_and(&args.spare_command, file.many("spare_commands", any_text)),
            kill_containers: file.one("containers", truth).unwrap_or(false) || args.containers,
            overstay: args.overstay.or(file.one("overstay", long_duration)),
        };
        let admins = flags_or(&args.notify_email, file.many("notify_email", str::parse));
        let command = args.notify_command.clone().or(file.one("notify_command", any_text));
        let mut ways = vec![Way::Syslog(syslog), Way::Mail { sendmail, admins }];
        ways.extend(command.map(Way::Command));
        let settings = Self {
            sources,
            kill: args.kill,
            watching: args.watch,
            interval: interval.unwrap_or(Duration::from_secs(2)),
            grace: grace.unwrap_or(Duration::from_secs(60)),
            kill_after: kill_after.unwrap_or(Duration::from_secs(30)),
            unused,
            idle,
            exemptions,
            ways,
            terminals,
        };
        (settings, file.finish())
    }
}

pub fn load(args: &ReapArgs) -> Result<(Config, ReapSettings)> {
    let mut config = gpu_core::cli::load_config(&args.files)?;
    config.sge_resource = args.sge_resource.clone().unwrap_or(config.sge_resource);
    let settings = ReapSettings::new(args, &config)?;
    Ok((config, settings))
}

/// The mistakes under `[reap]`, any of which would keep gpu-reap from starting.
pub fn mistakes_in(config: &Config) -> Vec<String> {
    let no_flags = <ReapArgs as clap::Parser>::parse_from(["gpu-reap"]);
    ReapSettings::read(&no_flags, config).1.mistakes
}

fn flags_or<T: Clone>(flags: &[T], file: Option<Vec<T>>) -> Vec<T> {
    if flags.is_empty() { file.unwrap_or_default() } else { flags.to_vec() }
}

/// A flag must not take away the protection that the config gives.
fn flags_and<T: Clone>(flags: &[T], file: Option<Vec<T>>) -> Vec<T> {
    [flags, &file.unwrap_or_default()].concat()
}

fn first_ordinary_user() -> Uid {
    let definitions = std::fs::read_to_string("/etc/login.defs").unwrap_or_default();
    let defined = definitions
        .lines()
        .find_map(|line| line.trim().strip_prefix("UID_MIN")?.trim().parse().ok());
    Uid(defined.unwrap_or(1000))
}
