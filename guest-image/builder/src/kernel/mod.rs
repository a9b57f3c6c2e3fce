//! The guest's kernel, as a self-contained folder of plain files.
//!
//! The folder holds `image`, one `NAME.ko` a module, and a `manifest` of the release and of the
//! modules that each feature needs, in load order. It may come from another machine, so a name in
//! the manifest is only ever a word, and no file in it may be a link.

mod image;
mod modules;
mod packages;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use modules::Modules;
use source::Source;

use crate::arch::DEBIAN_NAME;
use crate::cache::Cache;
use crate::host::{self, cannot_read, find_program, is_word};
use crate::key::{Inputs, Key};

/// Change this when the same source would give a different folder.
const FORMAT: &str = "kernel 1";
const IMAGE: &str = "image";
const MANIFEST: &str = "manifest";
const DIGEST: &str = "digest";
const MANIFEST_MAX_BYTES: u64 = 64 << 10;

/// What every guest needs.
const BASE: [&str; 5] = ["virtio_mmio", "virtio_blk", "virtio_net", "virtio_console", "overlay"];
/// The root image is ext4, so that one is needed whatever the volumes are.
const ROOT_FILESYSTEM: &str = "ext4";
const FILESYSTEMS: [&str; 4] = [ROOT_FILESYSTEM, "xfs", "btrfs", "fuse"];

#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    pub dir: PathBuf,
    digest: String,
    /// A feature that is built in needs no modules; one that the kernel lacks is not listed.
    features: BTreeMap<String, Vec<String>>,
}

impl Kernel {
    /// The kernel in `choice` (a vmlinuz, a .deb or a folder of them), else the distribution's,
    /// else one that is installed.
    pub fn find(cache: &Cache, choice: Option<&Path>) -> Result<Kernel> {
        let key = FILESYSTEMS.iter().fold(Key::new().with(FORMAT), Key::with);
        let dir = match choice {
            None => cache.entry("kernel", &key, |dir| {
                build_default(find_program("apt-get").ok().as_deref(), &source::installed(), dir)
            })?,
            Some(file) => {
                let file = path::absolute(file)?;
                let build = |dir: &Path, inputs: &mut Inputs| {
                    let scratch = tempfile::tempdir_in(dir)?;
                    build(&source::chosen(&file, scratch.path(), inputs)?, dir, inputs)
                };
                let dir = cache.tracked("kernel", key.with_os(&file), build);
                dir.with_context(|| format!("cannot use the kernel {}", file.display()))?
            }
        };
        let mut kernel = Kernel::read_manifest(&dir)?;
        kernel.digest = String::from_utf8(host::read(&dir.join(DIGEST))?)?;
        Ok(kernel)
    }

    /// Opens a copy of a folder that `find` made. The digest is worked out afresh.
    pub fn open(dir: &Path) -> Result<Kernel> {
        let mut kernel = Kernel::read_manifest(&path::absolute(dir)?)?;
        let modules: BTreeSet<_> = kernel.features.values().flatten().collect();
        let mut files = vec![kernel.dir.join(MANIFEST), kernel.image()];
        files.extend(modules.into_iter().map(|name| module_file(&kernel.dir, name)));
        let mut digest = Key::new();
        for file in files {
            plain_file_bytes(&file)?;
            digest = digest.with_file(&file)?;
        }
        kernel.digest = digest.hex();
        Ok(kernel)
    }

    /// The file for QEMU's `-kernel`, in the form that boots fastest.
    pub fn image(&self) -> PathBuf {
        self.dir.join(IMAGE)
    }

    /// A hash of the image and the modules, the same on every machine.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The module files that a guest with these filesystems loads, in order.
    pub(crate) fn modules(&self, filesystems: &[&str]) -> Result<Vec<PathBuf>> {
        if let Some(unknown) = filesystems.iter().find(|name| !FILESYSTEMS.contains(name)) {
            bail!("unknown filesystem {unknown}; choose from {}", FILESYSTEMS.join(", "));
        }
        let wanted = FILESYSTEMS
            .iter()
            .filter(|name| **name == ROOT_FILESYSTEM || filesystems.contains(name));
        let mut files = Vec::new();
        for feature in BASE.iter().chain(wanted) {
            let names = self.features.get(*feature).with_context(|| {
                format!(
                    "the kernel {} has no {feature}; give one that has with --kernel",
                    self.release
                )
            })?;
            for file in names.iter().map(|name| module_file(&self.dir, name)) {
                if !files.contains(&file) {
                    files.push(file);
                }
            }
        }
        Ok(files)
    }

    fn read_manifest(dir: &Path) -> Result<Kernel> {
        let path = dir.join(MANIFEST);
        let damaged =
            || format!("{} is not a kernel manifest that this crashfarm wrote", path.display());
        ensure!(plain_file_bytes(&path)? <= MANIFEST_MAX_BYTES, damaged());
        let text = String::from_utf8(host::read(&path)?).with_context(damaged)?;
        let mut lines = text.lines();
        ensure!(lines.next() == Some(FORMAT), damaged());
        let release = lines.next().filter(|release| is_word(release)).with_context(damaged)?;
        let mut features = BTreeMap::new();
        for line in lines {
            let mut words: Vec<String> = line.split(' ').map(str::to_owned).collect();
            ensure!(words.iter().all(|word| is_word(word)), damaged());
            features.insert(words.remove(0), words);
        }
        Ok(Kernel {
            release: release.to_owned(),
            dir: dir.to_owned(),
            digest: String::new(),
            features,
        })
    }
}

fn module_file(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.ko"))
}

fn plain_file_bytes(path: &Path) -> Result<u64> {
    let meta = fs::symlink_metadata(path).with_context(|| cannot_read(path))?;
    ensure!(meta.is_file(), "{} must be a plain file, not a link or a device", path.display());
    Ok(meta.len())
}

/// Builds the kernel that apt offers, or else the first usable one of `installed`.
fn build_default(apt_get: Option<&Path>, installed: &[PathBuf], dir: &Path) -> Result<()> {
    // The default kernel stays as it is until the cache is cleaned, so nothing is watched.
    let inputs = &mut Inputs::default();
    let scratch = tempfile::tempdir_in(dir)?;
    let mut reasons = String::new();
    if let Some(apt_get) = apt_get {
        match source::download(apt_get, scratch.path())
            .and_then(|source| build(&source, dir, inputs))
        {
            Ok(()) => return Ok(()),
            Err(error) => reasons += &format!("\n  apt: {error:#}"),
        }
    }
    for file in installed {
        match source::chosen(file, scratch.path(), inputs)
            .and_then(|source| build(&source, dir, inputs))
        {
            Ok(()) => return Ok(()),
            Err(error) => reasons += &format!("\n  {}: {error:#}", file.display()),
        }
    }
    ensure!(
        apt_get.is_some(),
        "found no kernel for the guest: this host has no apt-get to fetch one, and none that is \
         installed will do; download Debian's linux-image-RELEASE-cloud-{DEBIAN_NAME} package and give the \
         .deb with --kernel, or give a vmlinuz that has its modules in /lib/modules{reasons}"
    );
    bail!(
        "found no kernel for the guest, through apt or installed; run `apt-get update`, or give a \
         vmlinuz or a kernel .deb with --kernel{reasons}"
    )
}

fn build(source: &Source, dir: &Path, inputs: &mut Inputs) -> Result<()> {
    let mut modules = Modules::index(source, inputs)?;
    let mut manifest = format!("{FORMAT}\n{}\n", source.release);
    for feature in BASE.into_iter().chain(FILESYSTEMS) {
        if modules.has(feature) {
            let words = [vec![feature.to_owned()], modules.load_order(feature, inputs)?].concat();
            manifest += &(words.join(" ") + "\n");
        } else if BASE.contains(&feature) || feature == ROOT_FILESYSTEM {
            bail!(
                "{} has no {feature}, built in or as a module, and every guest needs it",
                source.modules.display()
            );
        }
    }
    let write = |path: PathBuf, bytes: &[u8]| {
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))
    };
    write(dir.join(IMAGE), &image::bootable(host::read(&source.image)?)?)?;
    for (name, bytes) in modules.used() {
        write(module_file(dir, name), bytes)?;
    }
    write(dir.join(MANIFEST), manifest.as_bytes())?;
    write(dir.join(DIGEST), Kernel::open(dir)?.digest.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_without_apt_is_told_where_to_get_a_kernel() {
        let dir = tempfile::tempdir().unwrap();
        let installed = [dir.path().join("vmlinuz-1")];
        fs::write(&installed[0], "text").unwrap();
        let message = build_default(None, &installed, dir.path()).unwrap_err().to_string();
        for part in ["has no apt-get", "give the .deb with --kernel", "vmlinuz-1: it is not an"] {
            assert!(message.contains(part), "no {part:?} in: {message}");
        }
        assert!(!message.contains("apt-get update"), "{message}");
    }
}
