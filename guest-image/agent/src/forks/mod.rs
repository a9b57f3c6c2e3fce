//! Sparing a command its start-up, by forking a process that has been through that once.
//!
//! The template runs until its first system call that could tell one session from another, or that
//! another process could notice: a look at a volume, a read of its input, a second thread. Each later
//! start of the same command is a copy that goes on from there.

mod private;
mod template;
mod tracee;

use std::os::fd::BorrowedFd;

use anyhow::Result;
use rustix::process::Pid;
use template::Template;

use crate::launch::Launched;
use crate::protocol::Spawn;

/// A command gets a template at this start. One that runs less often is not worth it.
const STARTS_MIN: u32 = 2;
/// It gets at most this many. Each ends with the root that it was started in.
const TEMPLATES_MAX: u32 = 3;
const COMMANDS_MAX: usize = 32;

#[derive(Default)]
pub struct Forks(Vec<Known>);

struct Known {
    spawn: Spawn,
    starts: u32,
    template: Option<Template>,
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
            self.0.push(Known { spawn: spawn.clone(), starts: 0, template: None });
        }
        let known = self.0.iter_mut().find(|it| it.spawn == *spawn)?;
        if known.template.is_none() {
            known.starts = known.starts.saturating_add(1);
            if (STARTS_MIN..STARTS_MIN + TEMPLATES_MAX).contains(&known.starts) {
                let launched = launch(&Template::command(spawn));
                known.template = launched.and_then(|it| Template::start(it, child_events)).ok();
            }
        }
        let copy = known.template.as_mut().filter(|it| !it.is_in_use())?.fork().ok();
        known.template.take_if(|_| copy.is_none());
        copy
    }

    pub fn templates(&self) -> impl Iterator<Item = Pid> {
        self.0.iter().flat_map(|it| &it.template).map(Template::pid)
    }

    /// Kills the templates whose ids `picks`.
    pub fn end(&mut self, picks: impl Fn(Pid) -> bool) {
        self.0.iter_mut().for_each(|known| _ = known.template.take_if(|it| picks(it.pid())));
    }
}
