//! Tests of the `crashfarm` binary, and of the source tree, that need no guest.

mod finding_format;
mod layers;
mod released;
mod reports;
mod snapshots;

#[allow(dead_code, reason = "the tests with guests use the rest")]
#[path = "../support/folder.rs"]
mod folder;
