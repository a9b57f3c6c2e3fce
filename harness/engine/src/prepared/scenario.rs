//! A scenario made ready to run.

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::cancel::Cancel;
use crashfarm_core::Contents;
use crashfarm_image::RootImage;
use crashfarm_machine::{Session, Shell};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::Target;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use super::engine::Engine;
use super::machines::Machines;

/// Setting up may take as long as this many starts.
const SETUP_TIMEOUT_FACTOR: u32 = 5;

pub struct PreparedScenario<'a> {
    pub scenario: &'a Scenario,
    pub machines: Machines<'a>,
    pub(crate) target: Box<dyn Target>,
    /// Whether a recording has shown that its programs store to mappings between their file calls.
    pub(crate) mixes_stores_and_calls: AtomicBool,
    /// What runs with no fault have shown of a list of commands.
    pub(crate) rehearsed: OnceLock<Contents>,
}

impl<'a> PreparedScenario<'a> {
    /// `root` is the layers of its machines' root, lowest first. This looks at no host path that the
    /// scenario names.
    pub fn new(
        engine: &'a Engine,
        scenario: &'a Scenario,
        root: Vec<RootImage>,
        cancel: &Cancel,
    ) -> Self {
        let target = scenario.target.build(scenario.common(), scenario.workload.access());
        let machines = Machines::new(engine, scenario, root, cancel);
        let (mixes_stores_and_calls, rehearsed) = Default::default();
        Self { scenario, machines, target, mixes_stores_and_calls, rehearsed }
    }

    /// What runs the scenario's commands: for a cluster, those of its first member.
    pub fn first_shell(&self) -> Shell {
        let first = self.target.members().first();
        first.map_or_else(|| Shell::new(self.scenario.common()), |member| member.shell.clone())
    }

    /// What runs a script or a step.
    pub(crate) fn client_shell(&self) -> Shell {
        self.target.client_shell().unwrap_or_else(|| Shell::new(self.scenario.common()))
    }

    /// Runs commands that make the starting state, and that have no reason to fail.
    pub(crate) fn set_up(&self, session: &Session, commands: &[Spawn]) -> Result<()> {
        let timeout = session.timeouts.start.0 * SETUP_TIMEOUT_FACTOR;
        commands
            .iter()
            .try_for_each(|it| session.must_run("`setup`", it.clone(), timeout).map(drop))
    }

    /// Runs `setup` after a crash in it, as an operator would. Returns whether it succeeded: what
    /// it had already done may make it fail.
    pub(crate) fn set_up_again(&self, session: &Session) -> Result<bool> {
        let (timeout, mut has_succeeded) = (session.timeouts.start.0 * SETUP_TIMEOUT_FACTOR, true);
        for command in self.target.setup_again() {
            has_succeeded &= session.run(command, timeout)?.is_success();
        }
        Ok(has_succeeded)
    }
}
