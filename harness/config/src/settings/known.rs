//! The bugs that a scenario knows of, so that they do not fail its runs.

use std::fmt;

use crashfarm_core::{Cause, CauseKind};
use globset::{Glob, GlobBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::{Cursor, Error};

/// A bug that is known. A finding whose proven cause matches it does not fail the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KnownBug {
    /// The type of the cause, as `run` prints it.
    pub cause: CauseKind,
    /// A glob for the whole path of the cause. `*` stays within a folder, and `**` does not.
    pub path: String,
    /// A link or a sentence, which is shown with the finding.
    #[serde(default)]
    pub why: String,
    /// Whether most runs miss it, so that none is to say that it is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rare: bool,
}

impl KnownBug {
    pub fn matches(&self, cause: &Cause) -> bool {
        let is_match = |path| self.glob().is_ok_and(|glob| glob.compile_matcher().is_match(path));
        cause.proven && cause.kind == self.cause && cause.path.as_ref().is_some_and(is_match)
    }

    /// `roots` are what the paths of each volume begin with.
    pub fn validate(&self, roots: &[String], at: &Cursor) -> Result<(), Error> {
        if self.cause == CauseKind::Unknown {
            return Err((at.at("cause").error("only a proven cause can be known")).note(
                "to let a finding of unknown cause pass, use --baseline with --fail-on new",
            ));
        }
        let (at, path) = (at.at("path"), &self.path);
        at.ensure(!path.trim().is_empty(), "cannot be empty; `**` matches every path")?;
        self.glob()
            .map_err(|error| at.error(format_args!("not a valid glob: {}", error.kind())))?;
        // Paths in a copy of the user's own folder are relative to it.
        if roots.iter().any(String::is_empty) || path.starts_with("**") || path.starts_with('{') {
            return Ok(());
        }
        let Some(below_root) = path.strip_prefix('/') else {
            let whole = format!("**/{}", path.trim_start_matches("./").trim_start_matches("*/"));
            return Err(at.error(format_args!("it is matched against whole paths; try `{whole}`")));
        };
        at.ensure(
            !path.ends_with('/'),
            format_args!("no path ends in `/`; for all in that folder, write `{path}**`"),
        )?;
        let top = format!("/{}", below_root.split('/').next().unwrap_or_default());
        if roots.contains(&top) || top.contains(['*', '?', '[', '{']) {
            return Ok(());
        }
        Err(at.error(format_args!("no volume is mounted at {top}")).choose_from(&top, roots))
    }

    fn glob(&self) -> Result<Glob, globset::Error> {
        GlobBuilder::new(&self.path).literal_separator(true).build()
    }
}

impl fmt::Display for KnownBug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.cause, self.path)
    }
}
