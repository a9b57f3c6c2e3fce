//! Builds what a guest boots from: a kernel, an initramfs and a root image.
//!
//! Nothing here needs root. Everything is kept in a [`Cache`], and is built again when one of the
//! host files it was made from changes.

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
pub use host::find_program;
pub use initramfs::initramfs;
pub use install_hint::how_to_install;
pub use kernel::Kernel;
pub use key::Key;
pub use postgres::{postgres_files, postgres_lacks_module};
pub use root::{RootImage, RootSpec, root_image};
