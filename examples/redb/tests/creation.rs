//! After a kill while redb creates a database, it can neither open that nor create it again.

use redb::Database;

#[test]
#[should_panic(expected = "VIOLATION")]
fn a_kill_during_creation_leaves_a_file_that_does_not_open() {
    let create = |folder: &std::path::Path| Database::create(folder.join("db"));
    crashfarm_test::test_with(
        &["promise=consistent", "crash.unflushed=[keep]"],
        |folder, history| Ok(history.write("k", "v", || create(folder).map(drop))?),
        |folder| Ok(create(folder).map(|_| None::<(&str, &str)>)?),
    );
}
