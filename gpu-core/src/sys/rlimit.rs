//! The limits that `ulimit` sets.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Whether we may make a file this long. A write past the limit would end us with SIGXFSZ.
pub(crate) fn allows_file_of(bytes: u64) -> bool {
    getrlimit(Resource::RLIMIT_FSIZE).ok().is_none_or(|(soft, _)| bytes <= soft)
}

/// How many files may be kept open for one purpose, leaving enough for all other work.
pub(crate) fn files_to_spare() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    (limit.saturating_sub(64) / 2).try_into().unwrap_or(usize::MAX)
}

/// Raises the limit on open files as far as we may.
pub(crate) fn allow_most_open_files() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
