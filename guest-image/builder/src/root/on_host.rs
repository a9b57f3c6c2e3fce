//! Plans the layer that lies on the host's own files: only what those lack.
//!
//! Whatever the layer has hides the host's. So each of its paths goes where the host's links lead,
//! and each of its folders looks like the host's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::host_view::{HostView, Layer};
use super::plan::Plan;
use super::request::Request;
use super::{basics, needs, programs, users};
use crate::host::{self, find_program, folder_of};
use crate::key::Inputs;
use crate::link::Linker;
use crate::tree::{Node, Tree};

/// Returns the layer, and the ids of the user who owns our files.
pub fn plan(request: &Request<'_>, inputs: &mut Inputs) -> Result<(Tree, (u32, u32))> {
    let mut plan = Plan::new(Linker::private(&request.key(), inputs), true, inputs);
    // The helpers bring their libraries, so that they work in a replay too. The host's own tools
    // will do without them.
    if let Ok(busybox) = find_program("busybox") {
        basics::add_applets(&mut plan, &busybox)?;
        needs::settle(&mut plan)?;
    }
    // These find their libraries on the host.
    for (guest, host) in &request.files {
        if guest != host || HostView::is_shown_empty(host) {
            plan.add_users_file(&real_place(guest), host)?;
        }
    }
    for path in &request.programs {
        plan.inputs.watch(path);
        let by_name = real_place(&programs::place_by_name(path));
        if plan.tree.at(&by_name).is_none() && by_name != real_place(path) {
            plan.tree.put(by_name, programs::launcher(path, path))?;
        }
    }
    let owner = add_users(&mut plan, request.users)?;
    let mut tree = plan.finish()?;
    imitate_folders(&mut tree, &HostView::of_host(owner));
    Ok((tree, owner))
}

/// `path`, with the host's links among its folders followed.
fn real_place(path: &Path) -> PathBuf {
    let real =
        |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    folder_of(path).ancestors().find_map(real).unwrap_or_else(|| path.to_owned())
}

/// Adds the users that the host lacks. Returns the ids of the last, or root's.
fn add_users(plan: &mut Plan, names: &[String]) -> Result<(u32, u32)> {
    let Some(last) = names.last() else { return Ok((0, 0)) };
    let mut accounts = Tree::default();
    for path in [users::PASSWD, users::GROUP] {
        plan.inputs.watch(path.as_ref());
        let own = plan.tree.get(path).cloned();
        let hosts = || Node::bytes(host::read(path.as_ref()).unwrap_or_default());
        accounts.put(path, own.unwrap_or_else(hosts))?;
    }
    let passwd = basics::read_text(&accounts, users::PASSWD)?;
    if names.iter().any(|name| users::ids(&passwd, name).is_none()) {
        users::add(&mut accounts, names)?;
        for (path, node) in accounts.nodes().filter(|(path, _)| !path.is_dir()) {
            plan.tree.put(real_place(path), node.clone())?;
        }
    }
    let ids = users::ids(&basics::read_text(&accounts, users::PASSWD)?, last);
    ids.with_context(|| format!("{} gives {last} no ids", users::PASSWD))
}

/// Gives each folder that the host has too the owner and the mode that it has in `view`.
fn imitate_folders(tree: &mut Tree, view: &HostView) {
    let folders = tree.nodes().filter(|(_, node)| node.is_folder());
    for path in folders.map(|(path, _)| path.to_owned()).collect::<Vec<_>>() {
        if let Some(meta) = fs::metadata(&path).ok().filter(fs::Metadata::is_dir)
            && let Some(node) = tree.get_mut(&path)
        {
            let it = view.ownership(Layer::Host, &path, &meta);
            ((node.uid, node.gid), node.mode) = (it.owner, it.mode);
        }
    }
}
