//! Brings Python's standard library, and virtual environments with their base interpreter.
//!
//! Layouts differ between Debian, pyenv and conda, so the interpreter is run on the host and asked.
//! It is told to write no bytecode, which would change the very folders being watched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::plan::{Need, Plan, refuse_to_mix};
use crate::host::{ask_paths, children, folder_of, is_venv, is_versioned, name_of, real_path};
use crate::link::Place;
use crate::tree::Node;

/// Written as bytes, so that accents survive any locale.
const PRINT_SEARCH_PATH: &str = "import os, sys
for path in sys.path: os.write(1, getattr(os, 'fsencode', str)(path) + b'\\n')";
/// Large parts of the standard library's folder that no program under test imports.
const LEFT_OUT: [&str; 6] =
    ["site-packages", "dist-packages", "test", "idlelib", "turtledemo", "ensurepip"];

pub fn is_interpreter(path: &Path) -> bool {
    is_versioned(name_of(path), "python")
}

/// The virtual environment whose `bin` holds `program`.
pub fn venv_of(program: &Path) -> Option<&Path> {
    Some(folder_of(folder_of(program))).filter(|dir| is_venv(dir))
}

pub fn add_standard_library(plan: &mut Plan, python: &Path) -> Result<()> {
    for folder in search_path(python, &["-S"])? {
        refuse_to_mix(plan, &folder)?;
        let real = real_path(&folder)?;
        plan.mirror_some(&folder, Need::LibrariesOnly, &|path| {
            let name = name_of(path);
            let unused = folder_of(path) == real && LEFT_OUT.contains(&name);
            !unused && !name.ends_with(".a") && !name.contains(".opt-")
        })?;
    }
    Ok(())
}

/// Adds a virtual environment at its host path.
pub fn add_venv(plan: &mut Plan, venv: &Path) -> Result<()> {
    if !plan.first_time("venv", &real_path(venv)?) {
        return Ok(());
    }
    let real = plan.mirror(venv, Need::LibrariesOnly)?;
    complete_venv(plan, &Place { host: real.clone(), guest: real })
}

/// Adds what a virtual environment that is already in the tree refers to outside itself.
pub fn complete_venv(plan: &mut Plan, venv: &Place) -> Result<()> {
    // Its scripts name their interpreter by the host path.
    if plan.tree.at(&venv.host).is_none() {
        plan.tree.put(&venv.host, Node::link(&venv.guest))?;
    }
    let bin = venv.host.join("bin");
    let python = bin.join("python");
    ensure!(
        python.is_file(),
        "{} leads to no interpreter; make the virtual environment again",
        python.display()
    );
    for name in children(&bin)?.iter().filter(|path| is_interpreter(path) && path.is_file()) {
        let target = fs::read_link(name).map_or_else(|_| name.clone(), |target| bin.join(target));
        if !target.starts_with(&venv.host) {
            plan.mirror(&target, Need::Required)?;
        }
    }
    let standard = search_path(&python, &["-S"])?;
    add_standard_library(plan, &python)?;
    // What is left outside is the system's packages, if it may use them, and editable installs.
    for path in search_path(&python, &[])? {
        if !standard.contains(&path) && !real_path(&path)?.starts_with(&venv.host) {
            plan.mirror_some(&path, Need::LibrariesOnly, &|path| name_of(path) != ".git")?;
        }
    }
    Ok(())
}

/// The parts of `sys.path` that exist.
fn search_path(python: &Path, options: &[&str]) -> Result<Vec<PathBuf>> {
    let mut command = Command::new(python);
    command.args(["-B", "-E", "-s"]).args(options).args(["-c", PRINT_SEARCH_PATH]).current_dir("/");
    let mut paths = ask_paths(&mut command)
        .with_context(|| format!("{} does not run on the host", python.display()))?;
    paths.retain(|path| path.is_absolute() && path.exists());
    Ok(paths)
}
