//! Reports on a million records: a year of half a million jobs, each written at grant and at end.

use crate::batch::Cost;
use crate::report::Figure;
use crate::report::Row;
use crate::report::Unit;
use crate::rig::Rig;
use crate::rig::Value;
use crate::rig::json;
use jiff::SignedDuration;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::fs;
use std::fs::File;
use std::io::BufWriter;
use std::io::Write;
use std::process::Stdio;

/// Copies of what a real job wrote, so that they keep up with the format.
pub fn host_with(records: i64) -> Rig {
    let rig = Rig::new(1);
    rig.ok("gpu-exec --tag learning-rate-3 --mem 10G true");
    let mut paths = fs::read_dir(rig.path("history")).unwrap().map(|entry| entry.unwrap().path());
    let real = paths.find(|path| path.is_file()).unwrap();
    let text = fs::read_to_string(&real).unwrap();
    fs::remove_file(real).unwrap();
    let mut pair: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let first: Timestamp = "2020-01-01T00:00:00.123456789Z".parse().unwrap();
    let mut months = BTreeMap::new();
    for job in 0..records / 2 {
        let [started, ended] = [0, 50].map(|at| first + SignedDuration::from_secs(60 * job + at));
        let name = format!("history/{}.{}.jsonl", pair[0]["uid"], started.strftime("%Y-%m"));
        let file = months
            .entry(name)
            .or_insert_with_key(|name| BufWriter::new(File::create(rig.path(name)).unwrap()));
        for (record, at) in pair.iter_mut().zip([started, ended]) {
            record["id"] = json!(format!("c{job:013x}"));
            for (field, time) in [("started", started), ("at", at), ("until", at)] {
                record[field] = json!(time);
            }
            writeln!(file, "{record}").unwrap();
        }
    }
    drop(months);
    assert_eq!(rig.column("usage", "jobs"), (records / 2).to_string());
    rig
}

pub fn measure() -> Vec<Row> {
    let cost = |rig: &Rig, words: &[&str]| {
        Cost::of(rig.command("gpu-ls").args(words).stdout(Stdio::null()))
    };
    let few = cost(&host_with(100_000), &["usage"]);
    let rig = host_with(1_000_000);
    let (usage, history) = (cost(&rig, &["usage"]), cost(&rig, &["history", "--csv"]));
    vec![
        Figure::new("usage: a million records", Unit::Milliseconds, usage.ms)
            .at_most(3000.0, 1500.0),
        Figure::new("history --csv: a million records", Unit::Milliseconds, history.ms)
            .at_most(3000.0, 1500.0),
        Figure::new("usage: memory for 100,000 records", Unit::Megabytes, few.peak_mb).row(),
        Figure::new("usage: memory for a million records", Unit::Megabytes, usage.peak_mb)
            .at_most(few.peak_mb + 2.0, few.peak_mb + 1.0),
    ]
}
