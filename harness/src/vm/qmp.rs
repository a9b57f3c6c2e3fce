//! QEMU's machine protocol.
//!
//! Commands and their answers have qapi's types. Lines are read here, because qapi's own client
//! fails on any event that is newer than it is.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use qapi::qmp::{SHUTDOWN, ShutdownCause, human_monitor_command, qmp_capabilities};
use serde_json::{Value, json};

pub struct Qmp {
    socket: BufReader<UnixStream>,
}

impl Qmp {
    /// Each answer must come within `patience`.
    pub fn connect(socket: UnixStream, patience: Duration) -> Result<Qmp> {
        socket.set_read_timeout(Some(patience))?;
        let mut qmp = Qmp { socket: BufReader::new(socket) };
        ensure!(qmp.next_message()?.get("QMP").is_some(), "QEMU sent no QMP greeting");
        qmp.execute(&qmp_capabilities { enable: None })?;
        Ok(qmp)
    }

    /// The host port that QEMU picked for the one forwarding rule.
    pub fn forwarded_port(&mut self) -> Result<u16> {
        let command =
            human_monitor_command { command_line: "info usernet".to_owned(), cpu_index: None };
        let table = self.execute(&command)?;
        // "TCP[HOST_FORWARD] fd source-address source-port destination-address ..."
        let row = table.lines().find(|row| row.contains("HOST_FORWARD"));
        let port = row.and_then(|row| row.split_whitespace().nth(3)?.parse().ok());
        port.with_context(|| format!("no forwarded port in {table:?}"))
    }

    /// Returns once the guest has reset itself.
    pub fn await_reset(&mut self) -> Result<()> {
        loop {
            let mut message = self.next_message()?;
            if message["event"] == "SHUTDOWN" {
                let SHUTDOWN { reason, .. } = serde_json::from_value(message["data"].take())?;
                ensure!(
                    reason == ShutdownCause::guest_reset,
                    "the guest ended by {reason:?}, not by a reset"
                );
                return Ok(());
            }
        }
    }

    fn execute<C: qapi::Command>(&mut self, command: &C) -> Result<C::Ok> {
        let line = format!("{}\n", json!({"execute": C::NAME, "arguments": command}));
        self.socket.get_ref().write_all(line.as_bytes())?;
        loop {
            let mut message = self.next_message()?;
            if let Some(answer) = message.get_mut("return") {
                return Ok(serde_json::from_value(answer.take())?);
            }
            if let Some(error) = message.get("error") {
                bail!("{} failed: {}", C::NAME, error["desc"]);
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
