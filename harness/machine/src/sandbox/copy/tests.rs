//! A copy holds exactly its tree, whatever it held before and whatever a program did to it.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;
use crate::disk::host_folder;

const FIRST: &str = "mkdir -p d/e; seq 9000 > d/log; echo a > a; ln a d/same; ln -s a link";
const SECOND: &str = "mkdir a; echo f > a/f; echo d > d; seq 20 > link; chmod 400 link";

fn shell(folder: &Path, text: &str) -> String {
    let output = Command::new("sh").args(["-ec", text]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{text}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn described(folder: &Path) -> String {
    let files = "find . -type f -printf '%n %T@ ' -exec cksum {} ';' | sort";
    shell(folder, &format!("find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; {files}"))
}

fn made_by(text: &str) -> (TempDir, Tree) {
    let folder = TempDir::new().unwrap();
    shell(folder.path(), text);
    let (tree, _) = host_folder::scan(folder.path(), "".as_ref()).unwrap();
    (folder, tree)
}

#[test]
fn nothing_of_one_state_is_left_in_the_next() {
    let (states, room) = ([made_by(FIRST), made_by(SECOND)], TempDir::new().unwrap());
    let mut copy = VolumeCopy::new(room.path()).unwrap();
    for program in [
        "true",
        "echo more >> d/log",
        "printf X | dd of=d/log bs=1 seek=5000 conv=notrunc",
        "echo through another name > d/same",
        "mv d/log d/e/log; mv d moved; mkdir d",
        "rm link; ln -s d link; mkfifo d/e/fifo",
        "chmod 0 d/log d/e d",
    ] {
        for (folder, tree) in &states {
            copy.hold(&states[0].1).unwrap();
            shell(room.path(), program);
            copy.hold(tree).unwrap();
            assert_eq!(described(room.path()), described(folder.path()), "after `{program}`");
        }
    }
}

#[test]
fn a_link_that_a_program_left_is_not_followed() {
    let ((folder, tree), (outside, _)) = (made_by(FIRST), made_by("echo mine > log"));
    let room = TempDir::new().unwrap();
    let mut copy = VolumeCopy::new(room.path()).unwrap();
    copy.hold(&tree).unwrap();
    shell(room.path(), &format!("rm -r d; ln -s '{}' d", outside.path().display()));
    copy.hold(&tree).unwrap();
    assert_eq!(described(room.path()), described(folder.path()));
    assert_eq!(fs::read_to_string(outside.path().join("log")).unwrap(), "mine\n");
}

#[test]
fn only_the_files_that_a_program_opened_count_as_opened() {
    let ((_folder, tree), room) = (made_by(FIRST), TempDir::new().unwrap());
    let mut copy = VolumeCopy::new(room.path()).unwrap();
    copy.hold(&tree).unwrap();
    shell(room.path(), "ls -lR; cat d/log");
    let opened = copy.opened().unwrap().into_iter().map(|inode| tree.path(inode));
    assert_eq!(Vec::from_iter(opened), ["d/log"]);
}
