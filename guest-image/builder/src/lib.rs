//! Builds what a machine starts from: a root, and for a guest a kernel and an initramfs.
//!
//! Nothing here needs root. Everything is kept in a [`Cache`], and is built again when one of the
//! host files it was made from changes.

pub mod arch;
mod cache;
mod compression;
mod host;
mod initramfs;
mod install_hint;
mod kernel;
mod key;
mod link;
mod postgres;
mod root;
mod tree;

pub use cache::Cache;
pub use host::{find_program, is_executable};
pub use initramfs::initramfs;
pub use install_hint::how_to_install;
pub use kernel::Kernel;
pub use key::Key;
pub use link::library_on_host;
pub use postgres::{postgres_files, postgres_lacks_module};
pub use root::{
    HostView, Layer, Ownership, PrivateFile, RootForm, RootImage, RootSpec, Use, build_root,
    root_of_tar,
};
