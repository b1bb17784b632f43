//! From a file, a pipe or a followed file to tasks.

pub mod follow;
pub mod intake;
pub mod lines;
pub mod parser;
