//! How far a batch has come towards its end.

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Launching,
    /// No more lines start, and those that run may finish.
    Finishing,
    /// Those that run have been told to end.
    Ending,
}
