//! The folders that all users share.

use std::path::PathBuf;

/// Where a kind of shared file lives.
#[derive(Clone, Debug)]
pub enum Location {
    Given(PathBuf),
    /// `system` if root has made it, else `public`. Files in either count.
    Default {
        system: &'static str,
        public: &'static str,
    },
}
