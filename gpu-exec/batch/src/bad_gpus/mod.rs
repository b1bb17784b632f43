//! Keeping lines off a GPU that fails them, though the driver calls it healthy.

pub mod avoid;
pub mod steering;
pub mod suspects;
