//! Which calls a filesystem would accept.

use anyhow::{Context, Result, ensure};

use super::Tree;
use crate::call::{Action, Call, Entry, Inode};

const FILE_BYTES_MAX: u64 = i64::MAX as u64;

/// What loses a name by a call, and gets no other.
pub(in crate::posix) fn removed_by(tree: &Tree, action: &Action) -> Option<Inode> {
    match action {
        Action::Unlink { at } | Action::Rename { to: at, swapped: None, .. } => {
            (at.folder < tree.next_inode()).then(|| tree.lookup(at.folder, &at.name))?
        }
        _ => None,
    }
}

pub(super) fn check_entry(tree: &Tree, Entry { folder, name }: &Entry) -> Result<()> {
    ensure!(*folder < tree.next_inode() && tree.node(*folder).is_folder(), "a folder is missing");
    let is_plain = !matches!(&**name, b"" | b"." | b"..");
    ensure!(is_plain && !name.contains(&b'/') && !name.contains(&0), "a name is impossible");
    Ok(())
}

pub(super) fn check(tree: &Tree, Call { inode, action, .. }: &Call) -> Result<()> {
    action.entries().try_for_each(|entry| check_entry(tree, entry))?;
    let holder = |entry: &Entry| tree.lookup(entry.folder, &entry.name);
    if let Action::Create { at, .. } = action {
        ensure!(*inode == tree.next_inode(), "its inode is not the next one");
        ensure!(at.as_ref().and_then(holder).is_none(), "its name is taken");
        return Ok(());
    }
    ensure!(*inode < tree.next_inode(), "its file does not exist");
    let node = tree.node(*inode);
    let is_empty = |it| tree.node(it).children().next().is_none();
    ensure!(removed_by(tree, action).is_none_or(is_empty), "it removes a folder that is not empty");
    let is_below = |entry, folder| tree.way_up(entry).any(|it| it.folder == folder);
    let is_possible = match action {
        Action::Link { at } => holder(at).is_none() && !node.is_folder(),
        Action::Unlink { at } => holder(at) == Some(*inode),
        Action::Rename { from, to, swapped } => {
            holder(from) == Some(*inode)
                && !is_below(to, *inode)
                && swapped.is_none_or(|it| holder(to) == Some(it) && !is_below(from, it))
        }
        Action::Write { bytes, payload, .. } => {
            let stored = tree.stores.last().context("it has no store")?.byte_count();
            let is_stored = |it: u64| it.saturating_add(bytes.end - bytes.start) <= stored;
            let is_sane = bytes.start < bytes.end && bytes.end <= FILE_BYTES_MAX;
            node.content().is_some() && is_sane && payload.is_none_or(is_stored)
        }
        Action::Resize { size } => node.content().is_some() && *size <= FILE_BYTES_MAX,
        Action::Create { .. }
        | Action::Reserve { .. }
        | Action::SetAttributes { .. }
        | Action::SetExtended { .. }
        | Action::Sync { .. }
        | Action::Fail { .. } => true,
    };
    ensure!(is_possible, "it does not fit the files as they are");
    Ok(())
}
