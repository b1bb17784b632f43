//! A job is its whole process tree.
