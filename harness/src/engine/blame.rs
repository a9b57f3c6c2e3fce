//! Deciding whether a fault caused a run's findings, or only came before them.
//!
//! A fault is blamed for a kind of violation that showed after it fired, and that shows neither
//! before it fired nor in a recording without faults.

use std::collections::{BTreeMap, BTreeSet};

use crashfarm_core::{CrashCase, Event, Kind, Phase, Violation};

use crate::scenario::Scenario;

/// The guest's news of a full disk can come this many acks after the write that was cut short.
const LATE_NOTICE_ACKS: usize = 3;

#[derive(Default)]
pub struct FaultSuspects {
    /// For each kind of violation, the faults that had fired before a state showed it, by index.
    faults: BTreeMap<Kind, BTreeSet<usize>>,
    /// The kinds that have shown with no fault.
    without_fault: BTreeSet<Kind>,
    /// The first case that showed a violation after a fault.
    pub example: Option<CrashCase>,
}

impl FaultSuspects {
    pub fn add(&mut self, scenario: &Scenario, case: &CrashCase, violations: &[Violation]) {
        if violations.is_empty() || case.phase != Phase::Workload {
            return;
        }
        let kinds = violations.iter().map(|violation| violation.kind);
        let mut later_acks = 0;
        let until_soon_after = case.recording.events().take_while(|(at, event)| {
            later_acks += usize::from(*at >= case.state.cut && matches!(event, Event::Ack { .. }));
            later_acks < LATE_NOTICE_ACKS
        });
        let signs: Vec<_> = until_soon_after.filter(|(_, event)| event.is_fault()).collect();
        if signs.is_empty() {
            return self.without_fault.extend(kinds);
        }
        let earlier = || signs.iter().filter(|(at, _)| *at < case.state.cut);
        let fired = (scenario.faults.iter().enumerate()).filter(|(_, fault)| {
            earlier().any(|(_, event)| fault.shows_in(event, scenario.common()))
        });
        let fired: Vec<usize> = fired.map(|(index, _)| index).collect();
        kinds.for_each(|kind| self.faults.entry(kind).or_default().extend(&fired));
        self.example.get_or_insert_with(|| case.clone());
    }

    /// Takes the violations of a state that no fault has touched.
    pub fn clear(&mut self, violations: &[Violation]) {
        self.without_fault.extend(violations.iter().map(|violation| violation.kind));
    }

    /// The faults that nothing has cleared, by index.
    pub fn left(&self) -> BTreeSet<usize> {
        let unexplained = self.faults.iter().filter(|(kind, _)| !self.without_fault.contains(kind));
        unexplained.flat_map(|(_, faults)| faults).copied().collect()
    }
}
