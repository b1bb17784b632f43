//! GPUs that answer, but do not work.
