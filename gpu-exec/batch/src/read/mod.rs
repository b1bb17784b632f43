//! From a file, a pipe or a followed file to tasks.

pub mod context;
pub mod follow;
pub mod identity;
pub mod intake;
pub mod lines;
pub mod parser;
