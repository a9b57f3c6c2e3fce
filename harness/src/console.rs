//! The terminal. Results go to standard output. Progress goes to standard error: a bar on a
//! terminal, and plain lines elsewhere.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use crashfarm_config::secrets;
use crashfarm_core::text::{self, count};
use crashfarm_core::{Kind, RunEvent, Violation};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// One bar for each run that is under way.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static OUTPUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

/// Prints text that may come from a guest. A closed pipe does not end the run.
pub fn say(text: &str) {
    let line = text::printable(&secrets::mask(text.trim_end()));
    note_output(BARS.suspend(|| writeln!(std::io::stdout(), "{line}")));
}

/// Tells of something that may be a mistake, on standard error.
pub fn warn(text: &str) {
    let _ = writeln!(
        std::io::stderr(),
        "warning: {}",
        text::printable(&secrets::mask(text.trim_end()))
    );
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

/// Off a terminal, no run is silent for longer. CI systems take a silent job for a hung one.
const SILENCE_MAX: Duration = Duration::from_secs(25);

/// The progress of one run.
pub struct ProgressMeter {
    bar: Option<ProgressBar>,
    /// It takes the place of the bar.
    log: Option<Sender<Step>>,
    title: String,
    /// Whether each step gets a plain line when there is no bar.
    is_logged: bool,
    has_told_violation: AtomicBool,
}

/// What is shown of a run's events.
#[derive(Clone)]
enum Step {
    Doing(String),
    Planned(Option<u64>),
    /// With the kind of its violation, if it has one.
    Checked(Option<Kind>),
}

/// Says how far a run is, whenever nothing has been said for `silence`, until `steps` ends.
fn break_silences(steps: &Receiver<Step>, silence: Duration, mut say: impl FnMut(&str)) {
    let (mut doing, mut checked, mut failed, mut planned) = (None, 0, 0, None);
    let mut due = Instant::now() + silence;
    loop {
        match steps.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(Step::Doing(what)) => doing = Some(what),
            Ok(Step::Planned(states)) => (doing, checked, failed, planned) = (None, 0, 0, states),
            Ok(Step::Checked(kind)) => {
                (doing, checked, failed) = (None, checked + 1, failed + u64::from(kind.is_some()))
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if Instant::now() >= due {
            let so_far = match planned {
                Some(cap) => format!("{checked} of {} checked", count(cap, "crash state")),
                None => format!("{} checked", count(checked, "crash state")),
            };
            say(&match &doing {
                Some(what) => format!("still {what}"),
                None if failed > 0 => format!("{so_far}, {failed} with a violation"),
                None => so_far,
            });
            due = Instant::now() + silence;
        }
    }
}

fn log_line(title: &str, what: &str) {
    let _ = writeln!(std::io::stderr(), "{title}: {what}");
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
        let log = bar.is_none().then(|| {
            let ((log, steps), title) = (mpsc::channel(), title.clone());
            std::thread::spawn(move || {
                break_silences(&steps, SILENCE_MAX, |it| log_line(&title, it))
            });
            log
        });
        ProgressMeter { bar, log, title, is_logged, has_told_violation: false.into() }
    }

    /// Tells of work that gets no line of its own unless it takes long.
    pub fn hint(&self, doing: &str) {
        self.bar.iter().for_each(|bar| bar.set_message(doing.to_owned()));
        self.log.iter().for_each(|log| _ = log.send(Step::Doing(doing.to_owned())));
    }

    /// Prints a run's first violation, so that nobody need wait for its other states and its causes.
    fn tell_first(&self, violation: &Violation) {
        if !self.has_told_violation.swap(true, Ordering::Relaxed) {
            let summary = text::first_line(&secrets::mask(&violation.summary));
            let line = text::printable(&format!("found {}: {summary}", violation.kind));
            BARS.suspend(|| log_line(&self.title, &line));
        }
    }

    pub fn show(&self, event: &RunEvent) {
        let step = match event {
            RunEvent::Doing(activity) => Step::Doing(activity.to_string()),
            RunEvent::Planned(states) => Step::Planned(*states),
            RunEvent::Checked(_, judged) => {
                let confirmed = judged.violations.first().filter(|_| judged.is_confirmed);
                confirmed.into_iter().for_each(|it| self.tell_first(it));
                Step::Checked(judged.violations.first().map(|it| it.kind))
            }
            _ => return,
        };
        self.log.iter().for_each(|log| _ = log.send(step.clone()));
        let line = |what: &str| log_line(&self.title, what);
        match (&self.bar, step) {
            (None, _) if !self.is_logged => {}
            (None, Step::Doing(what)) => line(&what),
            (None, Step::Planned(None)) => line("checking crash states"),
            (None, Step::Planned(Some(cap))) => {
                line(&format!("checking up to {}", count(cap, "crash state")))
            }
            (None, Step::Checked(_)) => {}
            (Some(bar), Step::Doing(what)) => bar.set_message(what),
            (Some(bar), Step::Planned(states)) => {
                bar.set_style(style(match states {
                    Some(_) => "{prefix} [{bar:30}] {pos}/{len} states {msg}",
                    None => "{spinner} {prefix}: {pos} states {msg}",
                }));
                bar.set_position(0);
                bar.set_length(states.unwrap_or(0));
                bar.set_message("");
            }
            (Some(bar), Step::Checked(kind)) => {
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

#[cfg(test)]
mod tests {
    use crashfarm_core::Kind;

    use super::*;

    #[test]
    fn a_silence_is_broken_with_how_far_the_run_is() {
        let (log, steps) = mpsc::channel();
        let recording = Step::Doing("recording".to_owned());
        [recording, Step::Planned(Some(9)), Step::Checked(Some(Kind::Hang))]
            .into_iter()
            .for_each(|it| log.send(it).unwrap());
        let (mut log, mut said) = (Some(log), Vec::new());
        break_silences(&steps, Duration::ZERO, |line| {
            said.push(line.to_owned());
            log.take_if(|_| said.len() == 4);
        });
        let one = "1 of 9 crash states checked, 1 with a violation";
        assert_eq!(said, ["still recording", "0 of 9 crash states checked", one, one]);
    }
}
