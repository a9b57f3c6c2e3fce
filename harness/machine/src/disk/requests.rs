//! What the recorder does with the requests to a disk.

use std::sync::Arc;

use crashfarm_core::{Event, Extent, IoKind, SectorChanges, Sectors};

use super::filesystem;
use super::nbd::{Flushing, Refusal};
use super::recorder::{PendingRequest, Recorder};

impl Recorder {
    pub fn read(&self, volume: usize, sectors: Sectors) -> Result<Vec<u8>, Refusal> {
        self.ask_fault_hooks(|_| {
            Ok(PendingRequest {
                sectors: Some(sectors),
                ..PendingRequest::new(volume, IoKind::Read)
            })
        })?;
        self.serve(|log| log.layers[volume].read(sectors))
    }

    /// Writes and records these sectors. Without `bytes`, it writes zeroes.
    pub fn write(
        &self,
        volume: usize,
        sectors: Sectors,
        bytes: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.ask_fault_hooks(|log| {
            let filled = match bytes {
                Some(new) => SectorChanges::between(&log.layers[volume].read(sectors)?, new).filled,
                None => 0,
            };
            Ok(PendingRequest {
                sectors: Some(sectors),
                filled,
                ..PendingRequest::new(volume, IoKind::Write)
            })
        })?;
        let whole =
            filesystem::must_not_tear(self.volumes[volume].fs, sectors, bytes.unwrap_or(&[]));
        self.serve(|log| {
            let payload = bytes.map(|bytes| log.store.append(bytes)).transpose()?;
            log.layers[volume].push(Extent { sectors, payload });
            log.push(Event::Write { volume, sectors, payload, whole });
            Ok(())
        })
    }

    pub fn flush(self: &Arc<Self>, volume: usize) -> Result<Flushing, Refusal> {
        let (arrival, hold) = self.serve(|log| Ok((log.now(), log.draw_hold())))?;
        self.ask_fault_hooks(|_| Ok(PendingRequest::new(volume, IoKind::Flush)))?;
        let recorder = self.clone();
        let finish = move || {
            recorder.serve(|log| {
                log.push(Event::Flush { volume, arrived: log.position_of(arrival) });
                Ok(())
            })
        };
        Ok(Flushing { hold, finish: Box::new(finish) })
    }
}
