//! `squeue --json`, the only output of Slurm's in which users' text is escaped.

use super::gres::NodeGrant;
use crate::scheduler::{JobId, SchedulerJob};
use crate::sys::Uid;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct SqueueAnswer {
    #[serde(default)]
    errors: Vec<Value>,
    jobs: Vec<SqueueJob>,
}

/// The fields are read one job at a time, so that a surprise in one job leaves the rest readable.
#[derive(Deserialize)]
pub(super) struct SqueueJob {
    job_id: u64,
    #[serde(default)]
    user_id: Value,
    #[serde(default)]
    job_state: Value,
    /// This has an element for each of the job's nodes, in the order of `job_resources`.
    #[serde(default)]
    gres_detail: Value,
    #[serde(default)]
    job_resources: Value,
    #[serde(default)]
    time_limit: Value,
    #[serde(default)]
    end_time: Value,
}

pub(super) fn parse(json: &str) -> Result<Vec<SqueueJob>> {
    let answer: SqueueAnswer =
        serde_json::from_str(json).context("squeue's answer is not understood")?;
    // 22.05 exits 0 with no jobs when the controller is down.
    if let Some(error) = answer.errors.first() {
        bail!("squeue failed: {}", error["description"].as_str().unwrap_or("it reports an error"));
    }
    Ok(answer.jobs)
}

/// From 23.02 on a number may be an object, in which zero stands for none and for infinity.
fn number(value: &Value) -> Option<i64> {
    value.as_i64().or(value["number"].as_i64()).filter(|number| *number > 0)
}

impl SqueueJob {
    pub(super) fn id(&self) -> JobId {
        JobId { number: self.job_id, task: None }
    }

    /// The job with the GPUs that it has on `node`, unless it is known to hold no resources.
    pub(super) fn on(&self, node: &str) -> Option<SchedulerJob> {
        let owner = Uid::deserialize(&self.user_id).map_err(|_| self.user_id.to_string());
        let gpus = match self.holds_resources() {
            Some(false) => return None,
            None => Err("squeue's job_state is not understood".into()),
            Some(true) if owner.is_err() => Err("squeue's user_id is not understood".into()),
            Some(true) => self.grant_on(node).map(|it| it.gpus).map_err(|why| format!("{why:#}")),
        };
        Some(SchedulerJob { id: self.id(), owner, gpus })
    }

    /// When its time limit is up. A job with none has an end a year away, which means nothing.
    pub(super) fn end(&self) -> Option<Timestamp> {
        number(&self.time_limit)?;
        Timestamp::from_second(number(&self.end_time)?).ok()
    }

    fn holds_resources(&self) -> Option<bool> {
        // The state is a list from 23.11 on.
        let states = match &self.job_state {
            Value::String(state) => vec![state.clone()],
            list => Vec::deserialize(list).ok()?,
        };
        let is = |wanted: &str| states.iter().any(|state| state == wanted);
        // A completing job's GPUs are no longer shown, though its processes may still be there.
        Some(!is("COMPLETING") && (is("RUNNING") || is("SUSPENDED")))
    }

    /// If the job's nodes do not include that name, this is its largest grant on any of them.
    pub(super) fn grant_on(&self, node: &str) -> Result<NodeGrant> {
        // A node on which the job has no resource is `null`, or in 22.05 an empty string.
        let per_node = Vec::<Option<String>>::deserialize(&self.gres_detail)
            .ok()
            .context("squeue's gres_detail is not understood")?;
        let parse = |list: &Option<String>| NodeGrant::parse(list.as_deref().unwrap_or_default());
        if let Some(names) = self.node_names()
            && names.len() == per_node.len()
            && let Some(position) = names.iter().position(|name| *name == node)
        {
            return parse(&per_node[position]);
        }
        let grants: Vec<NodeGrant> = per_node.iter().map(parse).collect::<Result<_>>()?;
        Ok(grants.into_iter().max_by_key(|grant| grant.gpus).unwrap_or_default())
    }

    fn node_names(&self) -> Option<Vec<&str>> {
        let resources = &self.job_resources;
        // Newer versions have the first form, and older ones the second.
        let (nodes, key) = match resources["nodes"]["allocation"].as_array() {
            Some(nodes) => (nodes, "name"),
            None => (resources["allocated_nodes"].as_array()?, "nodename"),
        };
        nodes.iter().map(|node| node[key].as_str()).collect()
    }
}
