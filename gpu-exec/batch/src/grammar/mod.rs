//! What a line of a batch may be.
//!
//! A script has one shell for all of its lines, and a batch has one for each. So a batch takes only
//! the lines that mean the same either way:
//!
//! - `wait`;
//! - set-up, such as `cd runs`, which comes out the same each time that a later line repeats it;
//! - a job: a whole command that needs nothing else from the lines above, leaves nothing for those
//!   below, and has a status that tells how it went.
//!
//! Any other line is bad, and so is one that is not understood here. `syntax` finds a line's
//! structure, `set_up` and `job` hold the rules, and `variables` follows names from line to line.

pub mod job;
pub mod set_up;
pub mod sourced;
pub mod syntax;
pub mod variables;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    /// Every job has a claim, and all run side by side.
    #[default]
    List,
    /// The file begins with `#!`, and its lines keep the order that bash would give them.
    Script,
}
