//! Brings the interpreter that a script's `#!` line names.
//!
//! One that the guest already has, from the rootfs or from the user, is used as it is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::plan::{Need, Plan};
use super::programs;
use crate::host::{find_program, is_executable, name_of};

pub fn add_interpreter(plan: &mut Plan, script: &Path, head: &[u8], need: Need) -> Result<()> {
    let line = head[2..].split(|&byte| byte == b'\n').next().unwrap_or_default();
    let unmet = |error: anyhow::Error| match need {
        Need::Required => {
            Err(error).with_context(|| format!("cannot run the script {}", script.display()))
        }
        _ => Ok(()),
    };
    if line.ends_with(b"\r") {
        return unmet(anyhow!(
            "its first line ends in a carriage return; save it with Unix line endings"
        ));
    }
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let interpreter = Path::new(OsStr::from_bytes(words.next().unwrap_or_default()));

    // Every root gets a /bin/sh, after the user's files have had their say.
    if interpreter != Path::new("/bin/sh") && plan.tree.get(interpreter).is_none() {
        plan.inputs.watch(interpreter);
        if !interpreter.is_absolute() || !is_executable(interpreter) {
            return unmet(anyhow!(
                "the host has no {}; install it, or correct the #! line",
                interpreter.display()
            ));
        }
        programs::add_at_host_path(plan, interpreter, need)?;
    }

    if name_of(interpreter) == "env"
        && let Some(name) = env_command(words.filter_map(|word| str::from_utf8(word).ok()))
        && name != "sh"
        && !programs::is_on_guest_path(&plan.tree, name)
    {
        return match find_program(name) {
            Ok(path) => programs::add(plan, &path, need),
            Err(error) => unmet(error),
        };
    }
    Ok(())
}

/// The command among the arguments of `env`.
fn env_command<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    loop {
        let word = words.next()?;
        match word.strip_prefix("-S").unwrap_or(word) {
            "-u" | "-C" | "--unset" | "--chdir" => drop(words.next()),
            word if word.is_empty() || word.starts_with('-') || word.contains('=') => {}
            word => return Some(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::env_command;

    #[test]
    fn options_and_variables_are_not_the_command() {
        for line in ["perl", "-S perl -w", "-Sperl", "-S -u HOME A=b perl"] {
            assert_eq!(env_command(line.split(' ')), Some("perl"), "{line}");
        }
        assert_eq!(env_command("-i".split(' ')), None);
    }
}
