//! What results are labelled with.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use clap::Args;
use crashfarm_config::secrets::mask_fields;

/// Where GitHub, GitLab, Buildkite, CircleCI, Azure and Jenkins name the commit.
const COMMIT_VARIABLES: [&str; 6] = [
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "BUILDKITE_COMMIT",
    "CIRCLE_SHA1",
    "BUILD_SOURCEVERSION",
    "GIT_COMMIT",
];

#[derive(Args)]
pub struct Labels {
    /// Label the results, for `history`; `run` fills in `commit` from the CI system or Git
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse)]
    labels: Vec<(String, String)>,
}

fn parse(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|it| !it.0.is_empty());
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or("a label is KEY=VALUE, as in os=debian")
}

impl Labels {
    pub fn given(&self) -> BTreeMap<String, String> {
        mask_fields(self.labels.iter().cloned().collect())
    }

    pub fn with_commit(&self) -> BTreeMap<String, String> {
        let mut labels = self.given();
        let commit = labels.remove("commit").or_else(commit_here).filter(|it| !it.is_empty());
        labels.extend(commit.map(|it| ("commit".to_owned(), it)));
        labels
    }
}

fn commit_here() -> Option<String> {
    let mut named = COMMIT_VARIABLES.iter().filter_map(|name| std::env::var(name).ok());
    named.find(|it| !it.is_empty()).or_else(|| {
        let mut git = Command::new("git");
        let said = git.args(["rev-parse", "--verify", "-q", "HEAD"]).stdin(Stdio::null()).output();
        Some(String::from_utf8(said.ok()?.stdout).ok()?.trim().to_owned())
    })
}
