//! What a batch and its lines are called.
//!
//! Say that the batch `runs/sweep.txt` has the ID `c1a2`. Its line 7 is then `c1a2-7` from the moment
//! that it is read, and that line's second run is `c1a2-7-2`. The line is also `sweep.txt:7`, which
//! is its tag unless it or the batch has another.

use crate::line::task::Task;
use gpu_core::batch_log::Roster;
use gpu_core::jobs::OwnRecord;
use gpu_core::model::{ClaimId, Label, Tag};
use gpu_exec::{JobFlags, run_id};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// This leaves room in a tag for a line's number.
const LONGEST_FILE_NAME: usize = 100;

#[derive(Clone)]
pub struct Names {
    pub id: ClaimId,
    /// This is the file's name without its folders.
    file: String,
    /// This is the file as it was given to `--batch`.
    typed: String,
    tag: Option<Tag>,
}

impl Names {
    pub fn new(id: ClaimId, path: &Path, args: &JobFlags) -> Self {
        let name = match path.file_name() {
            _ if path.as_os_str() == "-" => "stdin".into(),
            // This is how a shell passes `<(command)`.
            _ if path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd") => "pipe".into(),
            name => name.unwrap_or_default().to_string_lossy().replace(char::is_control, "_"),
        };
        let fits = |(at, c): &(usize, char)| at + c.len_utf8() <= LONGEST_FILE_NAME;
        let file = name.char_indices().take_while(fits).map(|(_, c)| c).collect();
        Self { id, file, typed: path.to_string_lossy().into_owned(), tag: args.tag.clone() }
    }

    pub fn label(&self, args: &JobFlags) -> Label {
        let tag = self.tag.clone().or_else(|| self.file.parse().ok());
        Label { tag, note: args.note.clone(), command: Some(self.file.clone()) }
    }

    /// Puts the task in the batch's record, and on the log folder's roster for `gpu-ls batch`.
    pub fn enrol(&self, task: &Task, roster: Option<&mut Roster>, record: &mut OwnRecord) {
        let (id, tag) = (self.line_id(task), self.tag(task.tag.as_ref(), task.line));
        record.note_line(&id, tag.clone(), task.command.as_bytes());
        if let Some(roster) = roster {
            roster.add(id, task.line, Some(task.key), tag, task.command.as_bytes());
        }
    }

    pub fn line_id(&self, task: &Task) -> ClaimId {
        self.id.part(task.number)
    }

    /// Returns the ID of the task's present run, or of its next.
    pub fn run_id(&self, task: &Task) -> ClaimId {
        run_id(&self.line_id(task), task.tries.runs)
    }

    pub fn tag(&self, own: Option<&Tag>, line: usize) -> Option<Tag> {
        own.or(self.tag.as_ref()).cloned().or_else(|| format!("{}:{line}", self.file).parse().ok())
    }

    pub fn means_batch(&self, name: &str) -> bool {
        name == self.id.as_str()
            || self.tag.as_ref().map_or_else(|| self.means_file(name), |tag| tag.as_str() == name)
    }

    /// An ID must be whole. Only gpu-claim can tell whether a prefix is unique, so it spells one out.
    pub fn means_line(&self, name: &str, task: &Task) -> bool {
        let is_its_place =
            |(file, line): (&str, &str)| self.means_file(file) && line.parse() == Ok(task.line);
        task.tag.as_ref().is_some_and(|tag| tag.as_str() == name)
            || name.rsplit_once(':').is_some_and(is_its_place)
            || (name.starts_with(self.id.as_str()) && self.run_id(task).is_named_by(name))
    }

    fn means_file(&self, name: &str) -> bool {
        name == self.file || name == self.typed
    }
}
