//! What an administrator or a user puts in the way of new claims: hold files and gates.
//! Both fail closed.

use crate::config::Config;
use crate::model::Hold;
use crate::model::device::Inventory;
use crate::model::ids::Index;
use crate::model::list::List;
use crate::sys::wait::Deadline;
use crate::sys::{command, file, text};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const LARGEST_TEXT: usize = 64 << 10;

pub(crate) fn holds(config: &Config, gpus: &Inventory) -> Vec<Hold> {
    let folder = config.folder();
    let mut holds =
        Vec::from_iter(reason(&folder.join("hold")).map(|reason| Hold { device: None, reason }));
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return holds,
        Err(error) => {
            return vec![Hold {
                device: None,
                reason: format!("cannot look for holds in {}: {error}", folder.display()),
            }];
        }
    };
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let Some(list) = name.strip_prefix("hold.").and_then(|list| list.parse::<List>().ok())
        else {
            continue;
        };
        let Some(reason) = reason(&entry.path()) else { continue };
        for device in &gpus.devices {
            let names = [
                (device.index, Some(&device.uuid)),
                (Index::of_gpu(device.index.gpu), device.mig_parent.as_ref()),
            ];
            if list
                .0
                .iter()
                .any(|selector| names.iter().any(|(index, uuid)| selector.matches(*index, *uuid)))
            {
                holds.push(Hold { device: Some(device.uuid.clone()), reason: reason.clone() });
            }
        }
    }
    holds
}

/// `None` if there is no hold at `path`, or only a dangling link.
fn reason(path: &Path) -> Option<String> {
    let content = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Ok(metadata) if metadata.is_file() => {
            file::read_text(path, LARGEST_TEXT).unwrap_or_default()
        }
        _ => String::new(),
    };
    let given = match serde_json::from_str::<serde_json::Map<_, _>>(&content) {
        Ok(fields) => {
            let reason = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case("reason"));
            reason.and_then(|(_, reason)| text::first_line(reason.as_str()?))
        }
        Err(_) => text::first_line(&content),
    };
    Some(given.unwrap_or_else(|| format!("see {}", path.display())))
}

/// Why the first gate that is shut says to wait, if any is.
pub(crate) fn shut_gate(gates: &[String], config: &Config, deadline: Deadline) -> Option<String> {
    gates.iter().find_map(|gate| {
        let limit =
            deadline.left().map_or(config.gate_timeout, |left| left.min(config.gate_timeout));
        let mut command = command::shell(gate);
        if let Ok(path) = std::env::join_paths(search_path(config)) {
            command.env("PATH", path);
        }
        let why = match command::run(&mut command, &[], limit, LARGEST_TEXT) {
            Ok(finished) if finished.status.success() => return None,
            Ok(finished) => text::first_line(&text::decode(&finished.stdout))
                .unwrap_or_else(|| finished.complaint()),
            Err(error) => format!("{error:#}"),
        };
        // Others can read this in the queue, so the gate's arguments stay out of it.
        let program = gate.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
        Some(format!("gate {}: {why}", program.rsplit('/').next().unwrap_or_default()))
    })
}

/// PATH, then the host's own gates, then those that ship with the tools.
fn search_path(config: &Config) -> Vec<PathBuf> {
    let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let shipped = std::env::current_exe()
        .ok()
        .and_then(|exe| Some(exe.parent()?.parent()?.join("share/gpuutils/gates")));
    std::env::split_paths(&inherited)
        .chain([config.folder().join("gates")])
        .chain(shipped)
        .collect()
}
