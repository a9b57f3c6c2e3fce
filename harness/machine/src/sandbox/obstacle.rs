//! Finding out whether this host allows a sandbox, and what would make it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use crashfarm_agent::protocol::{Request, Setup};
use crashfarm_image::HostView;

use super::machine::Sandbox;
use crate::machine::Machine as _;

/// The settings by which hosts forbid user namespaces: each with its value then, and a better one.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

/// Why no sandbox can run on this host. It reads as one line.
#[derive(Debug, thiserror::Error)]
#[error("the sandbox cannot run here ({cause}); for that faster way, {remedy}")]
pub struct Obstacle {
    cause: String,
    remedy: String,
}

pub fn check(binary: &Path) -> Result<(), Obstacle> {
    if let Err(error) = File::options().read(true).write(true).open("/dev/fuse") {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "have root run `chmod 666 /dev/fuse`, its usual mode",
            _ => "have root run `modprobe fuse`, or give a container `--device /dev/fuse`",
        };
        let cause = format!("cannot open /dev/fuse: {error}");
        return Err(Obstacle { cause, remedy: remedy.to_owned() });
    }
    try_one(binary).map_err(|error| Obstacle {
        cause: error.root_cause().to_string().replace('\n', "; "),
        remedy: namespace_remedy(),
    })
}

/// Starts a sandbox, and has it mount a root. That takes every kind of mount that a run needs.
fn try_one(binary: &Path) -> Result<()> {
    let setup = Setup { has_host_root: true, ..Setup::default() };
    let sandbox = Sandbox::start(binary, &setup, Some(Arc::new(HostView::of_host((0, 0)))))?;
    let open = Request::Open { mounts: Vec::new(), flushes: false, is_new_boot: false };
    sandbox.agent().call(open).map(drop)
}

fn namespace_remedy() -> String {
    let forbids = |(name, forbidding, _): &&(&str, &str, &str)| {
        let value = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
        value.is_ok_and(|value| value.trim() == *forbidding)
    };
    match SWITCHES.iter().find(forbids) {
        Some((name, _, allowing)) => format!("have root run `sysctl {name}={allowing}`"),
        None => "use Linux 5.12 or later with user namespaces, or give a container `--privileged`"
            .to_owned(),
    }
}
