//! Grid Engine: `qstat -xml` for the requests, `qconf -sc` for what they mean, and each job's
//! shepherd for its processes.

mod shepherd;

pub use shepherd::Shepherd;

use super::{Client, JobId, SchedulerJob};
use crate::sys::{host_name, user};
use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node};

/// The complex that counts GPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    name: String,
    per_slot: bool,
    /// A job that does not ask consumes this much.
    default: f64,
}

/// The jobs that are running or suspended on this host. Where GPUs go by the slot, a job counts as
/// having `slots` if that is given, and otherwise the slots on all of its hosts together.
pub fn jobs(client: &Client, resource: &str, slots: Option<u32>) -> Result<Vec<SchedulerJob>> {
    let resource = parse_resource(&client.output("qconf", &["-sc"])?, resource)?;
    let arguments = ["-r", "-xml", "-u", "*", "-s", "rs", "-q", &format!("*@{}", host_name())];
    parse_jobs(&client.output("qstat", &arguments)?, &resource, slots)
}

pub fn parse_resource(complexes: &str, name: &str) -> Result<Resource> {
    let rows = complexes.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.filter(|row| row.len() >= 8).find(|row| row[..2].contains(&name));
    let row = row.with_context(|| {
        format!("qconf -sc lists no complex `{name}`; name the one for GPUs with sge_resource")
    })?;
    let consumable = row[5].to_ascii_uppercase();
    // A complex that is not consumed only selects hosts, and says nothing of how many GPUs a job has.
    ensure!(
        consumable != "NO",
        "the complex `{name}` is not a consumable; name the one that counts GPUs with sge_resource"
    );
    ensure!(
        ["YES", "JOB", "HOST"].contains(&consumable.as_str()),
        "qconf's consumable `{}` is not understood",
        row[5]
    );
    Ok(Resource { name: row[0].into(), per_slot: consumable == "YES", default: amount(row[6])? })
}

/// Reads an amount, which qstat shows as it was typed.
fn amount(text: &str) -> Result<f64> {
    let bare = without_qualifiers(text).trim().to_ascii_lowercase();
    let number = match (bare.as_str(), bare.strip_prefix("0x")) {
        ("true", _) => Some(1.0),
        ("false" | "none", _) => Some(0.0),
        (_, Some(digits)) => u32::from_str_radix(digits, 16).ok().map(f64::from),
        (decimal, None) => decimal.parse().ok(),
    };
    number
        .filter(|number| (0.0..1e6).contains(number))
        .with_context(|| format!("the GPU amount `{}` is not understood", text.trim()))
}

/// Altair's resource maps take `2[affinity=true]` and `2(gpu0|gpu1)`. The brackets say which
/// devices are wanted, and not how many, so they can be left out.
fn without_qualifiers(text: &str) -> String {
    let (mut bare, mut depth) = (String::new(), 0_usize);
    for c in text.chars() {
        match c {
            '[' | '(' => depth += 1,
            ']' | ')' if depth > 0 => {
                depth -= 1;
                // The space keeps `1(a)2` from being read as 12.
                bare.push(' ');
            }
            _ if depth == 0 => bare.push(c),
            _ => {}
        }
    }
    if depth == 0 { bare } else { text.into() }
}

/// Reads the output of `qstat -r -xml`.
pub fn parse_jobs(xml: &str, resource: &Resource, slots: Option<u32>) -> Result<Vec<SchedulerJob>> {
    // The parser recurses, and qstat's own answers are four levels deep.
    let mut depths = xml.split('<').skip(1).scan(0_i32, |depth, tag| {
        let closes_itself = tag
            .split('>')
            .next()
            .is_some_and(|tag| tag.ends_with(['/', '?']) && tag.matches('"').count() % 2 == 0);
        *depth += if tag.starts_with('/') { -1 } else { i32::from(!closes_itself) };
        Some(*depth)
    });
    ensure!(depths.all(|depth| depth < 64), "qstat's answer is nested too deeply");
    let document = Document::parse(xml).context("qstat's answer is not understood")?;
    let root = Some(document.root_element()).filter(|root| root.has_tag_name("job_info"));
    let running =
        root.and_then(|root| child(root, "queue_info")).context("qstat's answer lists no queue")?;
    let mut jobs = Vec::new();
    for node in running.descendants().filter(|node| node.has_tag_name("job_list")) {
        let name = text(node, "JB_owner").unwrap_or_default();
        jobs.push(SchedulerJob {
            id: JobId { number: number(node, "JB_job_number")?, task: task(node).ok() },
            owner: user::parse(name).map_err(|_| name.into()),
            gpus: gpus(node, resource, slots).map_err(|error| format!("{error:#}")),
        });
    }
    Ok(jobs)
}

fn child<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn text<'a>(job: Node<'a, '_>, name: &str) -> Option<&'a str> {
    child(job, name)?.text().map(str::trim)
}

fn number(job: Node, name: &str) -> Result<u64> {
    text(job, name)
        .and_then(|text| text.parse().ok())
        .with_context(|| format!("a job in qstat's answer has no {name}"))
}

/// A job that is no array has the one task 1.
fn task(job: Node) -> Result<u64> {
    if child(job, "tasks").is_some() { number(job, "tasks") } else { Ok(1) }
}

/// A part of a GPU counts as one.
fn gpus(job: Node, resource: &Resource, slots: Option<u32>) -> Result<usize> {
    let all_slots = number(job, "slots")?.max(number(job, "granted_pe").unwrap_or(0));
    task(job)?;
    text(job, "JB_owner").context("a job in qstat's answer has no owner")?;
    let slots = slots.unwrap_or(all_slots.try_into()?);
    // Open Cluster Scheduler has separate requests for a job's master and its other tasks.
    let mut amounts = Vec::new();
    for request in job.children().filter(|it| it.tag_name().name().ends_with("hard_request")) {
        if request.attribute("name") == Some(&resource.name) {
            amounts.push(amount(request.text().unwrap_or_default())?);
        }
    }
    let amount = amounts.into_iter().reduce(f64::max).unwrap_or(resource.default);
    Ok((amount * f64::from(if resource.per_slot { slots } else { 1 })).ceil() as usize)
}
