//! Keeping a bug that one run meets from ending the others.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, bail};

/// Does `work`, and makes an error of any panic in it.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        bail!("a bug in crashfarm: {}", message.unwrap_or("it panicked"))
    })
}
