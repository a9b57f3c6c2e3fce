//! Commands for a machine, with a user and an environment.

use crashfarm_agent::protocol::Spawn;
use crashfarm_config::secrets;
use crashfarm_config::settings::Common;

/// Runs `$1` in a shell that has `pipefail`. A host root may have no busybox, or not even bash.
const WITH_PIPEFAIL: &str = r#"
    busybox=/.crashfarm/bin/busybox
    if [ -x $busybox ]; then exec $busybox sh -e -o pipefail -c "$1"; fi
    if command -v bash > /dev/null; then exec bash -e -o pipefail -c "$1"; fi"#;

/// Runs shell text as the scenario's user, with the scenario's environment.
#[derive(Clone)]
pub struct Shell {
    env: Vec<(String, String)>,
    user: Option<String>,
    dir: Option<String>,
}

impl Shell {
    pub fn new(scenario: Common<'_>) -> Shell {
        let env = scenario.env.iter().map(|(name, value)| (name.clone(), value.0.clone()));
        let env = env.chain(secrets::variables(scenario.secrets));
        Shell { env: env.collect(), user: scenario.guest.user.clone(), dir: None }
    }

    /// For the commands of `check`: crashfarm's own environment under the scenario's, and the
    /// folder that `PWD` names. It is not in the scenario, so that no finding stores a secret.
    pub fn of_user(scenario: Common<'_>) -> Shell {
        let folder = scenario.volumes.values().find_map(|it| it.copy_of.as_ref()?.to_str());
        Shell { dir: folder.map(str::to_owned), ..Shell::new(scenario) }.in_own_environment()
    }

    /// The same shell above crashfarm's own environment, in the folder that its `PWD` names.
    pub fn in_own_environment(self) -> Shell {
        let own = std::env::vars_os();
        let own =
            own.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let dir = self.env.iter().find(|it| it.0 == "PWD").map(|it| it.1.clone()).or(self.dir);
        Shell { env: own.chain(self.env).collect(), user: self.user, dir }
    }

    /// For the harness's own commands, which the scenario's `env` must not steer.
    pub fn root() -> Shell {
        Shell { env: Vec::new(), user: None, dir: None }
    }

    pub fn as_user(self, user: &str) -> Shell {
        Shell { user: Some(user.to_owned()), ..self }
    }

    pub fn with_variable(mut self, name: &str, value: impl ToString) -> Shell {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn program(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Spawn {
        let argv = argv.into_iter().map(Into::into).collect();
        Spawn {
            argv,
            env: self.env.clone(),
            user: self.user.clone(),
            dir: self.dir.clone(),
            ..Spawn::default()
        }
    }

    pub fn command(&self, text: &str) -> Spawn {
        self.program(["/bin/sh", "-e", "-c", text])
    }

    /// Like `command`, but a pipe fails if any command in it does. Not every `sh` can do that.
    pub fn command_with_pipefail(&self, text: &str) -> Spawn {
        self.program(["/bin/sh", "-c", WITH_PIPEFAIL, "sh", text])
    }
}
