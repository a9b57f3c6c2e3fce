//! A missing sync in a form that a guest can carry out for the program, on a real filesystem.

use serde::{Deserialize, Serialize};

use super::recording::CallRecording;
use crate::call::Action;
use crate::text::pattern;
use crate::timeline::Position;

/// Paths are within their volume, and are compared by their patterns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ForcedSync {
    /// Of each such file, after each call on it.
    File { volume: usize, pattern: String },
    /// The same for all files of such a folder. A temporary file's name is not known beforehand.
    FilesIn { volume: usize, pattern: String },
    /// Of a volume's names, after each such change.
    Names { volume: usize, change: NameChange },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameChange {
    Create,
    Mkdir,
    Link,
    Rename,
    Remove,
}

fn folder_pattern(path: &str) -> String {
    pattern(path).rsplit_once('/').map_or(String::new(), |(folder, _)| folder.to_owned())
}

impl ForcedSync {
    /// Whether it is a sync of the file at this path.
    pub fn covers(&self, of_volume: usize, path: &str) -> bool {
        match self {
            ForcedSync::File { volume, pattern: wanted } => {
                *volume == of_volume && *wanted == pattern(path)
            }
            ForcedSync::FilesIn { volume, pattern } => {
                *volume == of_volume && *pattern == folder_pattern(path)
            }
            ForcedSync::Names { .. } => false,
        }
    }

    /// The volume whose journal it commits after such a change, if any.
    pub fn volume_to_commit(&self, after: NameChange) -> Option<usize> {
        match *self {
            ForcedSync::Names { volume, change } if change == after => Some(volume),
            _ => None,
        }
    }
}

/// The sync that makes calls like this one durable. A store to a mapping is no call of the
/// program's, so nothing can follow it.
pub(crate) fn forced_sync(recording: &CallRecording, at: Position) -> Option<ForcedSync> {
    let call = recording.call(at);
    let volume = call.volume;
    let change = match call.action {
        Action::Create { .. } if recording.ends()[volume].node(call.inode).is_folder() => {
            NameChange::Mkdir
        }
        Action::Create { .. } => NameChange::Create,
        Action::Link { .. } => NameChange::Link,
        Action::Rename { .. } => NameChange::Rename,
        Action::Unlink { .. } => NameChange::Remove,
        Action::Write { mapped: true, .. } => return None,
        _ => {
            let then = recording.path_then(at);
            return Some(match pattern(&then) == pattern(&recording.known_path(call)) {
                true => ForcedSync::File { volume, pattern: pattern(&then) },
                false => ForcedSync::FilesIn { volume, pattern: folder_pattern(&then) },
            });
        }
    };
    Some(ForcedSync::Names { volume, change })
}
