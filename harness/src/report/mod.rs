//! Telling people and programs what the runs found.

pub mod folder;
pub mod summary;
pub mod terminal;
