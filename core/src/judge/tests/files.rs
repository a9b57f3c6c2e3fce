//! The files of one command, written out, and what the judge must say of them.

use super::pairs;
use crate::history::FileRule::{self, Anything, Atomic, NoLoss};
use crate::history::{Dump, History, Op, OpEnd, OpOutcome};
use crate::judge::{FOLDER_VALUE, Violation, file_value, judge_dump};
use crate::timeline::Position;
use crate::words::{Kind, Promise};

const ACK: Position = Position(1);

/// Files are `PATH=CONTENT`, and the content `/` is a folder.
fn dump(files: &str) -> Dump {
    let value = |content: String| match &*content {
        "/" => FOLDER_VALUE.to_owned(),
        _ => file_value(content.as_bytes(), content.len() as u64).unwrap(),
    };
    pairs(files).map(|(path, content)| (path, value(content))).collect()
}

struct Command(History);

fn command(rule: FileRule, before: &str, after: &str) -> Command {
    let (start, after) = (dump(before), dump(after));
    let changed = start.keys().chain(after.keys()).filter(|it| start.get(*it) != after.get(*it));
    let op = Op {
        client: "command".to_owned(),
        writes: changed.map(|path| (path.clone(), after.get(path).cloned())).collect(),
        tried: Position(0),
        read_at: None,
        saved_at: None,
        end: Some(OpEnd { at: ACK, outcome: OpOutcome::Acked }),
    };
    Command(History { start, ops: vec![op], file_rule: Some(rule), ..History::default() })
}

impl Command {
    /// `<PATH` is a read, and `>PATH` a write.
    fn in_order(mut self, calls: &str) -> Command {
        let with = |sign| {
            let calls = calls.split(' ').zip((0..).map(Position));
            calls.filter_map(|(call, at)| Some((call.strip_prefix(sign)?.to_owned(), at))).collect()
        };
        let facts = crate::CommandFacts {
            first_reads: with('<'),
            last_writes: with('>'),
            usual_errors: None,
        };
        self.0.command = Some(facts.into());
        self
    }

    fn judge(&self, promise: Promise, cut: Position, found: &str) -> Option<Violation> {
        judge_dump(&self.0, promise, cut, &dump(found)).pop()
    }

    /// What is wrong with these files while the command runs.
    fn midway(&self, found: &str) -> String {
        let violation = self.judge(Promise::Durable, ACK, found);
        assert!(violation.iter().all(|it| it.kind == Kind::Partial));
        violation.map_or("safe".to_owned(), |it| it.summary)
    }
}

#[test]
fn a_file_that_exists_before_and_after_is_old_or_new() {
    let edit = command(NoLoss, "a=old b=same", "a=new b=same");
    assert_eq!(edit.midway("a=old b=same"), "safe");
    assert_eq!(edit.midway("a=new b=same"), "safe");
    assert_eq!(edit.midway("a= b=same"), "a empty");
    assert_eq!(edit.midway("a=ne b=same"), "a neither old nor new");
    assert_eq!(edit.midway("a=old"), "b missing");
    assert_eq!(edit.midway("a="), "a empty and b missing");
}

#[test]
fn each_file_is_judged_by_itself() {
    let edit = command(Atomic, "a=1 b=1 c=1", "a=2 b=2 c=2");
    assert_eq!(edit.midway("a=1 b=2 c=1"), "safe");
    assert_eq!(edit.midway(""), "a missing, and 2 more files wrong");
}

#[test]
fn files_that_exist_neither_before_nor_after_do_not_count() {
    assert_eq!(command(Atomic, "a=old", "a=new").midway("a=old tmp=ne"), "safe");
}

#[test]
fn a_new_file_must_be_absent_or_whole_only_if_atomic() {
    assert_eq!(command(NoLoss, "", "a=new").midway("a=ne"), "safe");
    let atomic = command(Atomic, "", "a=new");
    assert_eq!(["", "a=new", "a=ne"].map(|it| atomic.midway(it)), ["safe", "safe", "a incomplete"]);
}

#[test]
fn a_removed_file_is_missing_only_if_all_new_files_are_whole() {
    let split = command(NoLoss, "a=xy", "b=x c=y");
    assert_eq!(split.midway("a=xy b="), "safe");
    assert_eq!(split.midway("b=x c=y"), "safe");
    assert_eq!(split.midway("b=x"), "a missing and c missing");
    assert_eq!(split.midway("a= b=x c="), "a empty and c empty");
    assert_eq!(command(NoLoss, "a=x b=y", "").midway("b=y"), "safe");
}

#[test]
fn a_removed_file_that_is_whole_under_a_new_name_is_not_lost() {
    let renames = command(NoLoss, "a=x b=y", "c=x d=y");
    assert_eq!(renames.midway("c=x b=y"), "safe");
    assert_eq!(renames.midway("c=x"), "b missing and d missing");
}

#[test]
fn folders_count_only_once_everything_must_be_new() {
    let folders = command(Atomic, "a=x d=/", "e=/");
    assert_eq!(folders.midway(""), "safe");
    let violation = folders.judge(Promise::Durable, ACK.next(), "d=/").unwrap();
    assert_eq!(violation.summary, "d still there and e missing, after the command has succeeded");
}

#[test]
fn only_a_durable_command_that_has_succeeded_must_leave_everything_new() {
    let edit = command(NoLoss, "a=old", "a=new");
    assert_eq!(edit.judge(Promise::Prefix, ACK.next(), "a=old"), None);
    assert_eq!(edit.judge(Promise::Durable, ACK.next(), "a=new"), None);
    let violation = edit.judge(Promise::Durable, ACK.next(), "a=old").unwrap();
    assert_eq!(violation.kind, Kind::LostAck);
    assert_eq!(violation.summary, "a as it was, after the command has succeeded");
}

#[test]
fn a_command_of_the_user_replaces_the_rules() {
    assert_eq!(command(Anything, "a=old b=x", "a=new c=y").midway("a="), "safe");
}

#[test]
fn a_journal_or_a_backup_beside_a_damaged_file_is_pointed_out() {
    let edit = command(Atomic, "d/a=old d/b=x", "d/a=new d/b=x d/a.wal=1");
    let hint = |found: &str| edit.judge(Promise::Prefix, ACK, found).unwrap().detail;
    assert!(hint("d/a= d/b=x d/a~=old").starts_with("d/a~ lies beside it."));
    assert!(hint("d/a= d/b=x d/a.wal=1").contains("`--dump` or `--verify`"));
    assert_eq!(hint("d/a= d/b=x journal=1"), "");
}

#[test]
fn a_file_that_was_read_may_go_only_once_all_that_is_written_later_is_whole() {
    let rotate = command(NoLoss, "log=x", "log= log.1=x").in_order("<log >log.1 >log");
    assert_eq!(rotate.midway("log= log.1="), "log empty and log.1 empty");
    assert_eq!(["log=x log.1=", "log= log.1=x"].map(|it| rotate.midway(it)), ["safe"; 2]);

    let merge = command(NoLoss, "all=a part=b", "all=ab note=1").in_order(">note <part >all");
    assert_eq!(merge.midway("all=a note=1"), "part missing and all as it was");
    assert_eq!(merge.midway("all=ab"), "safe");

    let split = command(NoLoss, "conf=x", "conf=/ conf/main=y").in_order("<conf >conf/main");
    assert_eq!(split.midway("conf=/"), "conf replaced by a folder and conf/main missing");

    let unread = command(NoLoss, "a=old lock=1 log=x", "a=new log=").in_order(">a >log");
    assert_eq!(unread.midway("a=old log="), "safe");
}

#[test]
fn a_file_that_is_whole_under_any_name_is_not_lost() {
    let promote = command(NoLoss, "a=old next=new", "a=new note=1");
    assert_eq!(["a=new", "a=old tmp=new"].map(|it| promote.midway(it)), ["safe"; 2]);
    let aside = |rule| command(rule, "a=old", "a=new").midway("backup=old");
    assert_eq!([NoLoss, Atomic].map(aside), ["safe", "a missing"]);
    // Another file with the same content is no backup, and one backup is not two.
    let equal = command(NoLoss, "a=old b=old", "a=new b=new");
    assert_eq!(["b=old", "backup=old"].map(|it| equal.midway(it)), ["a missing", "b missing"]);
}

#[test]
fn a_temporary_file_may_not_come_back_once_all_must_be_new() {
    let edit = command(NoLoss, "a=old", "a=new");
    let violation = edit.judge(Promise::Durable, ACK.next(), "a=new undo=old").unwrap();
    assert_eq!(violation.summary, "undo still there, after the command has succeeded");
    assert_eq!(edit.judge(Promise::Prefix, ACK.next(), "a=new undo=old"), None);
}

#[test]
fn any_content_passes_for_a_withheld_file_but_none() {
    let mut moved = command(NoLoss, "a=x key=k gone=g", "a=y key=k there=g");
    crate::withhold(&mut moved.0, &["key".into(), "gone".into()]);
    assert_eq!(moved.judge(Promise::Durable, ACK.next(), "a=y key=0 there=0"), None);
    assert_eq!(
        ["a=x gone=0", "a=x key= gone=0"].map(|it| moved.midway(it)),
        ["key missing", "key empty"]
    );
}

#[test]
fn what_is_written_last_may_be_old_while_nothing_went_too_early() {
    let mut edit = command(NoLoss, "a=old", "a=new").in_order("<a");
    let facts = std::sync::Arc::make_mut(edit.0.command.as_mut().unwrap());
    facts.last_writes.insert("a".to_owned(), Position::END);
    assert_eq!(edit.midway("a=old"), "safe");
}
