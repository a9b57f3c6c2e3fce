//! Reading a folder of the host as a tree.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use crashfarm_core::Inode;
use crashfarm_core::posix::{Body, Tree};
use tempfile::TempDir;

use crate::disk::host_folder::scan;

/// A folder with each kind of file, and names that are hard to write down.
pub fn odd_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &[u8]| folder.path().join(OsStr::from_bytes(name));
    fs::create_dir_all(path(b"d/empty")).unwrap();
    fs::write(path(b"d/a"), "one").unwrap();
    fs::set_permissions(path(b"d/a"), Permissions::from_mode(0o750)).unwrap();
    fs::hard_link(path(b"d/a"), path(b"hard")).unwrap();
    fs::write(path(b"\xff\xfe"), "two").unwrap();
    fs::write(path("-é \"\n".as_bytes()), "").unwrap();
    symlink(OsStr::from_bytes(b"../\xff"), path(b"link")).unwrap();
    symlink(".", path(b"loop")).unwrap();
    UnixListener::bind(path(b"socket")).unwrap();
    folder
}

/// A line for each path below the root.
pub fn describe(tree: &Tree) -> Vec<String> {
    let line = |(path, inode)| match &tree.node(inode).body {
        Body::File(_) => format!("{path}: {}", tree.read(inode, 0, 99).unwrap().escape_ascii()),
        Body::Folder(_) => format!("{path}/"),
        Body::Link(target) => format!("{path} -> {}", target.escape_ascii()),
        Body::Special => format!("{path} is special"),
    };
    tree.walk().skip(1).map(line).collect()
}

#[test]
fn each_kind_of_file_is_read_and_no_link_is_followed() {
    let folder = odd_folder();
    let (tree, byte_count) = scan(folder.path(), "".as_ref()).unwrap();
    let expected = [
        "-é \"\n: ",
        "d/",
        "d/a: one",
        "d/empty/",
        "hard: one",
        r"link -> ../\xff",
        "loop -> .",
        "socket is special",
        r"\xff\xfe: two",
    ];
    assert_eq!(describe(&tree), expected);
    assert_eq!(byte_count, 6, "a file with two names counts once");
    let linked = tree.node(tree.lookup(Inode::ROOT, b"hard").unwrap());
    assert_eq!((linked.mode, linked.names().len()), (0o100_750, 2));
}

#[test]
fn a_file_that_changes_during_the_run_is_an_error() {
    let folder = odd_folder();
    let (tree, _) = scan(folder.path(), "".as_ref()).unwrap();
    fs::write(folder.path().join("hard"), "longer").unwrap();
    let error = tree.read(tree.lookup(Inode::ROOT, b"hard").unwrap(), 0, 3).unwrap_err();
    assert!(error.to_string().ends_with("it has changed during the run"), "{error}");
}

#[test]
fn what_is_missing_no_folder_or_too_large_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    File::create(folder.path().join("huge")).unwrap().set_len(5 << 30).unwrap();
    for (name, why) in [("gone", "cannot read"), ("huge", "is not a folder"), ("", "is too large")]
    {
        let error = scan(&folder.path().join(name), "".as_ref()).err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}
