//! What the system does to a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

pub(super) fn kernel() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("Linux {}, {}", release.trim(), std::env::consts::ARCH)
}

/// The mount point of a path, if the system's first process has something else there. That is what
/// systemd's `PrivateTmp`, pam_namespace and Slurm's job containers come to.
pub(super) fn private_mount(path: &Path, rootfs: &Path) -> Option<String> {
    let ours = mount_of(path, &rootfs.join("proc/self/mountinfo"))?;
    let firsts = mount_of(path, &rootfs.join("proc/1/mountinfo"))?;
    (ours.source != firsts.source).then_some(ours.point)
}

struct Mount {
    point: String,
    /// The device, and the path on it.
    source: (String, std::path::PathBuf),
}

/// Reads a table as proc_pid_mountinfo(5) describes it. Of two mounts on one point, the later counts.
fn mount_of(path: &Path, table: &Path) -> Option<Mount> {
    let table = fs::read_to_string(table).ok()?;
    let mounts = table.lines().filter_map(|line| {
        let [_, _, device, root, point, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let on_device = Path::new(root).join(path.strip_prefix(point).ok()?);
        Some(Mount { point: point.into(), source: (device.into(), on_device) })
    });
    mounts.max_by_key(|mount| mount.point.len())
}

/// How old the files in a folder may grow before systemd removes them, by tmpfiles.d(5).
pub(super) fn age_limit(path: &Path, rootfs: &Path) -> Option<String> {
    // A file in a later folder takes the place of one with its name in an earlier.
    let mut files = BTreeMap::new();
    for folder in ["usr/lib", "usr/local/lib", "run", "etc"] {
        for entry in
            fs::read_dir(rootfs.join(folder).join("tmpfiles.d")).into_iter().flatten().flatten()
        {
            files.insert(entry.file_name(), fs::read_to_string(entry.path()).unwrap_or_default());
        }
    }
    let mut rules = Vec::new();
    for line in files.values().flat_map(|text| text.lines()) {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if let [kind, folder, ..] = fields[..]
            && kind.starts_with(['d', 'D', 'e', 'q', 'Q', 'v', 'x'])
            && path.starts_with(folder)
        {
            let age = fields.get(5).filter(|age| **age != "-" && !kind.starts_with('x'));
            rules.push((folder.len(), age.map(ToString::to_string)));
        }
    }
    // The nearest folder decides, by the first rule for it.
    rules.into_iter().rev().max_by_key(|(depth, _)| *depth)?.1
}
