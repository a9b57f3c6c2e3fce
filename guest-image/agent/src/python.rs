//! The lines of Python from which a blocked thread has made its call. py-spy reads them.

use std::fs;
use std::path::Path;

use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, Frame, PythonSpy};
use serde::{Deserialize, Serialize};

use crate::procfs;

/// What can be seen of a thread's script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptFrame {
    /// The innermost function that is not of the standard library, and its line.
    pub function: String,
    pub line: String,
    /// The next line outwards that is of no installed package either.
    pub called_from: Option<String>,
}

/// The interpreter of one process.
pub struct Python(PythonSpy);

impl Python {
    /// Whether a file that a process has mapped is an interpreter.
    pub fn is_in(path: &str) -> bool {
        path.rsplit('/').next().is_some_and(|it| it.trim_start_matches("lib").starts_with("python"))
    }

    /// `process` is its folder in the /proc of its own namespace.
    pub fn of(process: &Path) -> Option<Python> {
        let config = Config {
            // The thread in question stands still, and must not be disturbed by a signal.
            blocking: LockingStrategy::NonBlocking,
            lineno: LineNo::LastInstruction,
            collect_thread_names: false,
            ..Config::default()
        };
        PythonSpy::new(own_id_of(process)?, &config).ok().map(Python)
    }

    /// Before 3.11, Python does not know its threads' ids, so only a lone thread can be told.
    pub fn frame(&mut self, thread: u32) -> Option<ScriptFrame> {
        let mut traces = self.0.get_stack_traces().ok()?;
        traces.retain(|it| it.os_thread_id.is_none_or(|id| id == u64::from(thread)));
        let [trace] = &traces[..] else { return None };
        let mut frames = trace.frames.iter().filter(|it| !is_standard(&it.filename));
        let line = |it: &Frame| format!("{}:{}", it.filename, it.line);
        let innermost = frames.next()?;
        Some(ScriptFrame {
            function: innermost.name.clone(),
            line: line(innermost),
            called_from: frames.find(|it| !is_installed(&it.filename)).map(line),
        })
    }
}

fn is_installed(file: &str) -> bool {
    ["/site-packages/", "/dist-packages/", "/crashfarm/child.py"].iter().any(|it| file.contains(it))
}

fn is_standard(file: &str) -> bool {
    let is_in_library = file.contains("/lib/python") || file.contains("/lib64/python");
    file.starts_with("<frozen ") || is_in_library && !is_installed(file)
}

/// The id by which we know a process, which may have another in its sandbox.
fn own_id_of(process: &Path) -> Option<i32> {
    let namespace = |process: &Path| fs::read_link(process.join("ns/pid")).ok();
    let (wanted, inner_id) = (namespace(process)?, process.file_name()?.to_str()?);
    let has_inner_id = |folder: &Path| {
        let status = procfs::read(folder.join("status"));
        let ids = status.lines().find(|it| it.starts_with("NSpid:"));
        ids.and_then(|it| it.split_whitespace().next_back()) == Some(inner_id)
    };
    let mut all = procfs::others();
    all.find(|(_, it)| namespace(it).as_ref() == Some(&wanted) && has_inner_id(it)).map(|it| it.0)
}
