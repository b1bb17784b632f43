//! The docs and man pages say what the tools do.

pub mod examples;
mod manuals;
