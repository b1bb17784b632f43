//! getgpu reserves a GPU by putting a file's mtime in the future. Those files are only read.

use crate::model::{Claim, Device, Inventory, Label, Lifetime, Slot};
use crate::sys::folder::Folder;
use jiff::Timestamp;
use std::path::Path;

pub(crate) fn claims(path: &Path, gpus: &Inventory, now: Timestamp) -> Vec<Claim> {
    let Ok(Some(folder)) = Folder::open(path, true) else { return Vec::new() };
    let claim = |device: &Device| {
        let (owner, expires) =
            folder.stat(&device.index.gpu.to_string()).filter(|(_, until)| *until > now)?;
        let id = format!("getgpu-{}", device.index).replace(':', "-").parse().ok()?;
        let label = Label { command: Some("getgpu".into()), ..Label::default() };
        Some(Claim {
            lifetime: Lifetime::Lease { expires },
            label,
            ..Claim::bare(id, owner, vec![Slot::on(device, None)], now)
        })
    };
    gpus.devices.iter().filter_map(claim).collect()
}
