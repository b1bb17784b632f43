//! Hold files, which lie beside the config and stop new claims. A hold that cannot be read
//! still counts.

use super::Config;
use crate::model::{Device, Hold, Index, Inventory, List, Selector, text};
use crate::sys::file;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const LARGEST_TEXT: usize = 64 << 10;

/// An index in a file's name is the host's, which `number_on_host` gives for each device.
pub(crate) fn read(
    config: &Config,
    gpus: &Inventory,
    number_on_host: impl Fn(&Device) -> u32,
) -> Vec<Hold> {
    let folder = config.folder();
    let mut holds =
        Vec::from_iter(reason(&folder.join("hold")).map(|reason| Hold { device: None, reason }));
    let files = match files_for_devices(folder) {
        Ok(files) => files,
        Err(error) if error.kind() == ErrorKind::NotFound => return holds,
        Err(error) => {
            let reason = format!("cannot look for holds in {}: {error}", folder.display());
            return vec![Hold { device: None, reason }];
        }
    };
    for (path, list) in files {
        let Some((list, reason)) = list.zip(reason(&path)) else { continue };
        for device in gpus.devices.iter().filter(|it| names(&list, it, number_on_host(it))) {
            holds.push(Hold { device: Some(device.uuid.clone()), reason: reason.clone() });
        }
    }
    // The folder lists holds in any order, and a waiter rewrites its ticket whenever the list differs.
    holds.sort();
    holds
}

/// The files that look like holds and stop nothing, given that `gpus` are all of the host's.
pub(crate) fn in_vain(config: &Config, gpus: &Inventory) -> Vec<PathBuf> {
    let names_any = |list: &List| {
        gpus.devices.iter().any(|device| names(list, device, device.index.gpu))
            // A GPU that is held because it is broken may have no UUID to show.
            || gpus.faults.iter().any(|fault| {
                list.0.iter().any(|it| it.matches(fault.index, fault.uuid.as_ref()))
                    || (fault.uuid.is_none() && matches!(list.0[..], [Selector::Prefix(_)]))
            })
    };
    let mut files = files_for_devices(config.folder()).unwrap_or_default();
    files.retain(|(_, list)| !list.as_ref().is_some_and(names_any));
    files.into_iter().map(|(path, _)| path).collect()
}

/// Each `hold.LIST`, with its list if that is one. `hold.gpu0` is read as `hold.0`.
fn files_for_devices(folder: &Path) -> io::Result<Vec<(PathBuf, Option<List>)>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()?.flatten() {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let Some(list) = name.strip_prefix("hold.") else { continue };
        let numbered = list.strip_prefix("gpu").filter(|rest| rest.starts_with(char::is_numeric));
        files.push((entry.path(), numbered.unwrap_or(list).parse().ok()));
    }
    Ok(files)
}

fn names(list: &List, device: &Device, gpu: u32) -> bool {
    list.0.iter().any(|selector| {
        selector.matches(Index { gpu, ..device.index }, Some(&device.uuid))
            || selector.matches(Index::of_gpu(gpu), device.mig_parent.as_ref())
    })
}

/// The reason that the hold at `path` gives. It is `None` if there is no file, or a dangling link.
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
