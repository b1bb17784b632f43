//! What becomes of each job of gpu-exec, from when it is submitted, for its owner alone to read.
//!
//! Each job or batch has a record: a file of JSON Lines in a private folder beside the history. Its
//! wrapper or runner keeps the file locked, and appends an entry at each step. So a record that has
//! no end and is not locked has lost its writer, whether to a kill or a reboot.
//!
//! `own` writes a record, `record` reads one, and `list` reads them all and follows them. `names`
//! says which jobs a name stands for.

mod folder;
mod format;
mod list;
mod names;
mod own;
mod record;
mod renewal;

pub use folder::prune;
pub use format::{End, Submission};
pub use list::{JobList, Waking};
pub use names::{causes, named, namesakes, unfinished};
pub use own::OwnRecord;
pub use record::{Job, JobState};
pub use renewal::{LimitChange, Renewals};
