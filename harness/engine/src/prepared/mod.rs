//! What a run has before it begins: the machines that all runs share, and its scenario made ready.

mod cache;
mod cores;
mod engine;
mod machines;
mod scenario;

pub use cache::CachedVolumes;
pub use engine::{Engine, EngineOptions};
pub use machines::Boot;
pub use scenario::PreparedScenario;
