//! Sparing a command its start-up, by forking a process that has been through that once.
//!
//! The template runs until its first system call that could tell one session from another, or that
//! another process could notice: a look at a volume, a read of its input, a second thread. Each later
//! start of the same command is a copy that goes on from there.
//!
//! Copies share what their template has drawn at random, such as the seed of Python's `hash`. So several
//! templates take turns, and no process reads what a copy of its own template has just written.

mod private;
mod template;
mod tracee;

use std::os::fd::BorrowedFd;

use anyhow::Result;
use rustix::process::Pid;
use template::Template;

use crate::launch::Launched;
use crate::protocol::Spawn;

/// A state starts a driver three times in a row: to read, to write, and to read again.
const TURNS: usize = 3;
/// A command gets this many templates in all. Each ends with the root that it was started in.
const TEMPLATES_MAX: usize = 2 * TURNS;
const COMMANDS_MAX: usize = 32;

#[derive(Default)]
pub struct Forks(Vec<Known>);

struct Known {
    spawn: Spawn,
    starts: usize,
    templates: [Option<Template>; TURNS],
    templates_made: usize,
}

impl Forks {
    /// Starts a command as a copy of its template, if it has one or is due for one. `launch` starts a
    /// command anew.
    pub fn start(
        &mut self,
        spawn: &Spawn,
        launch: impl FnOnce(&Spawn) -> Result<Launched>,
        child_events: BorrowedFd<'_>,
    ) -> Option<Launched> {
        // A folder or a terminal of its own would keep it in its first session.
        let may_fork = spawn.dir.is_none() && spawn.terminal.is_none();
        if may_fork && self.0.len() < COMMANDS_MAX && self.0.iter().all(|it| it.spawn != *spawn) {
            // A command that runs only once is not worth a template.
            let (starts, templates, templates_made) = Default::default();
            self.0.push(Known { spawn: spawn.clone(), starts, templates, templates_made });
            return None;
        }
        let known = self.0.iter_mut().find(|it| it.spawn == *spawn)?;
        known.starts += 1;
        let template = &mut known.templates[known.starts % TURNS];
        if template.is_none() && known.templates_made < TEMPLATES_MAX {
            known.templates_made += 1;
            let launched = launch(&Template::command(spawn));
            *template = launched.and_then(|it| Template::start(it, child_events)).ok();
        }
        let copy = template.as_mut().filter(|it| !it.is_in_use())?.fork().ok();
        template.take_if(|_| copy.is_none());
        copy
    }

    pub fn templates(&self) -> impl Iterator<Item = Pid> {
        self.0.iter().flat_map(|it| &it.templates).flatten().map(Template::pid)
    }

    /// Kills the templates whose ids `picks`.
    pub fn end(&mut self, picks: impl Fn(Pid) -> bool) {
        let templates = self.0.iter_mut().flat_map(|it| &mut it.templates);
        templates.for_each(|template| _ = template.take_if(|it| picks(it.pid())));
    }
}
