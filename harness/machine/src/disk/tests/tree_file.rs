//! Storing a tree as one file, and reading one that may be damaged.

use std::io::Write;

use anyhow::Result;
use crashfarm_core::Inode;
use crashfarm_core::posix::Tree;
use serde_json::{Value, json};

use super::host_folder::{describe, odd_folder};
use crate::disk::{host_folder, tree_file};

fn stored(tree: &Tree) -> Vec<u8> {
    let mut bytes = Vec::new();
    tree_file::write(tree, &mut bytes).unwrap();
    bytes
}

fn open(bytes: &[u8]) -> Result<Tree> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    tree_file::open(file)
}

/// Opens a file with this header, and four bytes of data.
fn open_nodes(nodes: &[Value]) -> Result<Tree> {
    let header = serde_json::to_vec(nodes).unwrap();
    open(&[&(header.len() as u64).to_le_bytes(), &header[..], b"data"].concat())
}

fn folder(children: &[(&str, u32)]) -> Value {
    json!({"mode": 0o040_755, "modified_nanos": 0, "size": 0, "data_runs": [], "children": children})
}

fn file(size: u64, runs: &[(u64, u64)]) -> Value {
    let runs = Vec::from_iter(runs.iter().map(|(start, end)| json!({"start": start, "end": end})));
    json!({"mode": 0o100_644, "modified_nanos": 0, "size": size, "data_runs": runs, "children": []})
}

#[test]
fn a_tree_comes_back_with_its_names_links_modes_and_times() {
    let folder = odd_folder();
    let (tree, _) = host_folder::scan(folder.path(), "".as_ref()).unwrap();
    let reopened = open(&stored(&tree)).unwrap();
    assert_eq!(describe(&reopened), describe(&tree));
    for (path, inode) in tree.walk() {
        let facts = |tree: &Tree| {
            let node = tree.node(inode);
            (node.mode, node.modified_nanos, node.names().len())
        };
        assert_eq!(facts(&reopened), facts(&tree), "{path}");
    }
}

#[test]
fn holes_and_files_with_no_name_take_no_room() {
    let sparse = file(1 << 40, &[(1, 2), (4, 5)]);
    let bytes = stored(&open_nodes(&[folder(&[("a", 2)]), file(2, &[(0, 2)]), sparse]).unwrap());
    assert!(bytes.ends_with(b"]ta"));
    let tree = open(&bytes).unwrap();
    assert_eq!((tree.next_inode(), tree.node(Inode(2)).size()), (Inode(3), 1 << 40));
    assert_eq!(tree.read(Inode(2), 0, 6).unwrap(), b"\0t\0\0a\0");
}

#[test]
fn a_header_that_describes_no_tree_is_refused() {
    let holding = |name| vec![folder(&[(name, 1)]), file(0, &[])];
    let with_file = |size, runs| vec![folder(&[("a", 1)]), file(size, runs)];
    assert!(open_nodes(&holding("a")).is_ok() && open_nodes(&with_file(4, &[(0, 4)])).is_ok());
    for nodes in [
        vec![],
        vec![Value::Null],
        vec![file(0, &[])],
        vec![folder(&[("a", 0)])],
        vec![folder(&[("a", u32::MAX)])],
        vec![folder(&[("a", 1)]), folder(&[("b", 1)])],
        vec![folder(&[("a", 1), ("b", 1)]), folder(&[])],
        vec![folder(&[("a", 2)]), folder(&[("b", 2)]), folder(&[("c", 1)])],
        holding(""),
        holding(".."),
        holding("../a"),
        holding("a\0"),
        with_file(5, &[(0, 5)]),
        with_file(4, &[(4, 0)]),
        with_file(4, &[(0, u64::MAX)]),
        with_file(u64::MAX, &[]),
    ] {
        assert!(open_nodes(&nodes).is_err(), "{nodes:?}");
    }
    assert!(open(&u64::MAX.to_le_bytes()).is_err());
}

#[test]
fn a_file_that_is_cut_short_is_refused_and_a_damaged_one_does_no_harm() {
    let nodes = [folder(&[("d", 1)]), folder(&[("a", 2)]), file(9, &[(0, 1), (5, 8)])];
    let bytes = stored(&open_nodes(&nodes).unwrap());
    for at in 0..bytes.len() {
        assert!(open(&bytes[..at]).is_err(), "the first {at} bytes");
        for bit in [1, 2] {
            let mut damaged = bytes.clone();
            damaged[at] ^= bit;
            assert!(open(&damaged).map_or(0, |tree| describe(&tree).len()) < nodes.len());
        }
    }
}
