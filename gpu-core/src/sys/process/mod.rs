//! Other processes, seen through /proc and named so that a reused PID is never mistaken.

mod children;
mod files;
mod handle;
mod status;
mod table;

pub use crate::model::{Identity, ProcessId};
pub use children::{
    ChildEvent, children_of, kill_child, next_child_event, own_children, wait_for_child,
};
pub(crate) use children::{of_child, reap, reap_ended};
pub(crate) use files::{close_inherited, has_locked, stdin_of};
pub use files::{has_open, open_file_names, pipe_at};
pub use handle::Handle;
pub use status::{
    catches, cgroups, command_line, environment, has_name, ignores, namespace_depth, program_name,
    status_numbers, working_folder,
};
pub(crate) use status::{in_host_pid_namespace, own_confinement, pid_namespace};
pub(crate) use table::is_detached_as;
pub use table::{Effort, Listed, all, identify, is_stopped, lineage, roots_named};
