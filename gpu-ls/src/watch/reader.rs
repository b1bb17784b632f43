//! Reading the GPUs over and over, in a thread of its own.
//!
//! A reading can take as long as the probe's time limit, and the screen must answer keys, signals
//! and a resize meanwhile. The thread keeps one probe, so the driver is started once. It also keeps
//! its own time, so that it lets go of the driver under a hold even while the output is stalled.

use anyhow::{Context, Result};
use gpu_core::config::Config;
use gpu_core::model::{Inventory, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub const INTERVAL: Duration = Duration::from_secs(1);
/// Each try after a failure starts the driver anew, which is slow and holds up other programs.
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// A reading that is this old no longer shows that a device is idle.
const STALE: Duration = Duration::from_secs(5);

/// The GPUs, or why they were not read.
pub type GpuReading = Result<Inventory, String>;

enum ReaderOrder {
    /// Let go of the driver, say so, and read nothing until the next order.
    Pause(Sender<()>),
    Resume,
}

pub struct GpuReader {
    /// The last reading and when it came, or only when the wait for the first began.
    latest: Arc<Mutex<(Instant, Option<GpuReading>)>>,
    bell: UnixStream,
    orders: Sender<ReaderOrder>,
}

impl GpuReader {
    /// The thread blocks the signals that its caller has blocked.
    pub fn start(config: Config) -> Result<Self> {
        let latest = Arc::new(Mutex::new((Instant::now(), None)));
        let (bell, mut rope) = UnixStream::pair()?;
        rope.set_nonblocking(true)?;
        let (orders, received) = channel();
        let shared = Arc::clone(&latest);
        let publish = move |reading| {
            *shared.lock().unwrap_or_else(PoisonError::into_inner) =
                (Instant::now(), Some(reading));
            let _ = rope.write(&[0]);
        };
        std::thread::Builder::new()
            .spawn(move || keep_reading(Site::new(config), &received, publish))
            .context("cannot start the thread that reads the GPUs")?;
        Ok(Self { latest, bell, orders })
    }

    /// The descriptor is readable when there is a new reading.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call this when the bell is readable.
    pub fn silence_bell(&mut self) -> io::Result<()> {
        self.bell.read(&mut [0; 512]).map(drop)
    }

    /// `None` while the first reading is on its way, and not yet late.
    pub fn latest(&self) -> Option<GpuReading> {
        let (time, reading) = &*self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if time.elapsed() < STALE || matches!(reading, Some(Err(_))) {
            return reading.clone();
        }
        let silence = show_duration(Duration::from_secs(time.elapsed().as_secs()));
        Some(Err(format!("the driver has not answered for {silence}")))
    }

    /// Lets go of the driver, unless a reading hangs.
    pub fn pause(&self) {
        let (done, wait) = channel();
        let _ = self.orders.send(ReaderOrder::Pause(done));
        let _ = wait.recv_timeout(INTERVAL);
    }

    pub fn resume(&self) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), None);
        let _ = self.orders.send(ReaderOrder::Resume);
    }
}

fn keep_reading(
    mut site: Site,
    orders: &Receiver<ReaderOrder>,
    mut publish: impl FnMut(GpuReading),
) {
    loop {
        let mut pause = INTERVAL;
        if let Some(reason) = site.host_wide_hold() {
            // An open driver would keep the administrator from resetting a GPU or unloading it.
            site.probe.stop();
            publish(Err(format!("the host is on hold, so the GPUs are not read: {reason}")));
        } else {
            let reading = site.probe.read(Deadline::Never);
            if reading.is_err() {
                pause = AFTER_FAILURE;
            }
            publish(reading.map_err(|error| format!("{error:#}")));
        }
        let mut order = match orders.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            order => order.ok(),
        };
        while let Some(ReaderOrder::Pause(done)) = order {
            site.probe.stop();
            let _ = done.send(());
            let Ok(next) = orders.recv() else { return };
            order = Some(next);
        }
    }
}
