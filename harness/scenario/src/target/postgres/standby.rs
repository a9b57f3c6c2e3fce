//! A synchronous standby beside the primary. Both lose power at once, and only the standby starts
//! again: it must have every commit that the primary acknowledged.

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use crashfarm_machine::{Session, Shell};

use super::DATA;
use super::server::Server;
use crate::target::server::Running;
use crate::target::sql::{PORT, USER};

pub struct Standby {
    data: String,
}

impl Standby {
    pub fn on(volume: &str) -> Standby {
        Standby { data: format!("/{volume}/pg-standby") }
    }

    /// Makes it from the primary, which has shut down.
    pub fn copy_primary(&self) -> Spawn {
        let data = &self.data;
        Shell::root().command(&format!(
            "cp -RpL {DATA} {data}; touch {data}/standby.signal; chown -R {USER}: {data}"
        ))
    }

    pub fn start_with_primary(&self, server: &Server, session: &Session) -> Result<Running> {
        // The WAL that it needs is kept even while it lags, or has not connected yet.
        let waits = ["--synchronous_standby_names=*", "--wal_keep_size=64MB"];
        let mut running = server.start(session, DATA, &waits)?;
        let port = format!("--port={}", PORT + 1);
        let primary = format!("--primary_conninfo=host=127.0.0.1 port={PORT} user={USER}");
        running.servers.extend(server.start(session, &self.data, &[&port, &primary])?.servers);
        Ok(running)
    }

    /// Starts it in the primary's place. `shell` finds PostgreSQL's programs.
    pub fn promote(&self, server: &Server, shell: &Shell, session: &Session) -> Result<Running> {
        let (running, data) = (server.start(session, &self.data, &[])?, &self.data);
        // It may have been promoted in an earlier round. A query that waited for the promotion
        // would hold up the replay with its snapshot.
        let promote =
            format!("test ! -e {data}/standby.signal || pg_ctl promote -t 86400 -D {data}");
        let promoted = session.run(shell.command(&promote), session.timeouts.start.0)?;
        promoted.or_failure("promoting the standby")?;
        Ok(running)
    }
}
