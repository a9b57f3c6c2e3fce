//! The command line. It exits with 1 if the engine fails, and with 2 if the arguments are wrong.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::log;
use crate::io::{Disk, OsFs};
use crate::{Bug, Settings, server};

const USAGE: &str = "\
usage: minidb init  --data DIR --wal DIR
       minidb serve --data DIR --wal DIR [--listen ADDR:PORT] [--bug NAME] [--set KEY=VALUE]...";

enum Command {
    Init,
    Serve(SocketAddr),
}

/// Runs the `minidb` command. `args` leaves out the program's name.
pub fn main(args: Vec<String>) -> ExitCode {
    if args.iter().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let result = match parse(args) {
        Ok((Command::Init, disk)) => Engine::init(&disk),
        Ok((Command::Serve(address), disk)) => server::serve(disk, address).map(drop),
        Err(problem) => {
            log(format_args!("{problem}\n{USAGE}"));
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("FATAL: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn parse(args: Vec<String>) -> Result<(Command, Arc<Disk>), String> {
    let mut args = args.into_iter();
    let mut command = match args.next().as_deref() {
        Some("init") => Command::Init,
        Some("serve") => Command::Serve(([127, 0, 0, 1], 5432).into()),
        Some(other) => return Err(format!("unknown command `{other}`")),
        None => return Err("a command is missing".to_owned()),
    };
    let (mut data, mut wal, mut bug, mut settings) = (None, None, Bug::None, Settings::default());
    while let Some(flag) = args.next() {
        let value = args
            .next()
            .filter(|value| !value.is_empty())
            .ok_or_else(|| format!("`{flag}` needs a value"));
        match (flag.as_str(), &mut command) {
            ("--data", _) => data = Some(value?.into()),
            ("--wal", _) => wal = Some(value?.into()),
            ("--listen", Command::Serve(address)) => {
                *address = value?
                    .parse()
                    .map_err(|_| "`--listen` takes ADDR:PORT, like 127.0.0.1:5432")?;
            }
            ("--bug", Command::Serve(_)) => bug = value?.parse()?,
            ("--set", Command::Serve(_)) => {
                let pair = value?;
                let (key, value) = pair.split_once('=').ok_or("`--set` takes KEY=VALUE")?;
                settings.set(key, value)?;
            }
            _ => return Err(format!("unexpected argument `{flag}`")),
        }
    }
    let (data, wal) = (data.ok_or("`--data` is missing")?, wal.ok_or("`--wal` is missing")?);
    Ok((command, Disk::new(Arc::new(OsFs), data, wal, settings, bug)))
}
