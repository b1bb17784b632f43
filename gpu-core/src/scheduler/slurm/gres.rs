//! Slurm's notation for generic resources, such as `gpu:a100:2(IDX:0,2),nic:1`.
//!
//! The count before the bracket is not always a number of GPUs:
//!
//! | text | means |
//! |---|---|
//! | `gpu:a100:2(IDX:0,2)` | two GPUs |
//! | `gpu(CNT:2)` | two GPUs that have no device files in gres.conf |
//! | `gpu:a100:0(IDX:1)` | one `no_consume` GPU, which Slurm does not count as taken |
//! | `shard:2(2/8,0/8)` | two of the first GPU's eight shards, and none of the second's |
//! | `shard:2(IDX:0)` | two shards of one GPU, in older versions, which do not say how many it has |
//!
//! `mps` is written as `shard` is.

use crate::model::{Fraction, List};
use anyhow::{Context, Result, ensure};

/// What one job has on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct NodeGrant {
    pub gpus: usize,
    pub portion: Portion,
}

/// How much a job has of each of its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Portion {
    #[default]
    Whole,
    /// Other jobs may be on the same GPUs. Where the parts differ, this is the largest.
    Part(Fraction),
    /// This many shards or MPS units, out of a number that only the node's description gives.
    Units(u64),
}

/// One resource of a list.
struct Gres<'a> {
    name: &'a str,
    count: Option<u64>,
    /// What stands between the brackets.
    detail: &'a str,
}

impl<'a> Gres<'a> {
    fn parse(text: &'a str) -> Self {
        let (head, bracket) = text.split_once('(').unwrap_or((text, ""));
        let head = head.trim_start_matches("gres").trim_start_matches([':', '/']);
        let detail = bracket.trim_end_matches(')');
        let count = detail.strip_prefix("CNT:").or(head.rsplit(':').next());
        Self {
            name: head.split(':').next().unwrap_or_default(),
            count: count.and_then(|count| count.parse().ok()),
            detail,
        }
    }

    fn divides_a_gpu(&self) -> bool {
        matches!(self.name, "shard" | "mps")
    }

    /// A count without device files, such as a site's `gpumem`, is no GPU despite its name.
    fn is_unrelated(&self) -> bool {
        self.name != "gpu"
            && !self.divides_a_gpu()
            && self.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && (self.detail.starts_with("CNT:") || !self.name.contains("gpu"))
    }

    /// `None` if the text is not understood.
    fn grant(&self) -> Option<NodeGrant> {
        let count = self.count?;
        let listed = match self.detail.strip_prefix("IDX:") {
            Some(indices) => Some(indices.parse::<List>().ok()?.0.len()),
            None => None,
        };
        let (gpus, portion) = match self.name {
            "gpu" if count == 0 => (listed.unwrap_or(0), Portion::Part(Fraction::WHOLE)),
            "gpu" => (usize::try_from(count).ok()?, Portion::Whole),
            "shard" | "mps" if self.detail.contains('/') => {
                let parts = parts_of_each_gpu(self.detail)?;
                (parts.len(), Portion::Part(parts.into_iter().max()?))
            }
            // Without a list of devices, each shard might lie on a GPU of its own.
            "shard" => (listed.unwrap_or(usize::try_from(count).ok()?), Portion::Units(count)),
            "mps" => (listed.unwrap_or(1), Portion::Units(count)),
            _ => return None,
        };
        Some(NodeGrant { gpus, portion })
    }
}

/// Splits a list at the commas that are outside brackets.
fn resources(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let separates = move |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    list.split(separates).filter(|text| !text.is_empty())
}

/// Reads `2/8,0/8`, and leaves out the GPUs of which the job has nothing.
fn parts_of_each_gpu(detail: &str) -> Option<Vec<Fraction>> {
    let mut parts = Vec::new();
    for pair in detail.split(',') {
        let (taken, total) = pair.split_once('/')?;
        let (taken, total) = (taken.parse().ok()?, total.parse().ok()?);
        if taken > 0 {
            parts.push(fraction(taken, total));
        }
    }
    Some(parts)
}

fn fraction(part: u64, whole: u64) -> Fraction {
    let millionths = part.saturating_mul(Fraction::WHOLE.0.into()) / whole.max(1);
    Fraction(u32::try_from(millionths).unwrap_or(u32::MAX)).min(Fraction::WHOLE)
}

impl NodeGrant {
    /// Reads one element of squeue's `gres_detail`.
    pub(super) fn parse(list: &str) -> Result<Self> {
        let mut total = Self::default();
        for text in resources(list) {
            let gres = Gres::parse(text);
            if gres.is_unrelated() {
                continue;
            }
            let grant = gres
                .grant()
                .with_context(|| format!("squeue's resource `{text}` is not understood"))?;
            // Slurm starts a `no_consume` job even when it has no device left to name. That job
            // has asked for GPUs and been admitted, so it must not pass for one without any.
            ensure!(grant.gpus > 0, "squeue's resource `{text}` names no GPU");
            total.gpus = total.gpus.saturating_add(grant.gpus);
            if grant.portion != Portion::Whole {
                total.portion = grant.portion;
            }
        }
        Ok(total)
    }
}

/// What a node has, by `sinfo --format=%G`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeResources {
    gpus: u64,
    /// Shards or MPS units, on all GPUs together.
    units: u64,
}

impl NodeResources {
    pub(super) fn parse(list: &str) -> Result<Self> {
        let mut node = Self::default();
        for text in resources(list) {
            let gres = Gres::parse(text);
            let sum = match gres.name {
                "gpu" => &mut node.gpus,
                _ if gres.divides_a_gpu() => &mut node.units,
                _ => continue,
            };
            let count = gres
                .count
                .with_context(|| format!("sinfo's resource `{text}` is not understood"))?;
            *sum = sum.saturating_add(count);
        }
        Ok(node)
    }

    pub(super) fn divides_gpus(self) -> bool {
        self.units > 0
    }

    /// The part of one GPU that `units` are, if the node's units are spread evenly.
    pub(super) fn part(self, units: u64) -> Fraction {
        fraction(units.saturating_mul(self.gpus.max(1)), self.units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_jobs_resources_is_counted() {
        let percent = |percent| Portion::Part(Fraction::percent(percent));
        let cases = [
            ("", 0, Portion::Whole),
            ("gpu:a100:2(IDX:0,2)", 2, Portion::Whole),
            ("gpu:1(IDX:3)", 1, Portion::Whole),
            ("gpu:a100:1(IDX:0),gpu:v100:2(IDX:2-3),nic:1(IDX:0)", 3, Portion::Whole),
            ("gpu(CNT:2)", 2, Portion::Whole),
            ("gpu:1g.10gb:1(IDX:4)", 1, Portion::Whole),
            ("gpu:1(IDX:0),gpumem(CNT:40G)", 1, Portion::Whole),
            ("bandwidth:lustre(CNT:4G)", 0, Portion::Whole),
            ("gpu:1(IDX:0),ssd(CNT:0),nic:0(IDX:)", 1, Portion::Whole),
            ("gpu:a100:0(IDX:0,2-3)", 3, percent(100)),
            ("shard:a100:1(0/4,1/4)", 1, percent(25)),
            ("shard:8(8/8,0/8)", 1, percent(100)),
            ("shard:6(2/8,0/0,4/8)", 2, percent(50)),
            ("mps:30(0/100,30/100)", 1, percent(30)),
            ("shard:8(IDX:1)", 1, Portion::Units(8)),
            ("mps:50(IDX:0)", 1, Portion::Units(50)),
        ];
        for (list, gpus, portion) in cases {
            assert_eq!(NodeGrant::parse(list).unwrap(), NodeGrant { gpus, portion }, "{list}");
        }
    }

    #[test]
    fn resources_that_leave_the_number_of_gpus_open_are_refused() {
        for list in [
            "gpu:a100",
            "gpu:a100:x(IDX:0)",
            "(IDX:0)",
            "gpus=2",
            "gpu:a100:0(IDX:)",
            "gpu(CNT:0)",
            "shard:2(0/8,0/8)",
            "shard:2(2/8,x)",
        ] {
            assert!(NodeGrant::parse(list).is_err(), "{list}");
        }
    }

    #[test]
    fn units_are_a_part_of_what_one_gpu_has() {
        let node = "gpu:a100:2(S:0),gpu:v100:2(S:0,1),shard:a100:16(S:0),shard:v100:16,ssd:1T";
        assert_eq!(NodeResources::parse(node).unwrap().part(2), Fraction::percent(25));
        assert_eq!(NodeResources::parse(node).unwrap().part(9), Fraction::WHOLE);
        assert!(!NodeResources::parse("(null)").unwrap().divides_gpus());
    }
}
