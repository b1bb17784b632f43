//! `--watch`: the tables of the present, over and over.

mod frame;
mod reader;

use crate::args::{LsArgs, Topic};
use anyhow::{Context, Result, ensure};
use frame::Frame;
use gpu_core::cli;
use gpu_core::site::Site;
use gpu_core::sys::screen::Screen;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable, readable};
use gpu_core::sys::{Signal, terminal};
use reader::{GpuReader, INTERVAL};
use std::time::Duration;

/// A new reading brings the next frame. Without one, the claims and the queue still move on.
const LONGEST_PAUSE: Duration = INTERVAL.saturating_mul(2);
/// A quick driver has answered by then, so the first frame is complete.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub fn run(site: &mut Site, args: &mut LsArgs) -> Result<()> {
    ensure!(
        matches!(
            args.table,
            Topic::Devices | Topic::Procs | Topic::Claims | Topic::Queue | Topic::Plan
        ),
        "--watch is for devices, procs, claims, queue and plan; run the others under watch(1)"
    );
    if terminal::can_draw() && args.output.is_aligned() {
        draw_frames(site, args)
    } else {
        print_frames(site, args)
    }
}

/// For a pipe or a file: one frame after another, until the reader goes or a signal ends us.
fn print_frames(site: &mut Site, args: &mut LsArgs) -> Result<()> {
    let mut reader = GpuReader::start(site.config.clone())?;
    let mut warned = Vec::new();
    loop {
        if is_readable(reader.bell(), Deadline::after(LONGEST_PAUSE)) {
            reader.silence_bell()?;
        }
        let Some(reading) = reader.latest() else { continue };
        let frame = Frame::new(site, args, reading)?;
        frame.warnings.iter().filter(|warning| !warned.contains(*warning)).for_each(cli::warn);
        for topic in &frame.topics {
            frame.print(*topic, site, args)?;
            // All frames together make one CSV file.
            args.output.no_header |= args.output.csv || args.output.tsv;
            if args.output.is_aligned() {
                cli::print("\n")?;
            }
        }
        warned = frame.warnings;
    }
}

fn draw_frames(site: &mut Site, args: &LsArgs) -> Result<()> {
    const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
    let signals = Signals::take_only(&[&ENDING[..], &[Signal::TSTP, Signal::WINCH]].concat())?;
    let mut screen = Screen::enter().context("cannot use the terminal")?;
    let reader = &mut GpuReader::start(site.config.clone())?;
    loop {
        let next = draw_until_told(site, args, &mut screen, reader, &signals);
        // The terminal goes back first, so that an error or the shell's prompt lands on it.
        drop(screen);
        let Some(signal) = next? else { return Ok(()) };
        if signal != Signal::TSTP {
            signal.raise_with_default_action();
            return Ok(());
        }
        // While we are stopped, we would not notice a hold.
        reader.pause();
        signal.raise_with_default_action();
        screen = Screen::enter().context("cannot use the terminal")?;
        reader.resume();
    }
}

/// Returns the signal that is to end or stop us, or `None` when the user quits with a key.
fn draw_until_told(
    site: &mut Site,
    args: &LsArgs,
    screen: &mut Screen,
    reader: &mut GpuReader,
    signals: &Signals,
) -> Result<Option<Signal>> {
    let mut pause = FIRST_PAUSE;
    loop {
        let fds: Vec<_> =
            [reader.bell(), signals.fd()].into_iter().chain(screen.keyboard()).collect();
        let ready = readable(&fds, Deadline::after(pause));
        pause = LONGEST_PAUSE;
        if ready[0] {
            reader.silence_bell()?;
        }
        while let Some(received) = signals.next() {
            if received.signal != Signal::WINCH {
                return Ok(Some(received.signal));
            }
        }
        if ready.get(2) == Some(&true) {
            if matches!(screen.key(), Some(b'q' | b'Q')) {
                return Ok(None);
            }
            if !ready[0] && !ready[1] {
                continue;
            }
        }
        let size = terminal::size().context("the terminal has gone")?;
        let reading = reader.latest().unwrap_or_else(|| Err("starting the driver".into()));
        let lines = Frame::new(site, args, reading)?.lines(site, args, size)?;
        screen.draw(&lines, size).context("cannot write the output")?;
    }
}
