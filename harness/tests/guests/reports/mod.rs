//! The three reports, as a browser and an XML parser see them.

mod browser;
mod history;
mod night;

use std::fs;
use std::path::Path;

use browser::Browser;
use crashfarm_results::{Attachments, REPORTS, Summary};
use serde_json::{Value, json};

use crate::folder::TestFolder;

const MARKUP: &str = r#""></pre></script><img/src=x/onerror=window.owned=1>]]>&amp;|`"#;

/// A scenario that never syncs. Its key and its dump's errors are markup and control characters.
const HOSTILE: &str = r#"
target:
  command:
    setup: echo 0 > /data/file
    dump: |
      printf '%s \033[2J\001\377\357\277\277\n' "$KEY" >&2
      echo "$KEY $(cat /data/file)"
workload:
  script:
    run: for n in 1 2 3 4 5; do echo "@try $KEY $n"; echo $n > /data/file; sleep 0.1; echo @ack; done
crash: {states: 4}
"#;

fn write_all(folder: &Path, summary: &Summary) -> anyhow::Result<()> {
    let texts = crashfarm_results::report::render(summary, &Attachments::new(folder)?);
    Ok(REPORTS
        .into_iter()
        .zip(texts)
        .try_for_each(|(name, text)| fs::write(folder.join(name), text))?)
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

/// Evaluates an expression in which `xml` is junit.xml, which must be well-formed.
#[track_caller]
fn junit(browser: &mut Browser, folder: &Path, expression: &str) -> Value {
    let xml = json!(read(folder, "junit.xml"));
    let parsed = browser.eval(&format!(
        "(xml => [xml.querySelector('parsererror')?.textContent, {expression}])\
         (new DOMParser().parseFromString({xml}, 'text/xml'))"
    ));
    assert_eq!(parsed[0], Value::Null);
    parsed[1].clone()
}

/// Tests, failures and errors: as the file states them, and as it lists them.
const JUNIT_COUNTS: &str =
    "[['tests', 'failures', 'errors'].map(name => +xml.documentElement.getAttribute(name)),
    ['testcase', 'failure', 'error'].map(name => xml.querySelectorAll(name).length)]";

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_real_finding_is_shown_and_its_text_stays_text() {
    let here = TestFolder::new();
    let markup = json!(MARKUP);
    let scenario =
        format!("name: {markup}\ndescription: {markup}\nenv: {{KEY: {markup}}}{HOSTILE}");
    let ran = here.write("hostile.yaml", &scenario).run(&["hostile.yaml", "--shrink", "0s"]);
    let ran = ran.exits(1);
    let entry = &ran.entries()[0];
    let finding = entry["findings"][0]["path"].as_str().unwrap();
    let mut browser = Browser::start();
    browser.open(&ran.out.join("report.html"));

    assert_eq!(browser.texts("h1"), ["1 of 1 run did not end as expected"]);
    assert_eq!(browser.texts("#verdicts .badge, #verdicts a"), ["violation", MARKUP]);
    assert_eq!(browser.texts(".timeline .lane"), ["cuts", "acks", "/data", "dirty memory"]);
    let total = |name| {
        format!(
            "$('[data-series={name}]').dataset.values.split(' ').reduce((sum, n) => +n + sum, 0)"
        )
    };
    assert_eq!(browser.eval(&total("acks")), 5);
    let cuts = format!("{} + {}", total("passed"), total("failed"));
    assert_eq!(browser.eval(&cuts), entry["states_checked"]);
    assert_eq!(browser.eval("$('path.failed').getBoundingClientRect().height > 0"), true);
    assert!(!browser.texts(".close-up path").is_empty());
    for (selector, file) in [(".diff", "diff.txt"), (".explanation", "explanation.txt")] {
        // A text file may hold this noncharacter, which markup may not.
        let stored = read(&ran.out.join(finding), file).replace('\u{ffff}', r"\u{ffff}");
        assert!(browser.texts(selector).contains(&stored.trim_end().to_owned()), "{stored}");
    }
    assert!(browser.texts(".command code").contains(&format!("crashfarm replay out-1/{finding}")));
    browser.point_at(".timeline");
    browser.until("$('output').textContent.startsWith('at ')");

    assert!(browser.texts(".diff")[0].contains(MARKUP));
    assert!(
        browser.texts(".log")[0].contains(&format!(r"{MARKUP} \u{{1b}}[2J\u{{1}}\xff\u{{ffff}}"))
    );
    assert_eq!(
        browser.eval("[$$('img').length, $$('script').length, 'owned' in window]"),
        json!([0, 1, false])
    );
    browser.assert_quiet();

    assert_eq!(junit(&mut browser, &ran.out, JUNIT_COUNTS), json!([[1, 1, 0], [1, 1, 0]]));
    let name = "xml.querySelector('testcase').getAttribute('classname')";
    assert_eq!(junit(&mut browser, &ran.out, name), MARKUP);
    let failure = junit(&mut browser, &ran.out, "xml.querySelector('failure').textContent");
    assert!(failure.as_str().unwrap().contains(&format!("{MARKUP}: expected")), "{failure}");
    let markdown = read(&ran.out, "summary.md");
    let span = format!("| `` {} `` |", MARKUP.replace('|', "\\|"));
    let outside_code: String = markdown.split("``").step_by(2).collect();
    assert!(markdown.contains(&span) && !outside_code.contains('<'), "{markdown}");
}

#[test]
fn a_night_of_2000_runs_with_10000_states_each_stays_small_and_the_worst_comes_first() {
    let here = TestFolder::new();
    let folder = here.path();
    write_all(folder, &night::store(folder)).unwrap();
    for (name, kib) in [("detail.json", 16), ("report.html", 2048), ("summary.md", 16)] {
        assert!(read(folder, name).len() < kib << 10, "{name}");
    }
    let mut browser = Browser::start();
    browser.open(&folder.join("report.html"));

    assert_eq!(
        browser.texts("h1"),
        ["52 of 2,000 runs did not end as expected: 51 failed, and 1 was inconclusive"]
    );
    let worst = ["violation", "missed", "inconclusive", "caught", "pass"];
    assert_eq!(browser.texts("#verdicts .badge")[..5], worst);
    assert_eq!(
        browser.texts("#findings .badge, #gone .badge"),
        ["new", "known", "expected", "gone"]
    );
    assert_eq!(
        browser.eval("$$('.run, .others tbody tr').length"),
        night::SCENARIOS * night::SEEDS
    );
    assert_eq!(browser.eval("$$('a').every(link => $(link.getAttribute('href')))"), true);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);

    let figures = browser
        .eval("[...$('.figures').querySelectorAll('td')].map(td => td.textContent).join('|')");
    for row in ["10,000|39.1 MiB|10,000", "9,000|1,000", "start and recover|5 s|9.5 s|10 s"] {
        assert!(figures.as_str().unwrap().contains(row), "no {row} in {figures}");
    }
    let captions = browser.texts(".run[open] svg text").join("|");
    for caption in ["1,000 of 10,000 failed", "peak 1 MiB", "tallest bar: 313 states"] {
        assert!(captions.contains(caption), "no {caption} in {captions}");
    }
    assert!(browser.eval("$('.timeline').childElementCount").as_u64().unwrap() < 100);
    assert!(browser.texts(".log")[0].ends_with("the last line"));

    // A link unfolds its run, and the filter leaves one scenario.
    let known =
        "$($('#findings .known').previousSibling.getAttribute('href')).closest('.run').open";
    assert_eq!(browser.eval(known), false);
    browser.eval("$('#findings .known').previousSibling.click()");
    browser.until(known);
    let shown = "$$('#verdicts a').filter(link => link.checkVisibility()).map(link => link.text)";
    browser.eval("$('#surprises').click()");
    assert_eq!(browser.eval(shown), json!(["scenario-0", "scenario-2", "scenario-3"]));
    browser.eval("($('#search').focus(), document.execCommand('insertText', false, 'O-3'))");
    assert_eq!(browser.eval(shown), json!(["scenario-3"]));
    browser.assert_quiet();

    assert_eq!(junit(&mut browser, folder, JUNIT_COUNTS), json!([[2000, 51, 1], [2000, 51, 1]]));
    let markdown = read(folder, "summary.md");
    for text in ["52 of 2,000 runs", "1 new, 1 known, 1 gone", "**new** lost-ack", "`mended`"] {
        assert!(markdown.contains(text), "no {text} in {markdown}");
    }
}

#[test]
fn incomplete_results_are_never_green() {
    let here = TestFolder::new();
    let folder = here.path();
    let mut passes = night::store(folder);
    passes.scenarios.truncate(2);
    let is_green = |summary: &Summary| {
        write_all(folder, summary).unwrap();
        let signs = [
            read(folder, "report.html").contains("<header class=\"good\">"),
            read(folder, "summary.md").starts_with("## ✅"),
            !read(folder, "junit.xml").contains("<error "),
        ];
        assert_eq!(signs, [signs[0]; 3]);
        signs[0]
    };
    assert!(is_green(&passes));
    assert!(!is_green(&Summary { finished: false, ..passes.clone() }));
    assert!(!is_green(&Summary { gaps: vec!["a shard is missing".into()], ..passes.clone() }));
    assert!(!is_green(&Summary { scenarios: Vec::new(), ..passes }));
}

#[test]
fn files_that_are_damaged_or_outside_the_folder_are_left_out() {
    let here = TestFolder::new();
    let folder = &here.write("diff.txt", "private words").path().join("results");
    fs::create_dir(folder).unwrap();
    let mut summary = night::store(folder);
    summary.scenarios.retain(|entry| entry.name == "scenario-0" && entry.seed < 3);
    summary.scenarios[0].findings[0].path = "..".to_owned();
    summary.scenarios[1].findings[0].path = here.path().to_str().unwrap().to_owned();
    std::os::unix::fs::symlink("../../../diff.txt", folder.join("findings/one/diff.txt")).unwrap();
    fs::write(folder.join("detail.json"), &read(folder, "detail.json")[..100]).unwrap();

    write_all(folder, &summary).unwrap();
    let (html, xml) = (read(folder, "report.html"), read(folder, "junit.xml"));
    assert_eq!(html.matches("1 row lost</pre>").count(), 3);
    assert!(html.contains("were not kept") && !(html + &xml).contains("private words"));
}
