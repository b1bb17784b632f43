//! The lines of a batch, from its log folder.

use crate::args::Args;
use crate::now::mib;
use anyhow::{Result, bail};
use gpu_core::batch_log::{self, LineState};
use gpu_core::cli;
use gpu_core::model::Tag;
use gpu_core::site::Site;
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, user};
use gpu_core::table::Shown::{Always, Wide};
use gpu_core::table::{Cell, Color, Table};
use std::path::PathBuf;

pub fn list(site: &Site, args: &Args) -> Result<()> {
    let folder = match &args.log_dir {
        Some(folder) => folder.clone(),
        None => folder_of_only_batch(site)?,
    };
    let columns = [
        ("line", Always),
        ("tag", Always),
        ("state", Always),
        ("status", Always),
        ("devices", Always),
        ("elapsed_s", Always),
        ("peak_mem_mib", Always),
        ("log", Always),
        ("command", Always),
        ("id", Wide),
        ("started", Wide),
        ("runs", Wide),
    ];
    let mut lines = batch_log::list(&folder, &site.ledger)?;
    if let Some(line) = lines.first()
        && line.owner != Uid::effective()
        && line.command.is_none()
    {
        let owner = user::name(line.owner);
        cli::warn(format_args!(
            "only {owner} and root can see the commands, and the pending lines"
        ));
    }
    lines.retain(|line| args.includes(line.owner) && args.includes_tag(&line.tag));
    let mut table = Table::new(&args.output, &columns)?;
    // On a terminal, the folder would take the room that the command needs.
    let folder = if table.is_at_a_glance() { PathBuf::new() } else { folder };
    table.may_leave_out(&[]);
    for line in lines {
        let log = line.log.map(|name| folder.join(format!("{name}.out")));
        // A default tag only repeats the line's number, and the command needs its room.
        let number = format!(":{}", line.line);
        let is_news = |tag: &Tag| !(table.is_at_a_glance() && tag.as_str().ends_with(&number));
        let tag = line.tag.filter(is_news);
        table.row(&[
            Cell::Count(line.line as u64),
            Cell::maybe(tag, Cell::text),
            state(line.state),
            Cell::maybe(line.status, |status| Cell::Count(status.into())),
            Cell::maybe(line.devices, Cell::text),
            Cell::maybe(line.elapsed, |elapsed| Cell::Count(elapsed.as_secs())),
            mib(line.peak),
            Cell::maybe(log, |log| Cell::text(log.display())),
            Cell::maybe(line.command, Cell::text),
            Cell::text(line.id),
            Cell::maybe(line.started, Cell::Time),
            Cell::Count(line.runs as u64),
        ])?;
    }
    table.finish()
}

/// Somebody with one batch running need not say where it keeps its logs.
fn folder_of_only_batch(site: &Site) -> Result<PathBuf> {
    let own = gpu_core::ledger::batches::live(&site.ledger)?
        .into_iter()
        .filter(|it| it.owner == Uid::effective());
    let folders: Vec<_> = own.filter_map(|batch| batch.log_dir).collect();
    match &folders[..] {
        [only] => Ok(only.clone()),
        [] => bail!("none of your running batches has a log folder; name one with --log-dir DIR"),
        _ => bail!(
            "several of your batches are running; give --log-dir with one of {}",
            join(folders.iter().map(|folder| folder.display()), ", ")
        ),
    }
}

fn state(state: LineState) -> Cell {
    match state {
        LineState::Running => Cell::Tinted(state.name(), Color::Blue),
        LineState::Succeeded => Cell::Tinted(state.name(), Color::Green),
        LineState::Failed => Cell::Tinted(state.name(), Color::Red),
        _ => Cell::text(state.name()),
    }
}
