//! The SQL that crashfarm sends to a guest, overheard so that a native server can get the same.

use std::fmt::Debug;

use anyhow::Result;
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

static HEARD: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Both are empty for a target that speaks no SQL.
pub struct Transcript {
    pub transactions: Vec<String>,
    pub check: Vec<String>,
}

impl Transcript {
    pub fn new(work: &[String], check: Vec<String>) -> Transcript {
        let begun = work.iter().filter(|sql| sql.starts_with("BEGIN"));
        Transcript { transactions: begun.map(|sql| format!("{sql}; COMMIT")).collect(), check }
    }
}

pub fn install() {
    tracing_subscriber::registry().with(Ear).init();
}

/// What `work` returns, and the statements that were sent meanwhile.
pub fn of<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Vec<String>)> {
    *HEARD.lock() = Some(Vec::new());
    let value = work()?;
    Ok((value, HEARD.lock().take().unwrap_or_default()))
}

struct Ear;

impl<S: tracing::Subscriber> Layer<S> for Ear {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        event.record(&mut Ear);
    }
}

impl Visit for Ear {
    fn record_str(&mut self, field: &Field, value: &str) {
        if let ("sql", Some(heard)) = (field.name(), &mut *HEARD.lock()) {
            heard.push(value.to_owned());
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
