//! The kernel and the root of a finding. They are large and seldom change, so the cache keeps
//! both directions: what they compress to, and what a finding's parts unpack to.
//!
//! A root that was a folder is stored as a tar, and so are the served files that were used.
//! A replay makes a layer of each tar, and so needs nothing of the host that it came from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crashfarm_image::{Cache, Kernel, Key, RootForm, RootImage, root_of_tar};

use super::manifest::GuestParts;
use super::part::Part;
use super::private;
use super::private::NamedFile;
use super::source::FindingSource;

const INDEX: &str = "parts.json";
const ROOT: &str = "root.ext4";
const ROOT_TAR: &str = "root.tar";
const ROOT_LAYERS_MAX: usize = 8;

type PartsByName = BTreeMap<String, Part>;

/// Compresses the kernel and the root, and puts their parts in `shared`.
pub fn pack(
    cache: &Cache,
    kernel: Option<&Kernel>,
    root: &[RootImage],
    shared: &Path,
) -> Result<GuestParts> {
    let mut parts = GuestParts {
        kernel: PartsByName::new(),
        root_tars: Vec::new(),
        root: Vec::new(),
        private: Vec::new(),
    };
    if let Some(kernel) = kernel {
        parts.kernel = pack_once(cache, kernel.digest(), shared, |dir| {
            fs::read_dir(&kernel.dir)?.map(|entry| put_file(dir, &entry?.path())).collect()
        })?;
    }
    for layer in root {
        if let Some(served) = &layer.served {
            let mut private = Vec::new();
            parts
                .root_tars
                .push(put_tar(cache, shared, |out| served.write_tar(out).map(|it| private = it))?);
            // One that has gone meanwhile is missing from a replay, like any other.
            parts.private.extend(private.into_iter().flat_map(NamedFile::new));
        }
        let packed = pack_once(cache, &layer.digest, shared, |dir| {
            let named = match layer.is_folder() {
                true => (ROOT_TAR.to_owned(), put_tar(cache, dir, |out| layer.write_tar(out))?),
                false => put_file(dir, &layer.path)?,
            };
            Ok([named].into())
        })?;
        let layers = if layer.is_folder() { &mut parts.root_tars } else { &mut parts.root };
        layers.extend(packed.into_values());
    }
    Ok(parts)
}

/// Has `put` make parts in a folder, or finds them in the cache by `digest`, a hash of their content.
fn pack_once(
    cache: &Cache,
    digest: &str,
    shared: &Path,
    put: impl FnOnce(&Path) -> Result<PartsByName>,
) -> Result<PartsByName> {
    let dir = cache.entry("packed", &Key::new().with(digest), |dir| {
        let files = put(dir)?;
        // Results will hold links to these very files, and an edit there would spoil the cache.
        for stored in files.values().map(|part| dir.join(part.file_name())) {
            let mut permissions = fs::metadata(&stored)?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(stored, permissions)?;
        }
        Ok(fs::write(dir.join(INDEX), serde_json::to_vec(&files)?)?)
    })?;
    let files: PartsByName = serde_json::from_slice(&fs::read(dir.join(INDEX))?)?;
    files.values().try_for_each(|part| part.share(&dir, shared))?;
    Ok(files)
}

/// Makes a part of a file, and returns it with the file's name.
fn put_file(dir: &Path, path: &Path) -> Result<(String, Part)> {
    let part = Part::put(dir, |out| io::copy(&mut File::open(path)?, out).map(drop))
        .with_context(|| format!("compressing {}", path.display()))?;
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), part))
}

/// Makes a part of a tar. That goes to a file first, since a part is read twice, and the host's
/// files may change in between.
fn put_tar(
    cache: &Cache,
    dir: &Path,
    write: impl FnOnce(BufWriter<&File>) -> Result<()>,
) -> Result<Part> {
    let tar = tempfile::tempfile_in(cache.dir())?;
    write(BufWriter::with_capacity(1 << 18, &tar))?;
    Part::put_file(dir, &tar)
}

/// What a finding's guest starts from.
pub struct Unpacked {
    pub kernel: Option<Kernel>,
    /// The lowest layer first.
    pub root: Vec<RootImage>,
    /// The host's paths of the private files that neither the finding nor this host has.
    pub missing: Vec<String>,
}

/// `form` is that of the layers which are stored as tars.
pub fn unpack(
    cache: &Cache,
    parts: &GuestParts,
    source: &FindingSource,
    form: RootForm,
) -> Result<Unpacked> {
    let layers = parts.root_tars.len() + parts.root.len();
    ensure!((1..=ROOT_LAYERS_MAX).contains(&layers), "its root has {layers} layers");
    let open_kernel = || Kernel::open(&unpack_files(cache, &parts.kernel, source)?);
    let kernel = (!parts.kernel.is_empty()).then(open_kernel).transpose()?;
    let unpack_as = |name: &str, part: &Part| {
        let files = PartsByName::from([(name.to_owned(), part.clone())]);
        unpack_files(cache, &files, source).map(|dir| dir.join(name))
    };
    let tars =
        (parts.root_tars.iter()).map(|part| root_of_tar(cache, &unpack_as(ROOT_TAR, part)?, form));
    let images = parts.root.iter().map(|part| {
        let path = unpack_as(ROOT, part)?;
        Ok(RootImage { digest: Key::new().with_file(&path)?.hex(), path, served: None })
    });
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for file in &parts.private {
        match file.fetch(source, cache.dir())? {
            Some(bytes) => found.push((file, bytes)),
            None => missing.push(file.host_path.clone()),
        }
    }
    // It lies lowest, since it does not know the modes of its folders.
    let private = (!found.is_empty()).then(|| {
        let key =
            Key::new().with(serde_json::to_vec(&Vec::from_iter(found.iter().map(|it| it.0)))?);
        let write =
            |dir: &Path| Ok(private::write_tar(found, File::create_new(dir.join(ROOT_TAR))?)?);
        root_of_tar(cache, &cache.entry("unpacked", &key, write)?.join(ROOT_TAR), form)
    });
    let root = private.into_iter().chain(tars).chain(images).collect::<Result<_>>()?;
    Ok(Unpacked { kernel, root, missing })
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
