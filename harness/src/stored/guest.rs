//! The kernel and the root of a finding. They are large and seldom change, so the cache keeps
//! both directions: what they compress to, and what a finding's parts unpack to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crashfarm_image::{Cache, Kernel, Key, RootImage};

use super::manifest::GuestParts;
use super::part::Part;
use super::source::FindingSource;

const INDEX: &str = "parts.json";
const ROOT: &str = "root.ext4";
const ROOT_LAYERS_MAX: usize = 8;

type PartsByName = BTreeMap<String, Part>;

/// Compresses the kernel and the root, and puts their parts in `shared`.
pub fn pack(
    cache: &Cache,
    kernel: &Kernel,
    root: &[RootImage],
    shared: &Path,
) -> Result<GuestParts> {
    let kernel_files = fs::read_dir(&kernel.dir)?.map(|entry| Ok(entry?.path()));
    let kernel_files = kernel_files.collect::<io::Result<Vec<_>>>()?;
    let kernel = pack_files(cache, kernel.digest(), &kernel_files, shared)?;
    let mut layers = Vec::new();
    for RootImage { path, digest } in root {
        layers.extend(pack_files(cache, digest, std::slice::from_ref(path), shared)?.into_values());
    }
    Ok(GuestParts { kernel, root: layers })
}

/// Compresses files, or finds them in the cache by `digest`, a hash of their content.
fn pack_files(
    cache: &Cache,
    digest: &str,
    paths: &[PathBuf],
    shared: &Path,
) -> Result<PartsByName> {
    let dir = cache.entry("packed", &Key::new().with(digest), |dir| {
        let mut files = PartsByName::new();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let part = Part::put(dir, |out| io::copy(&mut File::open(path)?, out).map(drop))
                .with_context(|| format!("compressing {}", path.display()))?;
            // Results will hold links to this very file, and an edit there would spoil the cache.
            let stored = dir.join(part.file_name());
            let mut permissions = fs::metadata(&stored)?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(stored, permissions)?;
            files.insert(name, part);
        }
        Ok(fs::write(dir.join(INDEX), serde_json::to_vec(&files)?)?)
    })?;
    let files: PartsByName = serde_json::from_slice(&fs::read(dir.join(INDEX))?)?;
    files.values().try_for_each(|part| part.share(&dir, shared))?;
    Ok(files)
}

pub fn unpack(
    cache: &Cache,
    parts: &GuestParts,
    source: &FindingSource,
) -> Result<(Kernel, Vec<RootImage>)> {
    ensure!(
        (1..=ROOT_LAYERS_MAX).contains(&parts.root.len()),
        "its root has {} layers",
        parts.root.len()
    );
    let kernel = Kernel::open(&unpack_files(cache, &parts.kernel, source)?)?;
    let layer = |part: &Part| {
        let dir =
            unpack_files(cache, &PartsByName::from([(ROOT.to_owned(), part.clone())]), source)?;
        let path = dir.join(ROOT);
        Ok(RootImage { digest: Key::new().with_file(&path)?.hex(), path })
    };
    Ok((kernel, parts.root.iter().map(layer).collect::<Result<_>>()?))
}

/// Unpacks files into the cache. The key is made of the hashes that unpacking checks, so one
/// finding cannot replace the files of another.
fn unpack_files(cache: &Cache, files: &PartsByName, source: &FindingSource) -> Result<PathBuf> {
    let mut was_cached = true;
    let dir = cache.entry("unpacked", &Key::new().with(serde_json::to_vec(files)?), |dir| {
        was_cached = false;
        files.iter().try_for_each(|(name, part)| {
            ensure!(
                Path::new(name).file_name() == Some(name.as_ref()),
                "{name:?} is not a name for a file of its kernel"
            );
            part.get_into(source, &File::create_new(dir.join(name))?)
        })
    })?;
    // Whether a finding is valid must not depend on what this host has cached.
    if was_cached {
        files.values().try_for_each(|part| part.verify(source))?;
    }
    Ok(dir)
}
