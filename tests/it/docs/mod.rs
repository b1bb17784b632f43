//! The docs and man pages say what the tools do.

mod examples;
mod manuals;
