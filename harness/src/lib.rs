//! The library behind the `crashfarm` command. It is internal: no API is promised.

pub mod scenario;
