//! The folders that all users share.

use std::path::PathBuf;

/// Where a kind of shared file lives.
#[derive(Clone, Debug)]
pub enum Location {
    Given(PathBuf),
    /// New files go in `system` if root has made it, and otherwise in `public`. Both are read.
    Default {
        system: &'static str,
        public: &'static str,
    },
}
