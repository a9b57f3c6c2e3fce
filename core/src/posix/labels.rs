//! What the search for causes knows of a recording: its steps, and the names that are made up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::call::Caller;
use crate::text::{is_byte, pattern};
use crate::timeline::Position;

/// What is known of a recording for the search for causes. It is empty until then.
#[derive(Default)]
pub struct Labels {
    pub(super) made_up: MadeUpNames,
    pub(super) steps: HashMap<Position, Arc<Step>>,
}

/// A change or an ack, by what it has in common with those that the same code makes in any recording.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// What is done, as in `rename to` or `the ack of a put`.
    pub verb: &'static str,
    /// The volume, and the pattern of the path in it. `None` for an ack, or for any file.
    pub file: Option<(usize, String)>,
    pub by: Option<Arc<Caller>>,
    /// The kind of operation that was last sent. `None` where the timeline cannot tell.
    pub during: Option<&'static str>,
}

impl Step {
    /// Whether `other` is this step, as far as both are known.
    pub fn covers(&self, other: &Step) -> bool {
        self.verb == other.verb
            && (self.file.is_none() || self.file == other.file)
            && self.during.zip(other.during).is_none_or(|(ours, theirs)| ours == theirs)
            && self.by.as_ref().zip(other.by.as_ref()).is_none_or(|(ours, by)| ours.may_be(by))
    }

    /// The same step, whoever takes it and whenever.
    pub fn by_anyone(&self) -> Step {
        Step { by: None, during: None, ..self.clone() }
    }

    pub fn on_any_file(&self) -> Step {
        Step { file: None, ..self.clone() }
    }

    pub fn is_promise(&self) -> bool {
        self.file.is_none()
    }
}

/// A volume, and how many folders lie above a name in it.
pub type Level = (usize, usize);

/// The names of one recording that the program has made up.
#[derive(Default)]
pub struct MadeUpNames(pub(super) BTreeMap<Level, BTreeSet<String>>);

impl MadeUpNames {
    /// Like [`pattern`], with `#` for each made-up name too.
    pub fn pattern(&self, volume: usize, path: &str, is_folder: bool) -> String {
        let parts = path.split('/').enumerate().map(|(depth, name)| {
            let is_made_up = self.0.get(&(volume, depth)).is_some_and(|it| it.contains(name));
            if is_made_up || is_folder && is_byte(name) { "#" } else { name }
        });
        pattern(&parts.collect::<Vec<_>>().join("/"))
    }
}
