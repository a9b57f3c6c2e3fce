//! Going on from a kill. What was unsynced then stays unsynced in the recording of the restart.

use std::io;
use std::sync::Arc;

use anyhow::Result;

use super::recording::CallRecording;
use crate::call::Action;
use crate::payloads::Payloads;
use crate::timeline::{Event, Mark, Position, TimedEvent};

/// One store after another.
struct Joined(Arc<dyn Payloads>, u64, Arc<dyn Payloads>);

impl Payloads for Joined {
    fn byte_count(&self) -> u64 {
        self.1 + self.2.byte_count()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let in_first = self.1.saturating_sub(offset).min(buffer.len() as u64);
        let (first, second) = buffer.split_at_mut(in_first as usize);
        if !first.is_empty() {
            self.0.read(offset, first)?;
        }
        self.2.read(offset.saturating_sub(self.1), second)
    }
}

/// `first` up to `cut`, then the events `between`, then `later`, which was recorded on the files as they
/// were at that cut. Its operations are numbered after `earlier_ops`, and it starts no promise.
pub fn joined(
    (first, cut): (&CallRecording, Position),
    between: impl IntoIterator<Item = Event>,
    later: &CallRecording,
    earlier_ops: usize,
) -> Result<CallRecording> {
    let (mut entries, stored) = (first.entries()[..cut.0].to_vec(), first.store().byte_count());
    let micros = entries.last().map_or(0, |it| it.micros);
    entries.extend(between.into_iter().map(|event| TimedEvent { micros, event }));
    for mut entry in later.entries()[..later.last_cut().0].iter().cloned() {
        entry.micros += micros;
        match &mut entry.event {
            Event::Try { op } | Event::Ack { op } | Event::Nack { op } => *op += earlier_ops,
            Event::Mark(mark @ Mark::PromiseStarts) => *mark = Mark::MustCheck,
            Event::Call(call) => {
                if let Action::Write { payload: Some(offset), .. } = &mut call.action {
                    *offset += stored;
                }
            }
            _ => {}
        }
        entries.push(entry);
    }
    let store = Arc::new(Joined(first.store().clone(), stored, later.store().clone()));
    CallRecording::new(first.rules.clone(), first.bases().to_vec(), store, entries)
}
