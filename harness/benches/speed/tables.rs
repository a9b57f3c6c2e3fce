//! The two tables that the benchmark prints, in Markdown.

use std::fmt::Display;
use std::time::Duration;

use crashfarm_core::StateTimes;

type Phase = (&'static str, fn(&StateTimes) -> Duration);

const PHASES: [Phase; 8] = [
    ("build", |times| times.build),
    ("boot", |times| times.boot),
    ("mount", |times| times.mount),
    ("recover", |times| times.recover),
    ("dump, check", |times| times.dump),
    ("judge", |times| times.judge),
    ("clean up", |times| times.clean_up),
    ("total", StateTimes::total),
];

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

#[derive(Default)]
pub struct Tables {
    phases: Vec<Vec<String>>,
    figures: Vec<Vec<String>>,
}

impl Tables {
    pub fn phases(&mut self, name: impl Display, states: &[StateTimes]) {
        let cells = PHASES.map(|(_, phase)| match median(states.iter().map(phase)) {
            Duration::ZERO => String::new(),
            time => milliseconds(time),
        });
        self.phases.push([name.to_string()].into_iter().chain(cells).collect());
    }

    /// `basis` shows the measurements that `value` comes from.
    pub fn figure(&mut self, name: impl Display, value: f64, basis: String, goal: Goal) {
        let verdict = |is_met: bool| if is_met { "" } else { ": **missed**" };
        let goal = match goal {
            Goal::AtLeast(least) => format!("at least {least}{}", verdict(value >= least)),
            Goal::AtMost(most) => format!("at most {most}{}", verdict(value <= most)),
            Goal::None => String::new(),
        };
        let value = format!("{value:.*}", if value < 10.0 { 2 } else { 0 });
        self.figures.push(vec![name.to_string(), value, basis, goal]);
    }

    pub fn ratio(&mut self, name: impl Display, over: Duration, under: Duration, goal: Goal) {
        let basis = format!("{} / {} ms", milliseconds(over), milliseconds(under));
        self.figure(name, over.div_duration_f64(under), basis, goal);
    }

    pub fn unmeasured(&mut self, name: impl Display, why: &str) {
        self.figures.push(vec![name.to_string(), String::new(), why.to_owned(), String::new()]);
    }

    pub fn print(&self) {
        let header = ["ms a state"].into_iter().chain(PHASES.map(|(name, _)| name));
        print(&Vec::from_iter(header), &self.phases);
        print(&["", "measured", "from", "goal"], &self.figures);
    }
}

fn print(header: &[&str], rows: &[Vec<String>]) {
    if !rows.is_empty() {
        println!("| {} |\n|{}", header.join(" | "), "---|".repeat(header.len()));
        rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
        println!();
    }
}

/// With three digits or so.
fn milliseconds(time: Duration) -> String {
    let value = time.as_secs_f64() * 1e3;
    let decimals = [10.0, 1.0, 0.1].into_iter().filter(|&bound| value < bound).count();
    format!("{value:.decimals$}")
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

pub fn typical(states: &[StateTimes]) -> Duration {
    median(states.iter().map(StateTimes::total))
}
