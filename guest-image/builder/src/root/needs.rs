//! Meets the needs of the files in a plan.
//!
//! That happens only once all that the user asked for is in place, so that a script finds the user's
//! interpreter before we look for the host's.

use anyhow::{Result, bail};

use super::plan::{Need, Plan};
use super::{programs, python, scripts};
use crate::host::name_of;
use crate::link::Place;
use crate::{host, link};

/// Brings libraries and interpreters until no file lacks any.
pub fn settle(plan: &mut Plan) -> Result<()> {
    loop {
        if let Some(venv) = plan.venvs.pop() {
            python::complete_venv(plan, &venv)?;
        } else if let Some((place, need)) = plan.unmet.pop_front() {
            meet(plan, &place, need)?;
        } else {
            return Ok(());
        }
    }
}

fn meet(plan: &mut Plan, place: &Place, need: Need) -> Result<()> {
    let head = host::head(&place.host)?;
    if head.starts_with(b"#!") {
        if need != Need::LibrariesOnly && host::is_executable(&place.host) {
            scripts::add_interpreter(plan, &place.host, &head, need)?;
        }
        return Ok(());
    }
    let Some(object) = plan.linker.search.object(&place.host)? else {
        return Ok(());
    };
    let missing = plan.linker.link(place, &mut plan.tree, plan.inputs)?;
    let Some(loader) = &object.loader else {
        // A plug-in may get the rest from the program that opens it.
        return Ok(());
    };
    if missing.is_empty() {
        if need != Need::LibrariesOnly {
            programs::add_support(plan, &place.host)?;
        }
    } else if need == Need::Required && !rootfs_provides(plan, &loader.text, &missing) {
        bail!(link::lacks(&place.host, &missing));
    }
    Ok(())
}

/// Whether a program that the host cannot run was built for the rootfs.
fn rootfs_provides(plan: &Plan, loader: &str, missing: &[String]) -> bool {
    let has = |name: &str| {
        plan.tree
            .nodes()
            .any(|(path, node)| node.from_rootfs && name_of(path) == name_of(name.as_ref()))
    };
    plan.tree.get(loader).is_some_and(|node| node.from_rootfs)
        && missing.iter().all(|lack| lack.split(' ').next().is_some_and(has))
}
