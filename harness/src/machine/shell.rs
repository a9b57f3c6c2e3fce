//! Commands for a machine, with a user and an environment.

use crashfarm_agent::protocol::Spawn;

use crate::settings::Common;

/// Runs shell text as the scenario's user, with the scenario's environment.
#[derive(Clone)]
pub struct Shell {
    env: Vec<(String, String)>,
    user: Option<String>,
}

impl Shell {
    pub fn new(scenario: Common<'_>) -> Shell {
        let env = scenario.env.iter().map(|(name, value)| (name.clone(), value.0.clone()));
        Shell { env: env.collect(), user: scenario.guest.user.clone() }
    }

    /// For the harness's own commands, which the scenario's `env` must not steer.
    pub fn root() -> Shell {
        Shell { env: Vec::new(), user: None }
    }

    pub fn as_user(self, user: &str) -> Shell {
        Shell { user: Some(user.to_owned()), ..self }
    }

    pub fn program(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Spawn {
        let argv = argv.into_iter().map(Into::into).collect();
        Spawn { argv, env: self.env.clone(), user: self.user.clone(), ..Spawn::default() }
    }

    pub fn command(&self, text: &str) -> Spawn {
        self.program(["/bin/sh", "-e", "-c", text])
    }

    /// Like `command`, but a pipe fails if any command in it does. Not every `sh` can do that.
    pub fn command_with_pipefail(&self, text: &str) -> Spawn {
        self.program(["/.crashfarm/bin/busybox", "sh", "-e", "-o", "pipefail", "-c", text])
    }
}
