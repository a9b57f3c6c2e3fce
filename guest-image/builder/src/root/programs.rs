//! Adds a host program under its bare name, with the support files of those that we know.
//!
//! A program stays at its host path, so that whatever it looks for beside itself is found. Its name
//! is a symlink in the first folder of the guest's `PATH`, which wins and is found at once.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::plan::{Need, Plan, refuse_to_mix};
use super::python;
use crate::arch::NAME;
use crate::host::{self, ask_paths, folder_of, is_versioned, name_of};
use crate::key::Key;
use crate::tree::{Node, Tree};

/// The guest's `PATH`, less the applets at its end.
const GUEST_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Adds to a key what decides which program a name means.
pub fn with_environment(key: Key) -> Key {
    let key = ["PATH", "PYENV_VERSION"]
        .iter()
        .fold(key, |key, name| key.with_os(env::var_os(name).unwrap_or_default()));
    let here = env::current_dir().unwrap_or_default();
    let pinned = here.ancestors().find_map(|dir| std::fs::read(dir.join(".python-version")).ok());
    key.with(pinned.unwrap_or_default())
}

pub fn is_on_guest_path(tree: &Tree, name: &str) -> bool {
    GUEST_PATH.iter().any(|dir| tree.get(Path::new(dir).join(name)).is_some())
}

pub fn add(plan: &mut Plan, path: &Path, need: Need) -> Result<()> {
    let by_name = place_by_name(path);
    let path = behind_shim(plan, path)?;
    let is_script = host::head(&path)?.starts_with(b"#!");
    ensure!(
        is_script || plan.linker.search.object(&path)?.is_some(),
        "{} is neither an {NAME} program nor a script that starts with #!",
        path.display(),
    );
    let real = add_at_host_path(plan, &path, need)?;

    let is_free = plan.tree.at(&by_name).is_none_or(|node| node.from_rootfs);
    if !is_free || plan.tree.resolve(&by_name)? == plan.tree.resolve(&real)? {
        return Ok(());
    }
    plan.tree.put(by_name, launcher(&path, &real)).map(drop)
}

/// Where a program's bare name is found first.
pub fn place_by_name(path: &Path) -> PathBuf {
    Path::new(GUEST_PATH[0]).join(path.file_name().unwrap_or_default())
}

/// What starts the program at `path` from another folder. `real` is where that path leads.
pub fn launcher(path: &Path, real: &Path) -> Node {
    if python::venv_of(path).is_some() && python::is_interpreter(path) {
        // Python looks for its environment beside the name it was started under, link or not.
        let quoted = path
            .as_os_str()
            .as_encoded_bytes()
            .split(|&byte| byte == b'\'')
            .collect::<Vec<_>>()
            .join(&b"'\\''"[..]);
        Node {
            mode: 0o755,
            ..Node::bytes([b"#!/bin/sh\nexec '", &quoted[..], b"' \"$@\"\n"].concat())
        }
    } else {
        Node::link(real)
    }
}

/// Adds a program, and its virtual environment if it is in one. Returns its real path.
pub fn add_at_host_path(plan: &mut Plan, path: &Path, need: Need) -> Result<PathBuf> {
    let real = plan.mirror(path, need)?;
    // pipx and the like put a link to the environment's script on PATH.
    if let Some(venv) = python::venv_of(path).or(python::venv_of(&real)) {
        python::add_venv(plan, venv)?;
    }
    Ok(real)
}

/// The program that a version manager's shim would run; any other program is itself.
fn behind_shim(plan: &mut Plan, path: &Path) -> Result<PathBuf> {
    plan.inputs.watch(path);
    if name_of(folder_of(path)) != "shims" {
        return Ok(path.to_owned());
    }
    let manager = folder_of(folder_of(path));
    plan.inputs.watch(&manager.join("version"));
    let pyenv = manager.join("bin/pyenv");
    let answer = if pyenv.is_file() {
        ask_paths(Command::new(pyenv).env("PYENV_ROOT", manager).args(["which", name_of(path)]))
    } else if python::is_interpreter(path) {
        ask_paths(Command::new(path).args(["-c", "import sys; print(sys.executable)"]))
    } else {
        Ok(Vec::new())
    };
    let advice = || {
        format!(
            "{} is a version manager's shim; give the path of the program itself",
            path.display()
        )
    };
    answer.with_context(advice)?.pop().with_context(advice)
}

/// Adds what a well-known program needs besides its libraries.
pub fn add_support(plan: &mut Plan, path: &Path) -> Result<()> {
    if !plan.first_time("support", path) {
        return Ok(());
    }
    let added = match name_of(path) {
        "git" => add_git(plan, path),
        "mke2fs" => add_if_absent(plan, "/etc/mke2fs.conf"),
        name if is_versioned(name, "perl") => add_perl(plan, path),
        _ if python::is_interpreter(path) => python::add_standard_library(plan, path),
        _ => Ok(()),
    };
    added.with_context(|| format!("cannot bring the support files of {}", path.display()))
}

fn add_if_absent(plan: &mut Plan, path: &str) -> Result<()> {
    plan.inputs.watch(path.as_ref());
    if Path::new(path).exists() && plan.tree.get(path).is_none() {
        plan.mirror(path.as_ref(), Need::LibrariesOnly)?;
    }
    Ok(())
}

fn add_git(plan: &mut Plan, git: &Path) -> Result<()> {
    // Somebody's own program may be called git, and need none of this.
    let Ok(answer) = ask_paths(Command::new(git).env_remove("GIT_EXEC_PATH").arg("--exec-path"))
    else {
        return Ok(());
    };
    // The guest has no route out, and these bring some thirty libraries.
    let is_local = |path: &Path| {
        !["git-remote-http", "git-remote-ftp", "git-http-", "git-imap-"]
            .iter()
            .any(|stem| name_of(path).starts_with(stem))
    };
    for helpers in answer.iter().filter(|dir| dir.is_absolute() && dir.is_dir()) {
        plan.mirror_some(helpers, Need::LibrariesOnly, &is_local)?;
        let templates = folder_of(folder_of(helpers)).join("share/git-core/templates");
        if templates.is_dir() {
            plan.mirror(&templates, Need::LibrariesOnly)?;
        }
    }
    Ok(())
}

fn add_perl(plan: &mut Plan, perl: &Path) -> Result<()> {
    let folders =
        ask_paths(Command::new(perl).env_remove("PERL5LIB").args(["-le", "print for @INC"]))?;
    for folder in folders.iter().filter(|dir| dir.is_absolute() && dir.is_dir()) {
        refuse_to_mix(plan, folder)?;
        plan.mirror_some(folder, Need::LibrariesOnly, &|path| !name_of(path).ends_with(".pod"))?;
    }
    Ok(())
}
