//! `--format prometheus`: the text format, for node_exporter's textfile collector.

use crate::now::{memory_used, survey_even_without_driver};
use crate::state::DeviceState;
use anyhow::Result;
use gpu_core::cli;
use gpu_core::model::{Device, Host, Index, Mib, Uuid, between};
use gpu_core::policy::{State, status};
use gpu_core::site::{Site, claim_of};
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{Uid, user};
use std::collections::BTreeMap;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds up samples with equal labels, since a series may appear only once.
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let mut series = BTreeMap::<Labels, f64>::new();
        for (labels, value) in samples {
            *series.entry(labels).or_default() += value;
        }
        self.0 += &format!("# HELP gpuutils_{name} {help}\n# TYPE gpuutils_{name} gauge\n");
        for (labels, value) in series {
            let quoted = |(label, text): &(&str, String)| {
                format!(
                    "{label}=\"{}\"",
                    printable(text).replace('\\', "\\\\").replace('"', "\\\"")
                )
            };
            let labels = if labels.is_empty() {
                String::new()
            } else {
                format!("{{{}}}", join(labels.iter().map(quoted), ","))
            };
            self.0 += &format!("gpuutils_{name}{labels} {value}\n");
        }
    }
}

fn named(index: Index, uuid: Option<&Uuid>) -> Labels {
    vec![("index", index.to_string()), ("uuid", uuid.map(Uuid::to_string).unwrap_or_default())]
}

fn of_device(device: &Device) -> Labels {
    named(device.index, Some(&device.uuid))
}

fn with(mut labels: Labels, label: &'static str, value: impl ToString) -> Labels {
    labels.push((label, value.to_string()));
    labels
}

fn of_user(owner: Uid) -> Labels {
    vec![("user", user::name(owner))]
}

fn bytes(size: Mib) -> f64 {
    size.0 as f64 * 1_048_576.0
}

pub fn print(site: &mut Site) -> Result<()> {
    let host = survey_even_without_driver(site)?;
    let mut page = Page::default();
    let up = !host.gpus.devices.is_empty() || !host.gpus.faults.is_empty();
    page.gauge("probe_success", "Whether the GPUs could be listed.", [(Vec::new(), f64::from(up))]);
    devices(&mut page, &host, site);
    let outermost = || host.claims.iter().filter(|claim| host.parent_of(claim).is_none());
    page.gauge(
        "claims",
        "Live claims, apart from nested ones.",
        outermost().map(|claim| (of_user(claim.owner), 1.0)),
    );
    page.gauge(
        "claimed_gpus",
        "Devices claimed, a share counting as its fraction.",
        outermost().map(|claim| (of_user(claim.owner), claim.gpus())),
    );
    let tickets = &host.tickets;
    let longest =
        tickets.iter().map(|ticket| between(ticket.id.arrival, host.now)).max().unwrap_or_default();
    page.gauge("queue_length", "Requests that wait.", [(Vec::new(), tickets.len() as f64)]);
    page.gauge(
        "queue_longest_wait_seconds",
        "How long the oldest request has waited.",
        [(Vec::new(), longest.as_secs() as f64)],
    );
    unclaimed(&mut page, &host);
    cli::print(&page.0)
}

fn devices(page: &mut Page, host: &Host, site: &Site) {
    let devices = &host.gpus.devices;
    let status = |device| status(host, device, site.config.max_used);
    page.gauge(
        "device_info",
        "Each device's model.",
        devices.iter().map(|device| (with(of_device(device), "name", &device.name), 1.0)),
    );
    let schedule = gpu_core::policy::schedule(host);
    let state = |device| DeviceState::of(device, status(device).state, &schedule);
    let readable = devices.iter().map(|device| (of_device(device), state(device)));
    let broken = host.gpus.faults.iter().map(|fault| named(fault.index, fault.uuid.as_ref()));
    let states = readable.chain(broken.map(|labels| (labels, DeviceState::Plain(State::Error))));
    let one_of = |(labels, actual): (Labels, DeviceState)| {
        DeviceState::all_names().map(move |name| {
            (with(labels.clone(), "state", name), f64::from(name == actual.name()))
        })
    };
    page.gauge("device_state", "1 for the state that the device is in.", states.flat_map(one_of));
    let mut gauge = |name, help, value: &dyn Fn(&Device) -> Option<f64>| {
        page.gauge(
            name,
            help,
            devices.iter().filter_map(|device| Some((of_device(device), value(device)?))),
        );
    };
    gauge("device_memory_total_bytes", "The device's memory.", &|device| {
        Some(bytes(device.memory?.total))
    });
    gauge("device_memory_used_bytes", "Memory in use.", &|device| {
        memory_used(site, device).map(bytes)
    });
    gauge("device_memory_available_bytes", "Memory that a new share could have.", &|device| {
        gpu_core::policy::status(host, device, site.config.max_used).available.map(bytes)
    });
    gauge("device_utilization_ratio", "The part of the time in which a kernel ran.", &|device| {
        Some(device.utilization?.as_f64())
    });
}

fn unclaimed(page: &mut Page, host: &Host) {
    let mut uses = Vec::new();
    for device in &host.gpus.devices {
        for found in device.workers() {
            let covered = match found.owner() {
                Some(_) => claim_of(host, device, found).is_some(),
                None => host.is_claimed(device),
            };
            let labels =
                with(of_device(device), "user", found.owner().map(user::name).unwrap_or_default());
            if !covered {
                uses.push((labels, found.memory.map_or(0.0, bytes)));
            }
        }
    }
    page.gauge(
        "unclaimed_processes",
        "Compute processes that no claim covers.",
        uses.iter().map(|(labels, _)| (labels.clone(), 1.0)),
    );
    page.gauge("unclaimed_memory_bytes", "Memory that those processes use.", uses);
}
