//! A filesystem of plain byte vectors.

use std::collections::BTreeMap;

use crate::{Action, Call, Entry, Inode};

/// Each path with its inode and, unless it is a folder, its bytes.
pub type Listing = BTreeMap<String, (Inode, Option<Vec<u8>>)>;

#[derive(Clone, Default)]
pub struct Files {
    pub names: BTreeMap<(Inode, String), Inode>,
    /// Folders have none.
    pub bytes: BTreeMap<Inode, Vec<u8>>,
}

fn key(entry: &Entry) -> (Inode, String) {
    (entry.folder, String::from_utf8(entry.name.to_vec()).unwrap())
}

impl Files {
    pub fn apply(&mut self, call: &Call, store: &[u8]) {
        assert!(self.change_names(call), "no filesystem accepts {call:?}");
        match &call.action {
            action if makes_file(action) => {
                self.bytes.insert(call.inode, Vec::new());
            }
            Action::Write { .. } | Action::Resize { .. } => {
                change_bytes(self.bytes.get_mut(&call.inode).unwrap(), &call.action, store);
            }
            _ => {}
        }
    }

    /// Returns false if that would remove a folder that is not empty, or put one inside itself.
    pub fn change_names(&mut self, call: &Call) -> bool {
        let holds_nothing = |entry| {
            let holder = self.names.get(&key(entry));
            holder.is_none_or(|&inode| self.children(inode).next().is_none())
        };
        match &call.action {
            Action::Create { at: Some(at), .. } | Action::Link { at } => {
                self.names.insert(key(at), call.inode);
            }
            Action::Unlink { at } if holds_nothing(at) => _ = self.names.remove(&key(at)),
            Action::Rename { from, to, swapped }
                if !self.holds(call.inode, to.folder)
                    && swapped.map_or(holds_nothing(to), |it| !self.holds(it, from.folder)) =>
            {
                self.names.remove(&key(from));
                self.names.extend(swapped.map(|other| (key(from), other)));
                self.names.insert(key(to), call.inode);
            }
            Action::Unlink { .. } | Action::Rename { .. } => return false,
            _ => {}
        }
        true
    }

    pub fn paths(&self) -> BTreeMap<String, Inode> {
        let (mut paths, mut folders) = (BTreeMap::new(), vec![(String::new(), Inode::ROOT)]);
        while let Some((prefix, folder)) = folders.pop() {
            for (name, inode) in self.children(folder) {
                paths.insert(format!("{prefix}{name}"), inode);
                folders.push((format!("{prefix}{name}/"), inode));
            }
        }
        paths
    }

    pub fn listing(&self) -> Listing {
        let with_bytes = |(path, inode)| (path, (inode, self.bytes.get(&inode).cloned()));
        self.paths().into_iter().map(with_bytes).collect()
    }

    fn children(&self, folder: Inode) -> impl Iterator<Item = (&str, Inode)> {
        let names = self.names.iter().filter(move |((parent, _), _)| *parent == folder);
        names.map(|((_, name), inode)| (name.as_str(), *inode))
    }

    fn holds(&self, outer: Inode, inner: Inode) -> bool {
        outer == inner || self.children(outer).any(|(_, child)| self.holds(child, inner))
    }
}

pub fn makes_file(action: &Action) -> bool {
    matches!(action, Action::Create { mode, .. } if mode & 0o170_000 == 0o100_000)
}

pub fn change_bytes(file: &mut Vec<u8>, action: &Action, store: &[u8]) {
    match *action {
        Action::Write { ref bytes, payload, .. } => {
            let (start, end) = (bytes.start as usize, bytes.end as usize);
            file.resize(file.len().max(end), 0);
            match payload {
                Some(at) => file[start..end].copy_from_slice(&store[at as usize..][..end - start]),
                None => file[start..end].fill(0),
            }
        }
        Action::Resize { size } => file.resize(size as usize, 0),
        _ => {}
    }
}
