//! Naming the process, the function and the source line that made a file call.
//!
//! The caller is the innermost frame that is not the language's runtime. No name is better than a
//! wrong one, so whatever cannot be followed with certainty ends the search.

mod debug_info;
mod program;
mod runtime;
mod sites;
mod symbols;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crashfarm_agent::caller::{Snapshot, Stack};
use crashfarm_core::Caller;
use program::{Owner, Place};
use sites::Sites;

use crate::arch::unwind::Frame;

const CALLERS_MAX: usize = 1 << 14;

/// Turns snapshots into names. It reads each program once, and remembers each call site.
pub struct Callers {
    sites: Sites,
    /// The callers named so far, so that the calls from one line share one.
    named: HashSet<Arc<Caller>>,
}

impl Callers {
    /// `on_host` says where the host keeps a file that a machine has at some path.
    pub fn new(on_host: impl Fn(&Path) -> PathBuf + Send + 'static) -> Callers {
        Callers { sites: Sites::new(Box::new(on_host)), named: HashSet::new() }
    }

    /// Names as much of a snapshot's caller as is certain, which is at least the process.
    pub fn name(&mut self, snapshot: &Snapshot) -> Arc<Caller> {
        let Snapshot { process_name, thread_name, stack } = snapshot;
        let mut caller = Caller {
            process: process_name.clone(),
            thread: (thread_name != process_name).then(|| thread_name.clone()),
            ..Caller::default()
        };
        if let Some(script) = stack.as_ref().and_then(|it| it.script.clone()) {
            (caller.function, caller.line) = (Some(script.function), Some(script.line));
            caller.called_from = script.called_from;
        } else if let Some(stack) = stack {
            let mut places = self.own_places(stack);
            if let Some(Place { function, line, .. }) = places.next() {
                (caller.function, caller.line) = (Some(function), line);
                let mut next = places.next();
                if next.as_ref().is_some_and(|it| it.is_in_dependency) {
                    next = places.find(|it| !it.is_in_dependency).or(next);
                }
                caller.called_from = next.map(|it| it.line.unwrap_or(it.function));
            }
        }
        self.share(caller)
    }

    /// The frames that are the program's own, the innermost first.
    fn own_places(&mut self, stack: &Stack) -> impl Iterator<Item = Place> {
        let mut next = Some(Frame::innermost(stack));
        std::iter::from_fn(move || {
            loop {
                let frame = next.take()?;
                let file = stack.files.get(usize::from(frame.address.file))?;
                let site =
                    self.sites.get(file, frame.address.offset).filter(|it| it.follows_call)?;
                next = site.rule.and_then(|rule| frame.caller(rule, stack));
                match &site.owner {
                    Owner::Program(place) => return Some(place.clone()),
                    Owner::Runtime => {}
                    Owner::Unknown => return next.take().and(None),
                }
            }
        })
    }

    fn share(&mut self, caller: Caller) -> Arc<Caller> {
        if let Some(known) = self.named.get(&caller) {
            return known.clone();
        }
        if self.named.len() >= CALLERS_MAX {
            self.named.clear();
        }
        let caller = Arc::new(caller);
        self.named.insert(caller.clone());
        caller
    }
}
