//! The terminal. Results go to standard output. Progress goes to standard error: a bar on a
//! terminal, and plain lines elsewhere.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use crashfarm_core::text::{self, count};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::engine::Progress;

/// One bar for each run that is under way.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static OUTPUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

/// Prints text that may come from a guest. A closed pipe does not end the run.
pub fn say(text: &str) {
    let line = text::printable(text.trim_end());
    note_output(BARS.suspend(|| writeln!(std::io::stdout(), "{line}")));
}

/// Tells of something that may be a mistake, on standard error.
pub fn warn(text: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {}", text::printable(text.trim_end()));
}

/// Remembers the first failure to write standard output. A closed pipe, as with `head`, is ignored.
pub fn note_output(written: std::io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        OUTPUT_ERROR.get_or_init(|| error);
    }
}

pub fn output_error() -> Option<anyhow::Error> {
    OUTPUT_ERROR.get().map(|error| anyhow::anyhow!("writing to standard output: {error}"))
}

/// The progress of one run.
pub struct ProgressMeter {
    title: String,
    bar: Option<ProgressBar>,
    /// Whether there are plain lines when there is no bar.
    is_logged: bool,
}

impl ProgressMeter {
    pub fn new(name: &str, seed: u64, is_logged: bool) -> ProgressMeter {
        let title = text::printable(&format!("{name} (seed {seed})"));
        let bar = std::io::stderr().is_terminal().then(|| {
            let bar = BARS
                .add(ProgressBar::no_length())
                .with_prefix(title.clone())
                .with_style(style("{spinner} {prefix}: {msg}"));
            bar.enable_steady_tick(Duration::from_millis(150));
            bar
        });
        ProgressMeter { title, bar, is_logged }
    }

    pub fn show(&self, progress: Progress<'_>) {
        let line = |what: &str| drop(writeln!(std::io::stderr(), "{}: {what}", self.title));
        match (&self.bar, progress) {
            (None, _) if !self.is_logged => {}
            (None, Progress::Doing(what)) => line(what),
            (None, Progress::Planned(states)) => {
                line(&format!("checking {}", count(states, "crash state")))
            }
            (None, Progress::Checked(_)) => {}
            (Some(bar), Progress::Doing(what)) => bar.set_message(what.to_owned()),
            (Some(bar), Progress::Planned(states)) => {
                bar.set_style(style("{prefix} [{bar:30}] {pos}/{len} states {msg}"));
                bar.set_length(states);
                bar.set_message("");
            }
            (Some(bar), Progress::Checked(kind)) => {
                bar.inc(1);
                if let Some(kind) = kind {
                    bar.set_message(format!("found {kind}"));
                }
            }
        }
    }
}

impl Drop for ProgressMeter {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is ours").progress_chars("=> ")
}
