//! Grid Engine: `qstat -xml` for the requests, `qconf -sc` for what they mean, and each job's
//! shepherd for its processes.

use super::{Client, Job, JobId, output};
use crate::sys::file::read_text;
use crate::sys::process::{self, ProcessId};
use crate::sys::{Pid, host_name, user};
use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node};
use std::path::{Path, PathBuf};

const SHEPHERD: &str = "sge_shepherd";
const LARGEST_SPOOL_FILE: usize = 1 << 20;

/// The complex that counts GPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    name: String,
    per_slot: bool,
    /// Consumed by a job that does not ask.
    default: f64,
}

/// A job as qstat shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: JobId,
    pub owner: String,
    /// On all of its hosts.
    pub slots: u32,
    amount: f64,
    per_slot: bool,
}

impl Listed {
    /// A part of a GPU still needs one.
    pub fn gpus(&self, slots: u32) -> usize {
        (self.amount * f64::from(if self.per_slot { slots } else { 1 })).ceil() as usize
    }

    pub fn job(&self) -> Result<Job> {
        Ok(Job { id: self.id, owner: user::parse(&self.owner)?, gpus: self.gpus(self.slots) })
    }
}

/// The jobs that are running or suspended on this host.
pub fn jobs(client: &Client, resource: &str) -> Result<Vec<Listed>> {
    let resource = parse_resource(&output("qconf", client.run("qconf", &["-sc"])?)?, resource)?;
    let arguments = ["-r", "-xml", "-u", "*", "-s", "rs", "-q", &format!("*@{}", host_name())];
    parse_jobs(&output("qstat", client.run("qstat", &arguments)?)?, &resource)
}

pub fn parse_resource(complexes: &str, name: &str) -> Result<Resource> {
    let rows = complexes.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.filter(|row| row.len() >= 8).find(|row| row[..2].contains(&name));
    let row = row.with_context(|| {
        format!("qconf -sc lists no complex `{name}`; name the one for GPUs with sge_resource")
    })?;
    let consumable = row[5].to_ascii_uppercase();
    // Such a flag only selects hosts, and says nothing of how many GPUs a job has.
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

/// qstat shows an amount as it was typed.
fn amount(text: &str) -> Result<f64> {
    let text = text.trim().to_ascii_lowercase();
    let number = match (text.as_str(), text.strip_prefix("0x")) {
        ("true", _) => Some(1.0),
        ("false" | "none", _) => Some(0.0),
        (_, Some(digits)) => u32::from_str_radix(digits, 16).ok().map(f64::from),
        (decimal, None) => decimal.parse().ok(),
    };
    number
        .filter(|number| (0.0..1e6).contains(number))
        .with_context(|| format!("the GPU amount `{text}` is not understood"))
}

pub fn parse_jobs(xml: &str, resource: &Resource) -> Result<Vec<Listed>> {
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
    running
        .descendants()
        .filter(|node| node.has_tag_name("job_list"))
        .map(|node| listed(node, resource))
        .collect()
}

fn child<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn listed(node: Node, resource: &Resource) -> Result<Listed> {
    let text = |name| child(node, name).and_then(|child| child.text()).map(str::trim);
    let number = |name| {
        text(name)
            .and_then(|text| text.parse::<u64>().ok())
            .with_context(|| format!("a job in qstat's answer has no {name}"))
    };
    let task = if child(node, "tasks").is_some() { number("tasks")? } else { 1 };
    let slots = number("slots")?.max(number("granted_pe").unwrap_or(0));
    // Open Cluster Scheduler has separate requests for a job's master and its other tasks.
    let asks = |child: &Node| {
        child.tag_name().name().ends_with("hard_request")
            && child.attribute("name") == Some(&resource.name)
    };
    let amounts: Result<Vec<f64>> = node
        .children()
        .filter(asks)
        .map(|request| amount(request.text().unwrap_or_default()))
        .collect();
    Ok(Listed {
        id: JobId { number: number("JB_job_number")?, task: Some(task) },
        owner: text("JB_owner").context("a job in qstat's answer has no owner")?.into(),
        slots: slots.try_into()?,
        amount: amounts?.into_iter().reduce(f64::max).unwrap_or(resource.default),
        per_slot: resource.per_slot,
    })
}

/// The process that runs one job or task, found by its name and by being root's.
#[derive(Clone, Debug)]
pub struct Shepherd {
    pub process: ProcessId,
    pub job: JobId,
    /// `…/active_jobs/JOB.TASK`, or a folder below it for a parallel task.
    spool: PathBuf,
}

impl Shepherd {
    pub fn all() -> Result<Vec<Self>> {
        // One in a container belongs to another cluster, whose job numbers are not ours.
        let our_depth = process::namespace_depth(Pid::this());
        let found = process::roots_named(SHEPHERD)
            .into_iter()
            .filter(|process| process::namespace_depth(process.pid) == our_depth)
            .map(|process| (process, Self::of(process)));
        // A job's own process is called sge_shepherd too, in the moment before it starts.
        found
            .filter(|(process, _)| process.is_running())
            .filter_map(|(_, shepherd)| shepherd.transpose())
            .collect()
    }

    /// The one that started this hook. Nothing in the hook's environment needs to be believed.
    pub fn above_us() -> Result<Self> {
        let shepherds = Self::all()?;
        let found = process::lineage(Pid::this())
            .find_map(|ancestor| shepherds.iter().find(|shepherd| shepherd.process == ancestor));
        found
            .cloned()
            .context("not inside a Grid Engine hook; set this up as a root@ prolog or epilog")
    }

    fn of(process: ProcessId) -> Result<Option<Self>> {
        let spool = std::fs::read_link(format!("/proc/{}/cwd", process.pid));
        let spool =
            spool.context("cannot tell which job an sge_shepherd runs; run this as root")?;
        let name = spool
            .iter()
            .skip_while(|part| *part != "active_jobs")
            .nth(1)
            .and_then(|name| name.to_str()?.split_once('.'));
        let job = name.and_then(|(number, task)| {
            Some(JobId { number: number.parse().ok()?, task: Some(task.parse().ok()?) })
        });
        Ok(job.map(|job| Self { process, job, spool }))
    }

    fn read(&self, name: impl AsRef<Path>) -> Option<String> {
        read_text(&self.spool.join(name), LARGEST_SPOOL_FILE).ok()
    }

    /// The extra group that marks the job's processes, even those that have daemonised.
    pub fn group(&self) -> Option<u32> {
        self.read("addgrpid")?.trim().parse().ok()
    }

    /// A parallel job's slots on this host, which is the first in its host file.
    pub fn local_slots(&self) -> Option<u32> {
        let hosts = self.read("pe_hostfile")?;
        let rows: Vec<Vec<&str>> =
            hosts.lines().map(|line| line.split_whitespace().collect()).collect();
        let here = rows.first()?.first()?;
        rows.iter()
            .filter(|row| row.first() == Some(here))
            .map(|row| row.get(1)?.parse::<u32>().ok())
            .sum()
    }
}
