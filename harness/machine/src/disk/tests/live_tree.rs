//! The space that the files of a posix volume take.

use std::fs;

use crashfarm_config::settings::Volume;
use crashfarm_config::yaml::Size;
use crashfarm_core::posix::BLOCK_BYTES as BLOCK;
use crashfarm_core::{Action, Call, Entry, Inode};

use crate::disk::live_tree::LiveTree;
use crate::disk::{PayloadFile, host_folder};

const OLD: Inode = Inode(1);
const NEW: Inode = Inode(2);

/// A volume of ten blocks. An old file with the names `a` and `b` takes three of them.
fn volume() -> LiveTree {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), [1; 2 * BLOCK as usize + 1]).unwrap();
    fs::hard_link(folder.path().join("a"), folder.path().join("b")).unwrap();
    let (base, _) = host_folder::scan(folder.path(), "".as_ref()).unwrap();
    LiveTree::new(
        base,
        PayloadFile::scratch(folder.path()).unwrap(),
        &Volume { size: Size(10 * BLOCK), ..Volume::default() },
    )
}

#[test]
fn only_blocks_that_a_file_lacks_take_space() {
    let mut live = volume();
    assert_eq!(live.take_space(OLD, &(0..3 * BLOCK)), 3 * BLOCK);
    assert_eq!((*live.free_blocks(), live.growing_calls.len()), (7, 0));
    assert_eq!(live.take_space(OLD, &(100 * BLOCK - 1..100 * BLOCK + 1)), 100 * BLOCK + 1);
    assert_eq!((*live.free_blocks(), live.growing_calls.len()), (5, 1));
}

#[test]
fn a_write_is_cut_off_where_the_space_ends() {
    let mut live = volume();
    assert_eq!(live.take_space(NEW, &(10..20 * BLOCK)), 7 * BLOCK);
    assert_eq!(live.take_space(NEW, &(7 * BLOCK + 5..8 * BLOCK)), 7 * BLOCK + 5);
    assert_eq!(live.take_space(OLD, &(0..4 * BLOCK)), 3 * BLOCK);
}

#[test]
fn only_whole_blocks_are_given_back_and_only_once() {
    let mut live = volume();
    live.release(OLD, BLOCK + 1..BLOCK + 2);
    assert_eq!(*live.free_blocks(), 7);
    for _ in 0..2 {
        live.release(OLD, 1..u64::MAX);
        assert_eq!(*live.free_blocks(), 9);
    }
}

#[test]
fn a_file_gives_back_its_space_with_its_last_name() {
    let mut live = volume();
    for (name, free_blocks) in [("a", 7), ("b", 10)] {
        let at = Entry { folder: Inode::ROOT, name: name.as_bytes().into() };
        let action = Action::Unlink { at };
        live.tree
            .apply(&Call { volume: 0, inode: OLD, action, unix_nanos: 0, caller: None })
            .unwrap();
        live.release_if_nameless(OLD);
        assert_eq!(*live.free_blocks(), free_blocks);
    }
}

#[test]
fn a_fault_fills_the_volume_halfway_through_its_call_and_can_be_undone() {
    let mut live = volume();
    live.fills_at_call = Some(1);
    assert_eq!(live.take_space(NEW, &(0..BLOCK)), BLOCK);
    assert_eq!(live.take_space(NEW, &(BLOCK..5 * BLOCK)), 3 * BLOCK);
    assert_eq!(*live.free_blocks(), 0);
    live.unfill();
    assert_eq!(*live.free_blocks(), 4);
}
