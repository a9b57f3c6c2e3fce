//! Tests that run the `crashfarm` binary, most of them with real guests.

mod acceptance;
mod finding_format;
mod findings;
mod nightly;

mod sandbox;
