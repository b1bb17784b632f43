//! From flags to the devices that they permit, or to why this host can never meet them.

use super::obstacle::grouped;
use super::scope::live_parent;
use super::stay::check_nested;
use crate::model::text::{count_gpus, name_gpus};
use crate::model::{
    Claim, Count, Device, DeviceSpec, Host, Index, Inventory, List, Mib, Request, Selector, Terms,
    Uuid, Visible,
};
use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

/// A claim lists all that enclose it, so a script that calls itself must be stopped somewhere.
const DEEPEST_NESTING: usize = 64;
const LONGEST_MODEL: usize = 256;

/// Why the selection names no device at all, if so. That is an answer, not an error.
pub(crate) fn names_nothing(selection: &DeviceSpec, gpus: &Inventory) -> Option<String> {
    if [&selection.exactly, &selection.among].into_iter().flatten().any(|list| list.0.is_empty()) {
        return Some("the list of devices is empty".into());
    }
    let Visible { devices, variable, value } = selection.visible_among(gpus)?;
    let message = || format!("{variable}=\"{value}\" hides every GPU; unset it to choose from all");
    devices.is_empty().then(message)
}

pub fn resolve(selection: &DeviceSpec, host: &Host) -> Result<Request> {
    let gpus = &host.gpus;
    ensure!(selection.count != Some(Count::NONE), "only a job can have -n 0; give 1 or more");
    ensure!(
        gpus.names().next().is_some(),
        "the driver reports no GPU; check that its own tools list one"
    );
    let terms = &selection.terms;
    check_named_parent(selection, host)?;
    let parent = parent(selection, host);
    ensure!(
        parent.is_none_or(|parent| parent.ancestors.len() + 1 < DEEPEST_NESTING),
        "claims nest at most {DEEPEST_NESTING} deep; look for a script that calls itself"
    );
    ensure!(
        selection.model.as_ref().is_none_or(|model| model.len() <= LONGEST_MODEL),
        "--model takes at most {LONGEST_MODEL} bytes; give a part of a name that `gpu-ls` shows"
    );
    let named = selection.exactly.as_ref().or(selection.among.as_ref());
    let listed = match named {
        Some(list) => find_all(list, gpus, selection.exactly.is_some())?,
        None => gpus.names().map(|(index, _)| index).collect(),
    };
    let filter = DeviceFilter::new(selection, gpus, parent)?;
    let (mut permitted, mut refusals) = (Vec::new(), Vec::new());
    for index in &listed {
        match filter.admit(*index) {
            Ok(device) => permitted.push(device),
            Err(why) if selection.exactly.is_some() => {
                if let Some(parent) = filter.parent_without(*index) {
                    bail!("asked for GPU {index}, but {}", filter.inside(parent));
                }
                bail!("GPU {index} {}; ask for another", why.of(1))
            }
            Err(why) => refusals.push((*index, why)),
        }
    }

    let (min, max) = match selection.count {
        _ if selection.exactly.is_some() => (listed.len(), listed.len()),
        None => (1, 1),
        Some(Count::Between(min, max)) => (min, max),
        Some(Count::All) => {
            let on_hold =
                |device: &&Device| host.hold_on(device).is_some() && heeds_holds(selection, host);
            if !permitted.iter().all(on_hold) {
                permitted.retain(|device| !on_hold(device));
            }
            let gpus = permitted.iter().filter(|device| device.index.mig.is_none()).count();
            let all = if gpus > 0 { gpus } else { permitted.len().max(1) };
            (all, all)
        }
    };
    let together = permitted.iter().filter(|device| min == 1 || device.index.mig.is_none()).count();
    if together < min {
        ensure!(
            permitted.len() < min,
            "asked for {min} GPUs, but a process can use only one {}; ask for one",
            name_of_part(permitted.iter().find(|it| it.index.mig.is_some()).map(|it| &it.uuid))
        );
        bail!(filter.too_few(min, permitted.len(), &refusals));
    }
    check_caps(terms, min, parent.is_some())?;
    let request = Request {
        min,
        max,
        candidates: permitted.iter().map(|device| device.uuid.clone()).collect(),
        ordered: named.is_some(),
        ancestors: parent.map(Claim::lineage).unwrap_or_default(),
        terms: terms.clone(),
        arrived: Timestamp::MAX,
    };
    check_nested(host, &request)?;
    Ok(request)
}

pub(crate) fn check_caps(terms: &Terms, count: usize, is_nested: bool) -> Result<()> {
    if let Some(cap) = terms.binding_caps(is_nested).find(|cap| count > cap.devices) {
        let limit =
            if cap.group.is_some() { "--max-gpus" } else { "this host's max_gpus_per_user" };
        bail!("asked for {count} GPUs, but {limit} is {}; ask for fewer", cap.devices);
    }
    Ok(())
}

/// `--claim` must name one live claim of the caller's. An inherited GPU_CLAIM need not, since a
/// shell keeps it after the claim has ended.
pub fn check_named_parent(selection: &DeviceSpec, host: &Host) -> Result<()> {
    let Some(name) = &selection.parent_tag else { return Ok(()) };
    ensure!(
        host.claim_named(name, selection.terms.owner)?.is_some(),
        "you have no claim with the ID or tag `{name}`, or it has ended; \
         choose one from `gpu-ls claims`, or leave out --claim"
    );
    Ok(())
}

/// What to call a partition of a GPU. Its UUID begins with its maker's word for one.
fn name_of_part(uuid: Option<&Uuid>) -> String {
    uuid.and_then(Uuid::kind).map_or("partition".into(), |kind| format!("{kind} instance"))
}

/// Whether a hold on the whole host keeps the request out, whatever the devices are doing.
pub(crate) fn is_on_hold(selection: &DeviceSpec, host: &Host) -> bool {
    host.holds.iter().any(|hold| hold.device.is_none()) && heeds_holds(selection, host)
}

fn heeds_holds(selection: &DeviceSpec, host: &Host) -> bool {
    !selection.terms.passes_holds && parent(selection, host).is_none()
}

pub(crate) fn parent<'a>(selection: &DeviceSpec, host: &'a Host) -> Option<&'a Claim> {
    let owner = selection.terms.owner;
    let by_tag = || host.claim_named(selection.parent_tag.as_ref()?, owner).ok()?;
    let found = live_parent(host, owner, selection.parent.as_slice()).or_else(by_tag)?;
    // A request may wait for those of a booking's devices that it has yet to get.
    host.booking(&found.id).or(Some(found))
}

fn find_all(list: &List, gpus: &Inventory, exactly: bool) -> Result<Vec<Index>> {
    let mut all = Vec::new();
    for selector in &list.0 {
        let found = selector.find(gpus)?;
        // A lost device has no UUID to match, and must not spoil a choice among the rest.
        let maybe_lost = !exactly && gpus.faults.iter().any(|fault| fault.uuid.is_none());
        ensure!(
            !found.is_empty() || maybe_lost,
            "there is no GPU {selector} here; `gpu-ls` lists them"
        );
        for index in found {
            let uuid = gpus.names().find(|(named, _)| *named == index).and_then(|(_, uuid)| uuid);
            let is_part = match selector {
                Selector::Index(named) => *named != index,
                Selector::Prefix(_) => {
                    !selector.matches(index, uuid) && !selector.is_path_of(uuid, gpus)
                }
            };
            ensure!(
                !(exactly && is_part),
                "GPU {} is split into {}s; name one, such as {index}",
                index.gpu,
                name_of_part(uuid)
            );
            if !all.contains(&index) {
                all.push(index);
            }
        }
    }
    Ok(all)
}

/// Why a device can never be had.
#[derive(Clone, PartialEq)]
enum Refusal {
    /// What it is, in words that follow both "is" and "are".
    Is(String),
    OtherModel {
        name: String,
        wanted: String,
    },
    /// It has only this much.
    TooSmall(Mib),
}

impl Refusal {
    /// The words that follow "GPU 0", or "GPUs 0,1".
    fn of(&self, count: usize) -> String {
        let (is, has, each) = if count == 1 { ("is", "has", "") } else { ("are", "have", " each") };
        match self {
            Self::Is(what) => format!("{is} {what}"),
            Self::OtherModel { name, wanted } => format!("{is}{each} a {name}, not a {wanted}"),
            Self::TooSmall(room) => format!("{has} only {room}{each}"),
        }
    }
}

/// The limits on a selection that waiting would not lift.
struct DeviceFilter<'a> {
    selection: &'a DeviceSpec,
    gpus: &'a Inventory,
    parent: Option<&'a Claim>,
    visible: Option<Visible>,
    excluded: Vec<Index>,
}

impl<'a> DeviceFilter<'a> {
    fn new(
        selection: &'a DeviceSpec,
        gpus: &'a Inventory,
        parent: Option<&'a Claim>,
    ) -> Result<Self> {
        let mut excluded = Vec::new();
        for selector in selection.exclude.iter().flat_map(|list| &list.0) {
            excluded.extend(selector.find(gpus)?);
        }
        let visible = selection.visible_among(gpus);
        Ok(Self { selection, gpus, parent, visible, excluded })
    }

    fn admit(&self, index: Index) -> Result<&'a Device, Refusal> {
        let device = self.gpus.devices.iter().find(|device| device.index == index);
        if self.excluded.contains(&index) {
            return Err(Refusal::Is("excluded".into()));
        }
        // A claim sets the inherited variable, so of the two it is the cause.
        if let Some(parent) = self.parent_without(index) {
            return Err(Refusal::Is(format!("outside claim {}", parent.id)));
        }
        if let Some(visible) = self.visible.as_ref().filter(|it| !it.devices.contains(&index)) {
            return Err(Refusal::Is(format!("outside {}", visible.variable)));
        }
        let Some(device) = device else {
            let fault = self.gpus.faults.iter().find(|fault| fault.index == index);
            let why = fault.map_or("absent", |fault| &fault.why);
            return Err(Refusal::Is(format!("unusable ({why})")));
        };
        if let Some(kind) = device.only_if_named.as_ref().filter(|_| !self.names_its_devices()) {
            return Err(Refusal::Is(format!("{kind}, and left out unless named with -d")));
        }
        if let Some(model) = &self.selection.model
            && !device.name.to_lowercase().contains(&model.to_lowercase())
        {
            return Err(Refusal::OtherModel { name: device.name.clone(), wanted: model.clone() });
        }
        let share = self.parent.and_then(|parent| parent.slot(device)?.mem_mib);
        match share.or(device.capacity()) {
            Some(room) if self.wanted(room) > Some(room) => Err(Refusal::TooSmall(room)),
            _ => Ok(device),
        }
    }

    /// Whether a list, an inherited variable or an enclosing claim says which devices are meant.
    fn names_its_devices(&self) -> bool {
        let DeviceSpec { exactly, among, .. } = self.selection;
        exactly.is_some() || among.is_some() || self.visible.is_some() || self.parent.is_some()
    }

    /// The enclosing claim, if it lacks the device.
    fn parent_without(&self, index: Index) -> Option<&'a Claim> {
        let device = self.gpus.devices.iter().find(|device| device.index == index)?;
        self.parent.filter(|parent| parent.slot(device).is_none())
    }

    /// Says which claim confines the request, and the way out of it.
    fn inside(&self, parent: &Claim) -> String {
        let way_out = match &self.visible {
            _ if self.selection.parent_tag.is_some() => "leave out --claim".into(),
            Some(visible) => format!("leave its shell or unset GPU_CLAIM and {}", visible.variable),
            None => "leave its shell or unset GPU_CLAIM".into(),
        };
        format!(
            "you are inside claim {}, which has only {}; to choose from the whole host, {way_out}",
            parent.id,
            parent.name_gpus()
        )
    }

    fn wanted(&self, room: Mib) -> Option<Mib> {
        let terms = &self.selection.terms;
        [terms.mem, terms.min_free].into_iter().flatten().map(|size| size.on(room)).max()
    }

    fn too_few(&self, min: usize, permitted: usize, refusals: &[(Index, Refusal)]) -> String {
        let rooms = refusals.iter().filter_map(|(_, why)| match why {
            Refusal::TooSmall(room) => Some(*room),
            _ => None,
        });
        if permitted == 0
            && let Some(room) = rooms.max()
            && let Some(wanted) = self.wanted(room)
        {
            let place =
                if self.parent.is_some() { "the enclosing claim" } else { "the largest GPU here" };
            return format!("asked for {wanted}, but {place} has {room}; ask for less");
        }
        let asked = format!("asked for {}", count_gpus(min));
        if let Some(parent) = self.parent.filter(|parent| parent.devices.len() < min) {
            return format!("{asked}, but {}", self.inside(parent));
        }
        if refusals.is_empty() {
            let are = if permitted == 1 { "is" } else { "are" };
            return format!(
                "{asked}, but there {are} only {permitted} to choose from; ask for fewer"
            );
        }
        let mut message = format!("{asked}, but {permitted} can be had");
        for (indices, why) in grouped(refusals.iter().cloned()) {
            message += &format!("; {} {}", name_gpus(&indices), why.of(indices.len()));
        }
        message
    }
}

/// Why the selection can never have this device, or `None` if it can.
pub fn refusal(selection: &DeviceSpec, host: &Host, index: Index) -> Option<String> {
    let filter = DeviceFilter::new(selection, &host.gpus, parent(selection, host)).ok()?;
    filter.admit(index).err().map(|why| why.of(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixtures::{host, request};

    #[test]
    fn a_reason_agrees_in_number_with_its_devices() {
        let host = host(4);
        let selection = DeviceSpec {
            count: Some(Count::Between(2, 2)),
            exactly: None,
            among: None,
            exclude: Some("0,1".parse().unwrap()),
            visible: None,
            inherited: Vec::new(),
            read_visible: |_, _| {
                let devices = vec![Index::of_gpu(3)];
                Some(Visible { devices, variable: "VISIBLE".into(), value: "3".into() })
            },
            model: None,
            parent: None,
            parent_tag: None,
            terms: request(&host, 1000, 2, None).terms,
        };
        assert_eq!(
            resolve(&selection, &host).unwrap_err().to_string(),
            "asked for 2 GPUs, but 1 can be had; GPUs 0,1 are excluded; \
             GPU 2 is outside VISIBLE"
        );
    }
}
