//! Files that a release wrote stay readable. Add samples for a new format; never edit the old ones.

mod golden;
mod limits;
mod upgrade;
mod v1;
mod v1_1;
mod v1_2;

use crate::rig::*;
use std::fs::File;
use std::time::{Duration, SystemTime};

/// A folder in tests/data/formats.
struct Samples(&'static str);

impl Samples {
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(repository("tests/data/formats").join(self.0).join(name)).unwrap()
    }

    /// Alice wrote the samples, and readers believe a file only about its owner.
    fn plant_as(&self, rig: &Rig, user: u32, name: &str, path: &str) -> File {
        let theirs = |text: &str| text.replace(&ALICE.to_string(), &user.to_string());
        rig.write(&theirs(path), theirs(&self.read(name)));
        let file = File::open(rig.path(&theirs(path))).unwrap();
        std::os::unix::fs::fchown(&file, Some(user), None).unwrap();
        file
    }

    fn plant(&self, rig: &Rig, folder: &str, name: &str) -> File {
        self.plant_as(rig, nix::unistd::geteuid().as_raw(), name, &format!("{folder}/{name}"))
    }
}

fn unexpired(file: &File) {
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800)).unwrap();
}

fn live(file: File) -> File {
    rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive).unwrap();
    unexpired(&file);
    file
}

fn rows(rig: &Rig, table: &str, columns: &str) -> String {
    rig.ok(&format!("TZ=UTC gpu-ls {table} --csv --no-header -o {columns}"))
}
