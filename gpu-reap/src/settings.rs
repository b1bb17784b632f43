//! The flags over the config's `[reap]` section.

use crate::args::{Args, duration_or_never};
use crate::notify::Notifier;
use crate::source::Source;
use crate::spare::Exemptions;
use anyhow::{Context, Result, ensure};
use gpu_core::config::{
    Config, absolute_path, long_duration, positive_duration, positive_long_duration, truth,
};
use gpu_core::model::parse_duration;
use gpu_core::sys::{Uid, user};
use std::time::Duration;

pub struct Settings {
    pub sources: Vec<Source>,
    pub kill: bool,
    pub interval: Duration,
    pub grace: Duration,
    pub kill_after: Duration,
    pub unused: Option<Duration>,
    pub idle: Option<Duration>,
    pub exemptions: Exemptions,
    pub notifier: Notifier,
}

impl Settings {
    pub fn new(args: &Args, config: &Config) -> Result<Self> {
        let mut settings = Self::read(args, config)
            .with_context(|| format!("{}: [reap]", config.path.display()))?;
        ensure!(
            !args.kill || !settings.sources.is_empty(),
            "--kill must be told what reserves a GPU; add --source claims, slurm, sge or exec:CMD"
        );
        if settings.sources.is_empty() {
            settings.sources.push(Source::Claims);
        }
        Ok(settings)
    }

    fn read(args: &Args, config: &Config) -> Result<Self> {
        let mut file = config.reap.clone();
        let seconds = Duration::from_secs;
        let text = |text: &str| Ok(text.to_owned());
        let mut path = |key, default: &str| {
            anyhow::Ok(file.one(key, absolute_path)?.unwrap_or_else(|| default.into()))
        };
        let (sendmail, syslog, terminals) = (
            path("sendmail", "/usr/sbin/sendmail")?,
            path("syslog_socket", "/dev/log")?,
            path("terminals", "/dev/pts")?,
        );
        let settings = Self {
            sources: flags_or(&args.source, file.many("sources", str::parse)?),
            kill: args.kill,
            interval: args
                .query_interval
                .or(file.one("query_interval", positive_duration)?)
                .unwrap_or(seconds(2)),
            grace: args.grace.or(file.one("grace", parse_duration)?).unwrap_or(seconds(60)),
            kill_after: args
                .kill_after
                .or(file.one("kill_after", duration_or_never)?)
                .unwrap_or(seconds(30)),
            unused: args.unused.or(file.one("unused", positive_long_duration)?),
            // A single run has to watch for that long, so the setting must not hold up a listing.
            idle: args.idle.or(file.one("idle", positive_long_duration)?.filter(|_| args.watch)),
            exemptions: Exemptions {
                first_ordinary_user: first_ordinary_user(),
                // The flags and the config add up, since a flag must not take away the protection
                // that the config gives.
                users: [
                    args.spare_user.clone(),
                    file.many("spare_users", user::parse)?.unwrap_or_default(),
                ]
                .concat(),
                commands: [
                    args.spare_command.clone(),
                    file.many("spare_commands", text)?.unwrap_or_default(),
                ]
                .concat(),
                kill_containers: file.one("containers", truth)?.unwrap_or(false) || args.containers,
                overstay: args.overstay.or(file.one("overstay", long_duration)?),
            },
            notifier: Notifier {
                admins: flags_or(&args.notify_email, file.many("notify_email", str::parse)?),
                command: args.notify_command.clone().or(file.one("notify_command", text)?),
                sendmail,
                syslog,
                terminals,
            },
        };
        file.finish()?;
        Ok(settings)
    }
}

fn flags_or<T: Clone>(flags: &[T], file: Option<Vec<T>>) -> Vec<T> {
    if flags.is_empty() { file.unwrap_or_default() } else { flags.to_vec() }
}

fn first_ordinary_user() -> Uid {
    let definitions = std::fs::read_to_string("/etc/login.defs").unwrap_or_default();
    let defined = definitions
        .lines()
        .find_map(|line| line.trim().strip_prefix("UID_MIN")?.trim().parse().ok());
    Uid(defined.unwrap_or(1000))
}
