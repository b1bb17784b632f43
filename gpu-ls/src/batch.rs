//! The lines of a batch, from its log folder.

use crate::args::LsArgs;
use anyhow::{Result, bail};
use gpu_core::batch_log::{self, LineReport, LineState};
use gpu_core::cli;
use gpu_core::site::Site;
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, user};
use gpu_core::table::{Cell, Color, ColumnList, Squeeze, Table};
use std::path::{Path, PathBuf};

pub fn list(site: &Site, args: &LsArgs) -> Result<()> {
    let folder = match &args.log_dir {
        Some(folder) => folder.clone(),
        None => folder_of_only_batch(site)?,
    };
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
    // On a terminal, the command needs the room that the folder would take, or a default tag,
    // which only repeats the line's number.
    let is_at_a_glance = args.output.is_at_a_glance();
    let folder = if is_at_a_glance { PathBuf::new() } else { folder };
    for line in lines.iter_mut().filter(|_| is_at_a_glance) {
        line.tag.take_if(|tag| tag.as_str().ends_with(&format!(":{}", line.line)));
    }

    let mut columns = ColumnList::<LineReport>::default();
    columns.add("line", |line| line.line);
    columns.add("tag", |line| line.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("state", |line| state(line.state));
    columns.add("status", |line| line.status.map(u32::from));
    columns.add("devices", |line| line.devices.clone()).heading("gpus");
    columns.add("elapsed_s", |line| line.elapsed);
    columns.add("peak_mem_mib", |line| line.peak).heading("peak");
    columns.add("log", |line| log(line, &folder)).squeeze(Squeeze::CutMiddle);
    columns.add("command", |line| line.command.clone());
    columns.add("id", |line| line.id.clone()).wide();
    columns.add("started", |line| line.started).wide();
    columns.add("runs", |line| line.runs).wide();
    columns.spare = Some(vec![]);
    Table::new(&args.output, &columns, &lines)?.finish()
}

fn log(line: &LineReport, folder: &Path) -> Option<String> {
    Some(folder.join(format!("{}.out", line.log.as_ref()?)).display().to_string())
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
        LineState::Running => Cell::Tinted(state.name().into(), Color::Blue),
        LineState::Succeeded => Cell::Tinted(state.name().into(), Color::Green),
        LineState::Failed => Cell::Tinted(state.name().into(), Color::Red),
        _ => Cell::text(state.name()),
    }
}
