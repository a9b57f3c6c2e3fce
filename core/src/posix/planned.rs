//! A state that a plan has given, and what the plan learns from its recovery.

use super::explore::{Class, Look, Probe, digest};
use crate::history::Dump;
use crate::state::CrashState;
use crate::timeline::Position;

pub struct PlannedState {
    pub state: CrashState,
    /// Whether it is the first of its kind of window.
    pub is_of_new_kind: bool,
    pub(super) question: Question,
}

/// What a plan wants to know of a state. Windows are given by their indexes.
pub(super) enum Question {
    /// Nothing. The same files are those of this state, at an earlier cut.
    None { earliest: Option<CrashState> },
    /// Which states of the window, which begins at `start`, its recovery stands for.
    Class { window: usize, start: Position, probe: Box<Probe> },
    /// Whether its recovery does as that of another state of its class did.
    Twin { window: usize, digest: u64 },
}

/// What has been learnt from a recovery.
#[derive(Default)]
pub struct Lesson {
    /// A state that would show the same, at the earliest cut that allows one. Less had been sent by then.
    pub earliest: Option<CrashState>,
    pub(super) answer: Answer,
}

#[derive(Default)]
pub(super) enum Answer {
    #[default]
    None,
    Class {
        window: usize,
        class: Class,
        twin: Option<Box<PlannedState>>,
    },
    Twin {
        window: usize,
        is_same: bool,
    },
}

impl PlannedState {
    /// A state of which its plan need not hear.
    pub(crate) fn plain(state: CrashState, is_of_new_kind: bool) -> PlannedState {
        PlannedState { state, is_of_new_kind, question: Question::None { earliest: None } }
    }

    /// Whether its plan must hear what its recovery looks at.
    pub fn is_watched(&self) -> bool {
        !matches!(self.question, Question::None { .. })
    }

    /// The lesson of a recovery that has looked at this, in this order, and has shown this dump.
    pub fn lesson(self, looks: &[Look], dump: Option<&Dump>) -> Lesson {
        match self.question {
            Question::None { earliest } => Lesson { earliest, answer: Answer::None },
            Question::Twin { window, digest: expected } => {
                let is_same = digest(looks, dump) == expected;
                Lesson { earliest: None, answer: Answer::Twin { window, is_same } }
            }
            Question::Class { window, start, probe } => {
                let class = probe.class(looks);
                let [least, earliest] = class.least(&probe.parts, start);
                // The other end of a class would show what no look tells of, such as the files' times.
                let has_twin = probe.is_first()
                    && least != self.state
                    && !looks.iter().any(|it| matches!(it, Look::AllNames | Look::Everything));
                let twin = has_twin.then(|| {
                    let question = Question::Twin { window, digest: digest(looks, dump) };
                    Box::new(PlannedState { state: least, is_of_new_kind: false, question })
                });
                Lesson { earliest: Some(earliest), answer: Answer::Class { window, class, twin } }
            }
        }
    }
}
