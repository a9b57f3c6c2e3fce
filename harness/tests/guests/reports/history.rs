//! `crashfarm history`, over nights of real runs and of made-up ones.

use std::fs;

use serde_json::{Value, json};

use super::browser::Browser;
use super::{MARKUP, read};
use crate::folder::TestFolder;

/// It replaces two files. Each is synced unless `SKIP` names it.
const STORE: &str = r#"
env: {SKIP: none}
volumes: {data: {fs: posix}}
target: {command: {setup: echo 0 >/data/a; echo 0 >/data/b, dump: echo a $(cat /data/a); echo b $(cat /data/b)}}
workload:
  script:
    run: |
      cd /data
      for n in 1 2; do for f in a b; do
        echo "@try $f $n"; echo $n >$f.new
        case " $SKIP " in *" $f "*) ;; *) sync $f.new;; esac
        mv $f.new $f; sync .; echo @ack
      done; done
"#;

fn row_with<'a>(markdown: &'a str, text: &str) -> &'a str {
    markdown.lines().find(|it| it.contains(text)).unwrap_or_else(|| panic!("{markdown}"))
}

#[test]
fn ten_nights_name_the_commits_that_brought_and_mended_a_bug_and_one_that_comes_and_goes() {
    let here = TestFolder::new();
    here.write("s.yaml", STORE);
    // By name, night 10 would come second.
    for (night, skip) in
        (1..).zip(["none", "b", "none", "a", "a b", "a", "none", "none", "b", "none"])
    {
        let (out, label) = (format!("--out=nights/{night}"), format!("--label=commit=c{night}"));
        let arguments =
            ["run", "s.yaml", "--jobs=1", &out, &label, &format!("--set=env.SKIP={skip}")];
        here.crashfarm(&arguments).exits((skip != "none").into());
    }
    here.crashfarm(&["history", "nights", "--out", "nights"]).exits(0).says("10 nights");
    let markdown = read(here.path(), "nights/history.md");
    let (mended, flaky) = (row_with(&markdown, "/data/a"), row_with(&markdown, "/data/b"));
    assert!(mended.starts_with("| **gone**"), "{markdown}");
    assert!(
        mended.ends_with("`c3` | `c4` | `c6` | `c7` | 3 of 3 nights, 3 of 3 runs |"),
        "{markdown}"
    );
    assert!(flaky.starts_with("| **flaky**") && flaky.contains("3 of 9 nights"), "{markdown}");
    assert!(markdown.contains("✅❌✅❌❌❌✅✅❌✅ | all, "), "{markdown}");

    let mut browser = Browser::start();
    browser.open(&here.path().join("nights/history.html"));
    assert_eq!(browser.texts("#findings .badge"), ["flaky", "gone"]);
    assert_eq!(browser.texts("#findings tr:last-child code"), ["c3", "c4", "c6", "c7"]);
    let drawn = "$$('#scenarios svg').map(it => it.getBBox().width > 50 && it.clientWidth > 100)";
    assert_eq!(browser.eval(drawn), json!([true, true, true]));
    browser.assert_quiet();

    here.crashfarm(&["run", "s.yaml", "--out=again", "--label=commit=c1"]).exits(0);
    here.crashfarm(&["history", "nights/1", "nights/2", "again", "--out=site"]).exits(0);
    assert!(read(here.path(), "site/history.md").contains("**new**"));

    let names =
        |night| read(here.path(), &format!("nights/{night}/junit.xml")).contains("\"s (run 1)\"");
    assert!(names(1) && names(2));
}

#[test]
fn a_night_that_proves_nothing_mends_nothing_and_labels_stay_text() {
    let here = TestFolder::new();
    here.write("s.yaml", STORE)
        .shell("git init -q; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty");
    let mut command = here.command(&["run", "s.yaml", "--out=first", "--set=env.SKIP=a"]);
    command
        .env_clear()
        .envs(std::env::vars().filter(|it| !it.0.contains("SHA") && !it.0.contains("COMMIT")));
    assert_eq!(command.output().unwrap().status.code(), Some(1));
    let first: Value = serde_json::from_str(&read(here.path(), "first/summary.json")).unwrap();
    assert_eq!(first["plan"]["labels"]["commit"].as_str().unwrap().len(), 40);

    let later = |name: &str, verdict: &str, commit: &Value| {
        let mut night = first.clone();
        night["plan"]["labels"] = json!({"commit": commit, MARKUP: MARKUP});
        (night["scenarios"][0]["verdict"], night["scenarios"][0]["findings"]) =
            (json!(verdict), json!([]));
        fs::write(here.path().join(name), night.to_string()).unwrap();
        here.crashfarm(&["history", "first", name, "--out=site"]).exits(0);
        read(here.path(), "site/history.md")
    };
    assert!(later("a.json", "inconclusive", &json!("next")).starts_with("## ❌"));
    assert!(read(here.path(), "site/history.md").contains("**new**"));
    assert!(later("a.json", "pass", &first["plan"]["labels"]["commit"]).contains("**flaky**"));
    assert!(later("a.json", "pass", &json!(MARKUP)).contains("**gone**"));
    let mut browser = Browser::start();
    browser.open(&here.path().join("site/history.html"));
    assert_eq!(browser.texts("#findings code")[3], MARKUP);
    assert_eq!(browser.eval("[$$('img').length, window.owned ?? 0]"), json!([0, 0]));

    here.crashfarm(&["history", "site", "--out=other"]).exits(2).says("summary.json");
    here.crashfarm(&["run", "s.yaml", "--label", "commit"]).exits(2).says("KEY=VALUE");
}

#[test]
fn the_results_of_every_release_are_read() {
    let here = TestFolder::new();
    let fixtures = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let results = fixtures.map(|it| it.unwrap().path().join("results")).filter(|it| it.is_dir());
    let results = Vec::from_iter(results.map(|it| it.display().to_string()));
    let arguments = ["history", "--out=site"].into_iter().chain(results.iter().map(|it| &**it));
    here.crashfarm(&Vec::from_iter(arguments)).exits(0);
    assert!(results.len() > 1 && read(here.path(), "site/history.md").contains("lost-ack"));
}
