//! The host's QEMU, and whether it can run our guests.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use crashfarm_image::arch::QEMU;
use crashfarm_image::{find_program, how_to_install};

use crate::arch::board::MACHINE_TYPE;

const VERSION_MIN: (u32, u32) = (7, 2);

/// Returns QEMU's version line, or an error that says what to install.
pub fn check() -> Result<String> {
    let program = find_program(QEMU)?;
    let ask = |arguments: &[&str]| -> Result<String> {
        let output = Command::new(&program).args(arguments).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("running {}", program.display()))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} does not run: {}", program.display(), stderr.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let version = ask(&["-version"])?.lines().next().unwrap_or_default().to_owned();
    let ((major, minor), install) = (VERSION_MIN, || how_to_install(QEMU));
    ensure!(
        version_number(&version).is_none_or(|number| number >= VERSION_MIN),
        "{} is too old ({version}); crashfarm needs QEMU {major}.{minor} or later. Put one first \
         on PATH, or on a newer release of the distribution, {}",
        program.display(),
        install()
    );
    ensure!(
        ask(&["-machine", "help"])?
            .lines()
            .any(|line| line.split(' ').next() == Some(MACHINE_TYPE)),
        "{} was built without the machine type {MACHINE_TYPE}, which crashfarm needs; {}",
        program.display(),
        install()
    );
    Ok(version)
}

/// The major and minor number in "QEMU emulator version 7.2.22 (Debian ...)".
fn version_number(line: &str) -> Option<(u32, u32)> {
    let mut parts = line.split_once("version ")?.1.split(|letter: char| !letter.is_ascii_digit());
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_numbers_and_not_text() {
        assert_eq!(version_number("QEMU emulator version 10.0.2 (Debian 1:10.0.2)"), Some((10, 0)));
        assert_eq!(version_number("QEMU emulator version 6.2.0v6.2.0-dirty"), Some((6, 2)));
        assert_eq!(version_number("something else"), None);
    }
}
