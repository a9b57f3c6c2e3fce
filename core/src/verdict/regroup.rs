//! Turning a run's findings, one for each look of a violation, into one for each cause.

use std::collections::BTreeSet;

use super::finding::Finding;

/// A failing state of a run: the index of its finding, and its number.
pub type StateOfFinding = (usize, u64);

/// The finding for one cause, and the states of the run that have been traced to it.
pub struct Explained {
    pub finding: Finding,
    pub states: Vec<StateOfFinding>,
}

/// A state that was not traced is counted with the cause of most states that look like it, as one of
/// its `untraced`. A finding of which no state has been traced stays. `checked` is the run's number of
/// states.
pub fn regroup(alike: Vec<Finding>, mut causes: Vec<Explained>, checked: u64) -> Vec<Finding> {
    for Explained { finding, states } in &mut causes {
        // Only an experiment has shown it, after the run's own states.
        finding.states = BTreeSet::from_iter(states.is_empty().then_some(checked + 1));
        finding.symptoms.retain(|_| states.is_empty());
    }
    let mut unexplained = Vec::new();
    for (index, old) in alike.into_iter().enumerate() {
        let traced_to = |cause: &Explained| -> Vec<u64> {
            cause.states.iter().filter(|it| it.0 == index).map(|it| it.1).collect()
        };
        let mut rest = old.states.clone();
        for cause in causes.iter_mut().filter(|cause| !traced_to(cause).is_empty()) {
            let traced = traced_to(cause);
            traced.iter().for_each(|state| _ = rest.remove(state));
            cause.finding.take_in(&old.symptoms, traced);
        }
        match causes.iter_mut().rev().max_by_key(|cause| traced_to(cause).len()) {
            Some(commonest) if rest != old.states => {
                commonest.finding.untraced += rest.len() as u64;
                commonest.finding.take_in(&[], rest)
            }
            _ => unexplained.push(old),
        }
    }
    causes.into_iter().map(|cause| cause.finding).chain(unexplained).collect()
}
