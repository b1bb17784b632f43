//! `--watch`: the tables of the present, over and over.

mod frame;
mod reader;

use crate::args::{LsArgs, Topic};
use crate::hosts::Watched;
use anyhow::{Context, Result, ensure};
use frame::Frame;
use gpu_core::cli;
use gpu_core::site::Site;
use gpu_core::sys::screen::Screen;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::terminal::WindowSize;
use gpu_core::sys::wait::{Deadline, is_readable, readable};
use gpu_core::sys::{Signal, terminal};
use reader::{GpuReader, INTERVAL};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A new reading brings the next frame. Without one, the claims and the queue still move on.
const LONGEST_PAUSE: Duration = INTERVAL.saturating_mul(2);
/// A quick driver has answered by then, so the first frame is complete.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// What the screen shows.
trait View {
    /// Readable when there is something new.
    fn bell(&self) -> Option<BorrowedFd<'_>>;
    fn lines(&mut self, args: &LsArgs, size: WindowSize) -> Result<Vec<String>>;
    /// Called as we are stopped, and as we go on.
    fn pause(&self, _is_paused: bool) {}
}

struct ThisHost<'a> {
    site: &'a mut Site,
    reader: GpuReader,
}

impl View for ThisHost<'_> {
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.reader.bell())
    }

    fn lines(&mut self, args: &LsArgs, size: WindowSize) -> Result<Vec<String>> {
        if is_readable(self.reader.bell(), Deadline::after(Duration::ZERO)) {
            self.reader.silence_bell()?;
        }
        let reading = self.reader.latest().unwrap_or_else(|| Err("starting the driver".into()));
        Frame::new(self.site, args, reading)?.lines(self.site, args, size)
    }

    /// While we are stopped, we would not notice a hold.
    fn pause(&self, is_paused: bool) {
        if is_paused { self.reader.pause() } else { self.reader.resume() }
    }
}

impl View for Watched {
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn lines(&mut self, args: &LsArgs, size: WindowSize) -> Result<Vec<String>> {
        let (table, warnings) = self.latest(args)?;
        let rows = table.map(|table| table.into_lines(size.columns)).transpose()?;
        Ok(frame::of_hosts(args, &warnings, rows.unwrap_or_default(), size))
    }
}

/// Returns whether there is a screen to draw on.
fn check(args: &LsArgs) -> Result<bool> {
    ensure!(
        matches!(
            args.table,
            Topic::Devices | Topic::Procs | Topic::Claims | Topic::Queue | Topic::Plan
        ),
        "--watch is for devices, procs, claims, queue and plan; run the others under watch(1)"
    );
    Ok(terminal::can_draw() && args.output.is_aligned())
}

pub fn run(site: &mut Site, args: &mut LsArgs) -> Result<()> {
    if !check(args)? {
        return print_frames(site, args);
    }
    draw_frames(args, || Ok(ThisHost { reader: GpuReader::start(site.config.clone())?, site }))
}

pub fn run_on_hosts(args: &mut LsArgs) -> Result<()> {
    if check(args)? {
        return draw_frames(args, || Watched::start(args));
    }
    let (mut watched, mut warned) = (Watched::start(args)?, Vec::new());
    loop {
        std::thread::sleep(INTERVAL);
        let (table, warnings) = watched.latest(args)?;
        warnings.iter().filter(|warning| !warned.contains(*warning)).for_each(cli::warn);
        warned = warnings;
        if let Some(table) = table {
            table.finish()?;
            end_table(args)?;
        }
    }
}

fn end_table(args: &mut LsArgs) -> Result<()> {
    // All frames together make one CSV file.
    args.output.no_header |= args.output.csv || args.output.tsv;
    if args.output.is_aligned() { cli::print("\n") } else { Ok(()) }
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
            end_table(args)?;
        }
        warned = frame.warnings;
    }
}

/// The view is started only once the signals are blocked, since it has threads.
fn draw_frames<V: View>(args: &LsArgs, start: impl FnOnce() -> Result<V>) -> Result<()> {
    const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
    let signals = Signals::take_only(&[&ENDING[..], &[Signal::TSTP, Signal::WINCH]].concat())?;
    let mut screen = Screen::enter().context("cannot use the terminal")?;
    let view = &mut start()?;
    loop {
        let next = draw_until_told(args, &mut screen, view, &signals);
        // The terminal goes back first, so that an error or the shell's prompt lands on it.
        drop(screen);
        let Some(signal) = next? else { return Ok(()) };
        if signal != Signal::TSTP {
            signal.raise_with_default_action();
            return Ok(());
        }
        view.pause(true);
        signal.raise_with_default_action();
        screen = Screen::enter().context("cannot use the terminal")?;
        view.pause(false);
    }
}

/// Returns the signal that is to end or stop us, or `None` when the user quits with a key.
fn draw_until_told(
    args: &LsArgs,
    screen: &mut Screen,
    view: &mut impl View,
    signals: &Signals,
) -> Result<Option<Signal>> {
    let mut next_frame = Deadline::after(FIRST_PAUSE);
    loop {
        let mut fds: Vec<_> = view.bell().into_iter().chain([signals.fd()]).collect();
        let keyboard = fds.len();
        fds.extend(screen.keyboard());
        let ready = readable(&fds, next_frame);
        while let Some(received) = signals.next() {
            if received.signal != Signal::WINCH {
                return Ok(Some(received.signal));
            }
        }
        if ready.get(keyboard) == Some(&true) {
            if matches!(screen.key(), Some(b'q' | b'Q')) {
                return Ok(None);
            }
            if !ready[..keyboard].contains(&true) {
                continue;
            }
        }
        next_frame = Deadline::after(if view.bell().is_some() { LONGEST_PAUSE } else { INTERVAL });
        let size = terminal::size().context("the terminal has gone")?;
        screen.draw(&view.lines(args, size)?, size).context("cannot write the output")?;
    }
}
