//! The variable of a site's own choosing: a list of each device's `export`, or else its index.

use crate::model::text::join;
use crate::model::{DeviceSpec, Index, Inventory, Slot, Uuid, Visible};
use crate::probe::declared::show_real_uuids;
use crate::probe::vendor::Spelling;

fn entry(index: Index, uuid: Option<&Uuid>, gpus: &Inventory) -> String {
    let export = uuid.and_then(|uuid| gpus.details.get(uuid)?.export.clone());
    export.unwrap_or_else(|| index.to_string())
}

pub(in crate::probe) fn list(slots: &[Slot], gpus: &Inventory, spelling: Spelling) -> String {
    if spelling == Spelling::Uuids && !slots.iter().any(|slot| passes_for_a_number(&slot.uuid)) {
        return show_real_uuids(slots);
    }
    let name = |slot: &Slot| match gpus.names().find(|(_, uuid)| *uuid == Some(&slot.uuid)) {
        Some((index, uuid)) => entry(index, uuid, gpus),
        // Its old index may be another device's by now.
        None => "absent".into(),
    };
    join(slots.iter().map(name), ",")
}

/// A runtime may read only the leading digits, and take the address 0000-9a-00-0 for device 0.
fn passes_for_a_number(uuid: &Uuid) -> bool {
    uuid.as_str().starts_with(|first: char| first.is_ascii_digit())
}

/// An `export` may have several entries, as for a chip's two cores. All of them must be listed.
pub(in crate::probe) fn inherited(selection: &DeviceSpec, gpus: &Inventory) -> Option<Visible> {
    let (variable, value) = selection.inherited.first()?.clone();
    let listed: Vec<&str> = value.split(',').map(str::trim).collect();
    let is_listed = |&(index, uuid): &(Index, Option<&Uuid>)| {
        entry(index, uuid, gpus).split(',').all(|part| listed.contains(&part))
            || uuid
                .is_some_and(|uuid| !passes_for_a_number(uuid) && listed.contains(&uuid.as_str()))
    };
    let devices = gpus.names().filter(is_listed).map(|(index, _)| index).collect();
    Some(Visible { devices, variable, value })
}
