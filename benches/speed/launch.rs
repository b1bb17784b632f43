//! Running `true` on an idle host, from spawn to exit.
//!
//! The contenders take turns after a warm-up: 1,000 times with a free driver, 21 with a typical
//! one, and 11 beside a peer. A probe that one launch leaves can serve the next, so the first and a
//! later launch are also timed on seven fresh hosts, with no probe running.

use crate::contender::Contender;
use crate::host::Host;
use crate::peers::PEERS;
use crate::peers::Peer;
use crate::processes::wait_until_no_helper_is_left;
use crate::reading;
use crate::report::Figure;
use crate::report::Row;
use crate::report::median_ms;
use std::process::Command;
use std::time::Duration;
use std::time::Instant;

const BARE: &str = "a bare reading";
/// With a driver that costs something, times vary little and each is long.
const COSTLY_RUNS: usize = 21;
const FRESH_HOSTS: usize = 7;

pub fn free() -> Vec<Row> {
    let row = |gpus| {
        let ours = Contender::ours(Host::free(gpus));
        beside_flock(&format!("launch, {gpus} GPUs"), &ours, 1000).unwrap().ratio_at_most(2.5, 1.7)
    };
    vec![row(4), row(8)]
}

pub fn typical() -> Vec<Row> {
    let ours = Contender::ours(Host::typical());
    let mut rows = vec![beside_reading("typical: launch", &ours).unwrap().ratio_at_most(1.15, 1.0)];
    rows.extend(with_no_probe_running());
    rows.push(first_on_a_large_host());
    rows.extend(PEERS.iter().filter(|peer| peer.looks_at_gpus).map(ahead_of));
    rows
}

/// The first launch on a host has nothing to go on. One that comes long after another has what that
/// one stored, but must start NVML again.
fn with_no_probe_running() -> Vec<Row> {
    let hosts: Vec<_> =
        (0..FRESH_HOSTS).map(|run| Contender::ours(Host::typical().for_run(run))).collect();
    let bare = Host::typical().build();
    let on_each_host = |name: &str| {
        let (mut launches, mut readings) = (Vec::new(), Vec::new());
        for ours in &hosts {
            wait_until_no_helper_is_left(&ours.rig);
            ours.rig.record_calls();
            launches.push(time(command(ours)).unwrap());
            readings.push(time(reading::command(&bare)).unwrap());
        }
        Figure::median(name, launches).against(BARE, median_ms(readings)).row()
    };
    vec![
        on_each_host("typical: the first launch on a host"),
        on_each_host("typical: a later launch, with no probe left running"),
        Figure::count("  its NVML calls", hosts[0].rig.calls("").len()).row(),
    ]
}

fn first_on_a_large_host() -> Row {
    let large = |run| Host { gpus: 64, ..Host::typical().for_run(run) };
    let launches = (0..3).map(|run| {
        let ours = Contender::ours(large(run));
        time(command(&ours)).unwrap()
    });
    let readings = (0..3).map(|run| {
        let bare = large(run).build();
        time(reading::command(&bare)).unwrap()
    });
    Figure::median("typical: the first launch on 64 GPUs", launches.collect())
        .against(BARE, median_ms(readings.collect()))
        .ratio_at_most(2.0, 1.5)
}

fn ahead_of(peer: &Peer) -> Row {
    let name = format!("typical: launch, ahead of {}", peer.name);
    let figure = |theirs: Contender| {
        let ours = Contender::ours(Host::typical());
        let theirs = peer.for_launches(theirs);
        theirs.rig.record_calls();
        let [samples, their_samples] = take_turns(11, || command(&ours), || command(&theirs))?;
        if theirs.rig.gpus_touched().is_empty() {
            return Err(format!("{} did not use the fake NVML", peer.name));
        }
        Ok(Figure::median(&name, samples).against(peer.name, median_ms(their_samples)))
    };
    let Some(theirs) = peer.on(Host::typical()) else { return Row::not_installed(&name) };
    match theirs.and_then(figure) {
        Ok(figure) => figure.ratio_at_most(1.0, 1.0),
        Err(why) => Row::failed(&name, &why),
    }
}

pub fn beside_flock(name: &str, contender: &Contender, runs: usize) -> Result<Figure, String> {
    let flock = Contender::flock(contender.host.gpus);
    let [samples, flocks] = take_turns(runs, || command(contender), || command(&flock))?;
    Ok(Figure::median(name, samples).against("flock(1)", median_ms(flocks)))
}

fn beside_reading(name: &str, contender: &Contender) -> Result<Figure, String> {
    let bare = contender.host.build();
    let [samples, readings] =
        take_turns(COSTLY_RUNS, || command(contender), || reading::command(&bare))?;
    Ok(Figure::median(name, samples).against(BARE, median_ms(readings)))
}

/// Times the two in turn, so that other load on the machine falls on both alike. Each has one run
/// beforehand to warm up.
fn take_turns(
    runs: usize,
    first: impl Fn() -> Command,
    second: impl Fn() -> Command,
) -> Result<[Vec<Duration>; 2], String> {
    let pair = || Ok::<_, String>((time(first())?, time(second())?));
    pair()?;
    let (firsts, seconds) = (0..runs).map(|_| pair()).collect::<Result<_, _>>()?;
    Ok([firsts, seconds])
}

fn command(contender: &Contender) -> Command {
    contender.submit(&["true".into()], 1).remove(0)
}

fn time(mut command: Command) -> Result<Duration, String> {
    let began = Instant::now();
    let status = command.status().map_err(|error| error.to_string())?;
    if status.success() { Ok(began.elapsed()) } else { Err(status.to_string()) }
}
