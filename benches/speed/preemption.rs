//! The time from the start of an ordinary gpu-exec to the signal that its victim gets.
//!
//! Four pre-emptible jobs hold the four GPUs, and the youngest gets the signal, 101 times.

use crate::host::Host;
use crate::host::SELF;
use crate::job;
use crate::report::Figure;
use crate::report::Row;
use crate::report::Unit;
use crate::rig::Rig;
use crate::rig::Run;
use crate::rig::Running;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal;
use std::process::Stdio;
use std::time::Duration;

pub const FLAG: &str = "--victim";
const RUNS: usize = 101;

pub fn measure() -> Vec<Row> {
    let host = Host::free(4);
    let rig = host.build();
    // These are older than each victim, and so are spared.
    let _bystanders: Vec<Running> = (1..host.gpus).map(|_| start_victim(&rig)).collect();
    let samples: Vec<Duration> = (0..RUNS).map(|_| time_to_signal(&rig)).collect();
    let worst = samples.iter().max().unwrap().as_secs_f64() * 1e3;
    vec![
        Figure::median("from a request to its victim's signal", samples).at_most(50.0, 10.0),
        Figure::new(&format!("  the worst of {RUNS}"), Unit::Milliseconds, worst).row(),
    ]
}

fn start_victim(rig: &Rig) -> Running {
    rig.tool(&format!("gpu-exec --preemptible -- $RIG/{SELF} {FLAG}")).start().ready()
}

fn time_to_signal(rig: &Rig) -> Duration {
    let mut victim = start_victim(rig);
    // A real victim's wrapper has long gone to sleep.
    std::thread::sleep(Duration::from_millis(50));
    let mut request = rig.command(rig.path("bin/gpu-exec").to_str().unwrap());
    request.args(["-w", "10s", "true"]).stdin(Stdio::null()).stderr(Stdio::null());
    let began = job::now();
    assert!(request.status().unwrap().success(), "the request was not served");
    let signalled = Duration::from_nanos(victim.line().parse().unwrap());
    assert_eq!(victim.finish().code(), 76);
    signalled - began
}

/// The pre-emptible job, which prints the time at which it gets SIGTERM.
pub fn run() -> ! {
    let term = SigSet::from(Signal::SIGTERM);
    term.thread_block().unwrap();
    // A job that is spared ends with its stdin.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(0)
    });
    println!("ready");
    term.wait().unwrap();
    println!("{}", job::now().as_nanos());
    std::process::exit(0)
}
