//! Builds the initramfs: `/init` with its libraries, a console, and the modules to load.
//!
//! It is not compressed, since an emulated guest unpacks more slowly than the host reads. The
//! names in `/modules` sort in load order.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cpio::newc::{self, Builder, ModeFileType};

use crate::arch::NAME;
use crate::cache::Cache;
use crate::host::{self, name_of};
use crate::kernel::Kernel;
use crate::key::{Inputs, Key};
use crate::link::{self, Linker, Place};
use crate::tree::{Content, Node, Tree};

/// Change this when the same inputs would give a different archive.
const FORMAT: &str = "initramfs 2";
const FILE: &str = "initramfs.cpio";
/// The archive is padded to whole pages. QEMU loads it at the highest page boundary that fits, so
/// a nearly full last page would reach the ACPI tables that SeaBIOS keeps at the top of memory.
const PAGE_BYTES: u64 = 4096;

/// An uncompressed cpio that runs `init`, with the modules for virtio, overlay and `filesystems`.
pub fn initramfs(
    cache: &Cache,
    kernel: &Kernel,
    init: &Path,
    filesystems: &[&str],
) -> Result<PathBuf> {
    let modules = kernel.modules(filesystems)?;
    // `/proc/self/exe` still reads after the binary has been replaced, but no longer resolves.
    let init = init.canonicalize().or_else(|_| std::path::absolute(init))?;
    let request =
        link::with_environment(Key::new().with(FORMAT)).with(kernel.digest()).with_os(&init);
    let request = modules.iter().fold(request, |key, file| key.with(name_of(file)));
    let dir = cache.tracked("initramfs", request, |dir, inputs| {
        let file = dir.join(FILE);
        let tree = plan(&init, &modules, inputs)?;
        write(&tree, &file).with_context(|| format!("cannot write {}", file.display()))
    })?;
    Ok(dir.join(FILE))
}

fn plan(init: &Path, modules: &[PathBuf], inputs: &mut Inputs) -> Result<Tree> {
    let mut tree = Tree::default();
    for folder in ["/dev", "/proc", "/sys", "/modules"] {
        tree.put(folder, Node::folder())?;
    }
    for (index, file) in modules.iter().enumerate() {
        tree.put(format!("/modules/{index:02}-{}", name_of(file)), Node::bytes(host::read(file)?))?;
    }
    inputs.watch(init);
    let guest = tree.put("/init", Node { mode: 0o755, ..Node::copy(init)? })?;
    let mut linker = Linker::shared(inputs);
    ensure!(
        linker.search.object(init)?.is_some(),
        "the guest's init {} is not an {NAME} program",
        init.display()
    );
    let missing = linker.link(&Place { host: init.into(), guest }, &mut tree, inputs)?;
    ensure!(missing.is_empty(), link::lacks(init, &missing));
    linker.finish(&mut tree, inputs)?;
    Ok(tree)
}

fn write(tree: &Tree, file: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(file)?);
    for (inode, (path, node)) in (2..).zip(tree.nodes()) {
        let name = path
            .strip_prefix("/")?
            .to_str()
            .with_context(|| format!("{} is not UTF-8", path.display()))?;
        let kind = match node.content {
            Content::Folder => ModeFileType::Directory,
            Content::Link(_) => ModeFileType::Symlink,
            Content::Bytes(_) | Content::Copy { .. } => ModeFileType::Regular,
        };
        let bytes = node.read()?;
        let header = Builder::new(name).ino(inode).mode(node.mode).set_mode_file_type(kind);
        let mut entry = header.write(&mut out, bytes.len().try_into()?);
        entry.write_all(&bytes)?;
        entry.finish()?;
    }
    // The kernel opens this for init's standard streams before anything is mounted.
    let console =
        Builder::new("dev/console").ino(1).mode(0o600).set_mode_file_type(ModeFileType::Char);
    console.rdev_major(5).rdev_minor(1).write(&mut out, 0).finish()?;
    let archive = newc::trailer(out)?.into_inner()?;
    // The kernel skips zeros after the trailer.
    Ok(archive.set_len(archive.metadata()?.len().next_multiple_of(PAGE_BYTES))?)
}
