//! `--format prometheus`: the text format, for node_exporter's textfile collector.

use crate::devices::{self, DeviceRow, RESERVED};
use crate::now::memory_used;
use anyhow::Result;
use gpu_core::cli;
use gpu_core::model::{Host, Index, Mib, Uuid, between};
use gpu_core::policy::State;
use gpu_core::site::{Site, claim_of};
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::user;
use std::collections::BTreeMap;

type Labels = Vec<(&'static str, String)>;

struct Gauge {
    name: &'static str,
    help: &'static str,
    series: BTreeMap<Labels, f64>,
}

impl Gauge {
    fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, series: BTreeMap::new() }
    }

    /// Adds up samples with equal labels, since a series may appear only once.
    fn add(&mut self, labels: &Labels, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            *self.series.entry(labels.clone()).or_default() += value;
        }
    }

    fn text(&self) -> String {
        let Self { name, help, series } = self;
        let mut text = format!("# HELP gpuutils_{name} {help}\n# TYPE gpuutils_{name} gauge\n");
        for (labels, value) in series {
            let labels = join(labels.iter().map(quoted), ",");
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            text += &format!("gpuutils_{name}{labels} {value}\n");
        }
        text
    }
}

fn quoted((label, text): &(&str, String)) -> String {
    format!("{label}=\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""))
}

fn of_device(index: Index, uuid: Option<&Uuid>) -> Labels {
    vec![("index", index.to_string()), ("uuid", uuid.map(Uuid::to_string).unwrap_or_default())]
}

fn with(labels: &Labels, label: &'static str, value: &str) -> Labels {
    [labels.clone(), vec![(label, value.into())]].concat()
}

fn bytes(size: Mib) -> f64 {
    size.0 as f64 * 1_048_576.0
}

pub fn print(site: &Site, host: &Host) -> Result<()> {
    let mut gauges = Vec::from(devices(site, &devices::rows(site, host, false)));
    gauges.extend(claims_and_queue(host));
    gauges.extend(unclaimed(host));
    cli::print(&join(gauges.iter().map(Gauge::text), ""))
}

fn devices(site: &Site, rows: &[DeviceRow]) -> [Gauge; 7] {
    let mut up = Gauge::new("probe_success", "Whether the GPUs could be listed.");
    let mut info = Gauge::new("device_info", "Each device's model.");
    let mut state = Gauge::new("device_state", "1 for the state that the device is in.");
    let mut total = Gauge::new("device_memory_total_bytes", "The device's memory.");
    let mut used = Gauge::new("device_memory_used_bytes", "Memory in use.");
    let mut available =
        Gauge::new("device_memory_available_bytes", "Memory that a new share could have.");
    let mut load =
        Gauge::new("device_utilization_ratio", "The part of the time in which a kernel ran.");
    up.add(&Labels::new(), f64::from(!rows.is_empty()));
    for row in rows {
        let labels = of_device(row.index, row.uuid);
        for name in State::ALL.into_iter().map(State::name).chain([RESERVED]) {
            state.add(&with(&labels, "state", name), f64::from(name == row.state));
        }
        let Some(device) = row.device else { continue };
        info.add(&with(&labels, "name", &device.name), 1.0);
        total.add(&labels, device.memory.map(|memory| bytes(memory.total)));
        used.add(&labels, memory_used(site, device).map(bytes));
        available.add(&labels, row.available.map(bytes));
        load.add(&labels, device.utilization.map(|part| part.as_f64()));
    }
    [up, info, state, total, used, available, load]
}

fn claims_and_queue(host: &Host) -> [Gauge; 4] {
    let mut claims = Gauge::new("claims", "Live claims, apart from nested ones.");
    let mut gpus = Gauge::new("claimed_gpus", "Devices claimed, a share counting as its fraction.");
    let mut length = Gauge::new("queue_length", "Requests that wait.");
    let mut wait =
        Gauge::new("queue_longest_wait_seconds", "How long the oldest request has waited.");
    for claim in host.claims.iter().filter(|claim| host.parent_of(claim).is_none()) {
        let labels = vec![("user", user::name(claim.owner))];
        claims.add(&labels, 1.0);
        gpus.add(&labels, claim.gpus());
    }
    let waits = host.tickets.iter().map(|ticket| between(ticket.arrival(), host.now));
    length.add(&Labels::new(), host.tickets.len() as f64);
    wait.add(&Labels::new(), waits.max().unwrap_or_default().as_secs() as f64);
    [claims, gpus, length, wait]
}

fn unclaimed(host: &Host) -> [Gauge; 2] {
    let mut count = Gauge::new("unclaimed_processes", "Compute processes that no claim covers.");
    let mut memory = Gauge::new("unclaimed_memory_bytes", "Memory that those processes use.");
    for device in &host.gpus.devices {
        for found in device.workers() {
            let is_covered = match found.owner() {
                Some(_) => claim_of(host, device, found).is_some(),
                None => host.is_claimed(device),
            };
            if !is_covered {
                let owner = found.owner().map(user::name).unwrap_or_default();
                let labels = with(&of_device(device.index, Some(&device.uuid)), "user", &owner);
                count.add(&labels, 1.0);
                memory.add(&labels, found.memory.map_or(0.0, bytes));
            }
        }
    }
    [count, memory]
}
