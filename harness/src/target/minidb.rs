//! minidb, which is this very binary under another name.
//!
//! The name of the planted bug is passed on as a word, and nothing here looks at it.

use std::path::Path;

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use crashfarm_image::RootSpec;

use super::sql::{Examiner, PORT};
use super::tables::{self, Reader};
use super::{Problem, Running, Shell, Target, start_database};
use crate::judge::Dump;
use crate::scenario::{self, Scenario};
use crate::vm::Session;

const PROGRAM: &str = "/usr/local/bin/minidb";

#[derive(Clone)]
pub struct Minidb {
    shell: Shell,
    folders: Vec<String>,
    options: Vec<String>,
    reader: Reader,
}

impl Minidb {
    pub fn new(config: &scenario::Minidb, scenario: &Scenario) -> Minidb {
        let wal = format!("/{}/minidb-wal", config.wal_volume);
        let settings = config
            .settings
            .iter()
            .flat_map(|(name, value)| ["--set".to_owned(), format!("{name}={value}")]);
        Minidb {
            shell: Shell::new(scenario),
            folders: ["--data", "/data/minidb", "--wal", &wal].map(str::to_owned).to_vec(),
            options: ["--bug".to_owned(), config.bug.clone()].into_iter().chain(settings).collect(),
            reader: Reader {
                prefix: Reader::prefix_of(scenario),
                list: "SELECT tablename FROM pg_tables WHERE schemaname = 'public';",
                by_heap: "",
                by_index: "",
            },
        }
    }

    fn invocation(&self, action: &str) -> Spawn {
        let mut spawn = self.shell.program([PROGRAM, action]);
        spawn.argv.extend_from_slice(&self.folders);
        spawn
    }
}

impl Target for Minidb {
    fn install(&self, root: &mut RootSpec, crashfarm: &Path) -> Result<()> {
        if !root.files.iter().any(|(guest_path, _)| guest_path == Path::new(PROGRAM)) {
            root.files.push((PROGRAM.into(), crashfarm.to_owned()));
        }
        Ok(())
    }

    fn version(&self) -> Option<String> {
        Some(format!("minidb {}", env!("CARGO_PKG_VERSION")))
    }

    fn setup(&self) -> Vec<Spawn> {
        vec![self.invocation("init")]
    }

    fn start(&self, session: &Session) -> Result<Running, Problem> {
        let mut serve = self.invocation("serve");
        serve.argv.extend(["--listen".to_owned(), format!("0.0.0.0:{PORT}")]);
        serve.argv.extend_from_slice(&self.options);
        start_database(session, serve)
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>, Problem> {
        self.reader.dump(session, running).map(Some)
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<(), Problem> {
        tables::write_and_read_back(&mut Examiner::new(session, running))
    }

    fn plain(&self) -> Box<dyn Target> {
        Box::new(Minidb { options: Vec::new(), ..self.clone() })
    }
}
