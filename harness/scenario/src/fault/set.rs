//! The faults of one recording together, and how much work they leave the clients.

use anyhow::Result;
use crashfarm_core::{Effect, FaultReport, Reason, RotTable, Seed, text};

use super::FaultChoice;
use super::interface::{AfterSegment, Fault, FaultContext, FaultStage};
use crate::workload::Length;

/// How many operations a workload does at least after its faults.
const OPS_AFTER_FAULTS: u64 = 12;
/// A workload of a fixed length goes on for at most this many operations more, for a fault.
const EXTRA_OPS_MAX: u64 = 2_000;
/// A script that writes until something stops it is stopped this long after the faults have healed.
const SCRIPT_OPS_AFTER_FAULTS: u64 = 200;

pub struct FaultSet<'a> {
    context: FaultContext<'a>,
    faults: Vec<(&'a FaultChoice, Box<dyn Fault>)>,
    /// Whether a workload of a fixed length has been let go beyond it.
    is_extended: bool,
    /// Whether the work that follows the faults has been measured out.
    is_winding_down: bool,
    has_stopped_target: bool,
    /// What the faults last asked for.
    next: AfterSegment,
}

impl<'a> FaultSet<'a> {
    /// Sets the faults going.
    pub fn start(
        configs: &'a [FaultChoice],
        context: FaultContext<'a>,
        seed: Seed,
    ) -> Result<FaultSet<'a>> {
        let mut faults = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            faults.push((config, config.start(&context, seed.rng(format_args!("fault {index}")))?));
        }
        let (is_winding_down, next) = (faults.is_empty(), AfterSegment::Finish);
        let mut set = FaultSet {
            context,
            faults,
            is_extended: false,
            is_winding_down,
            has_stopped_target: false,
            next,
        };
        if let Length::Ops(ops) = set.context.length
            && set.needs_more_work()
        {
            set.context.scheduler.set_remaining(ops + EXTRA_OPS_MAX);
            set.is_extended = true;
        }
        Ok(set)
    }

    pub fn tick(&mut self) -> Result<()> {
        for index in 0..self.faults.len() {
            if self.faults[index].1.tick(&self.context)? {
                self.allow_more_work();
            }
        }
        if self.stage() == FaultStage::Over && !self.is_winding_down {
            self.is_winding_down = true;
            if self.context.length == Length::UntilFault {
                self.context.scheduler.set_remaining(OPS_AFTER_FAULTS);
            }
        }
        Ok(())
    }

    /// What follows, now that the clients have stopped.
    pub fn after_segment(&mut self) -> AfterSegment {
        let lost_target = self.context.history.take_lost_client();
        self.has_stopped_target |= lost_target;
        let faults = self.faults.iter_mut();
        let wishes = faults.map(|(_, fault)| fault.after_segment(&self.context, lost_target));
        self.next = wishes.max().unwrap_or(AfterSegment::Finish);
        self.next
    }

    /// Takes back what the faults have done, and allows the clients more work.
    pub fn heal(&mut self) -> Result<()> {
        self.faults.iter_mut().try_for_each(|(_, fault)| fault.heal(&self.context))?;
        self.allow_more_work();
        Ok(())
    }

    /// Within how many operations the crash of a round may come. `None` while it must wait.
    pub fn ops_left_for_crash(&self) -> Option<u64> {
        let FaultContext { scheduler, expected_ops, .. } = &self.context;
        Some(match (self.stage(), self.context.length) {
            (FaultStage::Pending, _) => return None,
            (FaultStage::WantsCrash, _) => 0,
            (_, Length::Ops(_)) => scheduler.remaining(),
            (_, Length::UntilFault) => OPS_AFTER_FAULTS,
            (_, Length::SelfPaced) => expected_ops.saturating_sub(scheduler.done()).max(1),
        })
    }

    /// Whether a fault has given the target cause to refuse work.
    pub fn excuses_errors(&self) -> bool {
        self.faults.iter().any(|(config, fault)| config.error_text().is_some() && fault.fired() > 0)
    }

    /// Ends the faults, since one that fired later would be one that the target never met. Returns
    /// a report for each, and any reason why they prove less than they should.
    pub fn finish(self) -> (Vec<FaultReport>, Option<Reason>) {
        self.context.session.recorder().clear_fault_hooks();
        let doubt = self.faults.iter().find_map(|(_, fault)| fault.doubt(&self.context));
        let reports = self.faults.iter().map(|(config, fault)| self.report(config, fault.fired()));
        (reports.collect(), doubt.filter(|_| self.next != AfterSegment::MustCrash))
    }

    fn stage(&self) -> FaultStage {
        self.faults.iter().map(|(_, fault)| fault.stage()).min().unwrap_or(FaultStage::Over)
    }

    fn needs_more_work(&self) -> bool {
        self.faults.iter().any(|(_, fault)| fault.needs_more_work())
    }

    fn allow_more_work(&mut self) {
        let scheduler = &self.context.scheduler;
        scheduler.set_remaining(match self.context.length {
            Length::Ops(ops) if self.is_extended && !self.needs_more_work() => {
                ops.saturating_sub(scheduler.begun()).max(OPS_AFTER_FAULTS)
            }
            Length::SelfPaced if self.stage() >= FaultStage::Firing => SCRIPT_OPS_AFTER_FAULTS,
            _ => scheduler.remaining().max(OPS_AFTER_FAULTS),
        });
    }

    fn report(&self, config: &FaultChoice, fired: u64) -> FaultReport {
        let FaultContext { session, history, .. } = &self.context;
        let error = config.error_text().filter(|_| fired > 0);
        let evidence = error.and_then(|error| {
            let said = format!("{}\n{}", session.log().text(), history.errors().join("\n"));
            quote(&text::without_colours(&said), error)
        });
        let effect = match (self.has_stopped_target, history.has_refusals()) {
            _ if fired == 0 || !config.is_harmful() => None,
            (false, false) => Some(Effect::KeptWorking),
            // Another fault has given the target errors, and so may be why it did not work.
            _ if error.is_none() && self.excuses_errors() => None,
            (true, _) => Some(Effect::Stopped),
            (false, true) => Some(Effect::RefusedCleanly),
        };
        let volume = config.volume().map(str::to_owned);
        FaultReport {
            fault: config.name(),
            volume,
            fired,
            effect,
            evidence,
            files: RotTable::new(),
        }
    }
}

/// The first line that has these words, cut short. If they come only far into long lines, as where two
/// processes log at once, it begins with them.
fn quote(said: &str, words: &str) -> Option<String> {
    let lines = || said.lines().filter(|line| line.contains(words));
    let from_words = || lines().find_map(|line| Some(text::excerpt(&line[line.find(words)?..])));
    lines().map(text::excerpt).find(|it| it.contains(words)).or_else(from_words)
}

#[cfg(test)]
mod tests {
    use super::quote;

    #[test]
    fn a_quote_has_its_words_however_long_the_line_is() {
        let buried = format!("{}ERROR: No space left", "v".repeat(5000));
        assert_eq!(quote(&buried, "No space").as_deref(), Some("No space left"));
        let with_short = format!("{buried}\nwrite: No space left");
        assert_eq!(quote(&with_short, "No space").as_deref(), Some("write: No space left"));
        assert_eq!(quote(&with_short, "I/O error"), None);
    }
}
