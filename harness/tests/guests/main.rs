//! Tests that run the `crashfarm` binary, most of them with real guests.

mod acceptance;
mod nightly;

mod sandbox;
