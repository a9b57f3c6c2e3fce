//! QEMU's machine protocol, of which we need two commands and one event.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub struct Qmp {
    socket: BufReader<UnixStream>,
}

impl Qmp {
    /// Reads QEMU's greeting and enables commands. Each answer must come within `timeout`.
    pub fn connect(socket: UnixStream, timeout: Duration) -> Result<Qmp> {
        socket.set_read_timeout(Some(timeout))?;
        let mut qmp = Qmp { socket: BufReader::new(socket) };
        ensure!(qmp.next_message()?.get("QMP").is_some(), "QEMU sent no QMP greeting");
        qmp.execute("qmp_capabilities", json!({}))?;
        Ok(qmp)
    }

    /// Returns the host port that QEMU picked for the one forwarding rule.
    pub fn forwarded_port(&mut self) -> Result<u16> {
        let table =
            self.execute("human-monitor-command", json!({"command-line": "info usernet"}))?;
        let table = table.as_str().unwrap_or_default();
        // "TCP[HOST_FORWARD] fd source-address source-port destination-address ..."
        let row = table.lines().find(|row| row.contains("HOST_FORWARD"));
        let port = row.and_then(|row| row.split_whitespace().nth(3)?.parse().ok());
        port.with_context(|| format!("no forwarded port in {table:?}"))
    }

    /// Returns once the guest has reset itself.
    pub fn await_reset(&mut self) -> Result<()> {
        loop {
            let message = self.next_message()?;
            if message["event"] == "SHUTDOWN" {
                let reason = &message["data"]["reason"];
                ensure!(reason == "guest-reset", "the guest ended by {reason}, not by a reset");
                return Ok(());
            }
        }
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let line = format!("{}\n", json!({"execute": command, "arguments": arguments}));
        self.socket.get_ref().write_all(line.as_bytes())?;
        loop {
            let mut message = self.next_message()?;
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
            if let Some(error) = message.get("error") {
                bail!("{command} failed: {}", error["desc"]);
            }
        }
    }

    fn next_message(&mut self) -> Result<Value> {
        let mut line = String::new();
        let length = self.socket.read_line(&mut line).context("QEMU does not answer on QMP")?;
        ensure!(length > 0, "QEMU closed QMP");
        Ok(serde_json::from_str(&line)?)
    }
}
