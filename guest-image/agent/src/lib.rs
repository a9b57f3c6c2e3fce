//! The first process of a crashfarm machine: it brings the machine up, then serves the
//! controller's requests. What only a [`guest`] or only a [`sandbox`] does is in those modules.
//!
//! A machine hosts one *session* at a time: a fresh root, the volumes mounted, and the processes
//! that use them. Closing a session leaves nothing that the next one could see, or it fails, and
//! the controller replaces the machine. The exceptions are asked for: the templates of `forks`, and
//! drivers that have closed their files.

mod account;
mod arch;
mod background;
mod btrfs;
pub mod caller;
pub mod descriptors;
mod file_calls;
mod files;
mod filter;
mod forks;
pub mod fuse;
pub mod guest;
mod identity;
mod intercept;
mod ipc;
mod launch;
mod link;
pub mod listing;
mod members;
mod network;
mod posix;
pub mod probe;
mod process;
mod procfs;
pub mod protocol;
mod python;
mod root;
pub mod sandbox;
mod serve;
mod settled;
mod system;
mod terminal;
