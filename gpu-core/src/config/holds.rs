//! Hold files, which lie beside the config and stop new claims. A hold that cannot be read
//! still counts.

use super::Config;
use crate::model::{Device, Hold, Index, Inventory, List, text};
use crate::sys::file;
use std::io::ErrorKind;
use std::path::Path;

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
            let gpu = number_on_host(device);
            let names = [
                (Index { gpu, ..device.index }, Some(&device.uuid)),
                (Index::of_gpu(gpu), device.mig_parent.as_ref()),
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
    // The folder lists holds in any order, and a waiter rewrites its ticket whenever the list differs.
    holds.sort();
    holds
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
