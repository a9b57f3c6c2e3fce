//! What every root has: mount points, a shell, the small tools, and a name for localhost.
//!
//! These come last and only fill gaps, so the rootfs and the user's files win.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::plan::Plan;
use crate::host::{ask_paths, find_program, is_executable};
use crate::tree::{Content, Node, Tree};

const APPLETS: &str = "/.crashfarm/bin";
const USR_LINKS: [&str; 4] = ["/bin", "/sbin", "/lib", "/lib64"];
/// Debian's static busybox runs its own applets whatever `PATH` says, so it is the last resort.
const SHELLS: [&str; 4] = ["/usr/bin/dash", "/bin/dash", "/usr/bin/bash", "/bin/bash"];

/// Merges `/usr` if the host does, so that a host path means the same in the guest.
pub fn add_usr_links(plan: &mut Plan) -> Result<()> {
    for path in USR_LINKS {
        if let Ok(target) = fs::read_link(path) {
            plan.tree.put(path, Node::link(target))?;
            if !plan.bare {
                plan.tree.put(path, Node::folder())?;
            }
        }
    }
    Ok(())
}

/// In a layer, a link would hide the folder of that name in the root below.
pub fn remove_usr_links(tree: &mut Tree) {
    for path in USR_LINKS {
        tree.remove_link(path.as_ref());
    }
}

pub fn add(plan: &mut Plan) -> Result<()> {
    for folder in ["/dev", "/proc", "/sys", "/run", "/root", "/etc", "/tmp", "/var/tmp"] {
        plan.tree.put(folder, Node::folder())?;
    }
    for folder in ["/tmp", "/var/tmp"] {
        if let Some(node) = plan.tree.get_mut(folder) {
            node.mode = 0o1777;
        }
    }
    // `docker export` leaves this file empty.
    let hosts = read_text(&plan.tree, "/etc/hosts")?;
    let mut entries = hosts.lines().flat_map(|line| line.split('#').next());
    if !entries.any(|entry| entry.split_whitespace().any(|word| word == "localhost")) {
        append_line(&mut plan.tree, "/etc/hosts", "127.0.0.1 localhost")?;
    }
    if plan.tree.get("/etc/nsswitch.conf").is_none() {
        plan.tree.put(
            "/etc/nsswitch.conf",
            Node::bytes("passwd: files\ngroup: files\nhosts: files\n"),
        )?;
    }
    add_tools(plan)
}

/// Adds busybox, and a link for each of its tools that the folder of helpers lacks.
pub fn add_applets(plan: &mut Plan, busybox: &Path) -> Result<()> {
    let applets = Path::new(APPLETS);
    plan.bring(busybox, &applets.join("busybox"))?;
    for name in ask_paths(Command::new(busybox).arg("--list"))? {
        if plan.tree.at(&applets.join(&name)).is_none() {
            plan.tree.put(applets.join(name), Node::link("busybox"))?;
        }
    }
    Ok(())
}

fn add_tools(plan: &mut Plan) -> Result<()> {
    let applets = Path::new(APPLETS);
    if let Some(shell) = SHELLS.iter().map(Path::new).find(|shell| is_executable(shell)) {
        plan.bring(shell, &applets.join("sh"))?;
    }
    add_applets(plan, &find_program("busybox")?)?;
    for (path, applet) in [("/bin/sh", "sh"), ("/usr/bin/env", "env")] {
        if plan.tree.get(path).is_none() {
            plan.tree.put(path, Node::link(applets.join(applet)))?;
        }
    }
    Ok(())
}

/// The text of a guest file; empty if there is none.
pub fn read_text(tree: &Tree, path: &str) -> Result<String> {
    let bytes = tree.get(path).map(Node::read).transpose()?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn append_line(tree: &mut Tree, path: &str, line: &str) -> Result<()> {
    let mut node = tree.get(path).cloned().unwrap_or_else(|| Node::bytes([]));
    let mut bytes = node.read()?;
    if bytes.last().is_some_and(|&last| last != b'\n') {
        bytes.push(b'\n');
    }
    bytes.extend(line.bytes().chain(*b"\n"));
    node.content = Content::Bytes(bytes);
    tree.put(path, node).map(drop)
}
