//! Locates a kernel file and its modules: in a package from apt, in .deb files, or on the host.
//!
//! Packages are only ever unpacked into the scratch folder; nothing is installed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::packages;
use crate::arch::META_PACKAGES;
use crate::host::{self, children, find_program, folder_of, name_of, run};
use crate::key::Inputs;

const MODULE_FOLDERS: [&str; 2] = ["lib/modules", "usr/lib/modules"];

pub struct Source {
    pub release: String,
    pub image: PathBuf,
    pub modules: PathBuf,
    pub config: Option<PathBuf>,
}

/// The kernel in a vmlinuz, a .deb, or a folder of .deb files.
pub fn chosen(path: &Path, scratch: &Path, inputs: &mut Inputs) -> Result<Source> {
    inputs.watch(path);
    let root = scratch.join("root");
    if path.is_dir() {
        packages::unpack_folder(path, &root, inputs)?;
    } else if host::head(path)?.starts_with(b"!<arch>\n") {
        packages::unpack_with_siblings(path, &root, inputs)?;
    } else {
        return beside(&host::real_path(path)?, inputs);
    }
    beside(&image_in(&root)?, inputs)
}

/// The distribution's current kernel for virtual machines.
pub fn download(apt_get: &Path, scratch: &Path) -> Result<Source> {
    let mut packages = Vec::new();
    for meta in META_PACKAGES {
        if let Some(image) =
            dependencies(meta).into_iter().find(|name| name.starts_with("linux-image-"))
        {
            let release = &image["linux-image-".len()..];
            packages
                .extend(dependencies(&image).into_iter().filter(|name| name.ends_with(release)));
            packages.push(image);
            break;
        }
    }
    if packages.is_empty() {
        bail!("apt knows neither {}", META_PACKAGES.join(" nor "));
    }
    run(Command::new(apt_get)
        .args(["-q", "-o", "Acquire::Retries=2", "-o", "Acquire::http::Timeout=30", "download"])
        .args(&packages)
        .current_dir(scratch))?;
    chosen(scratch, scratch, &mut Inputs::default())
}

/// The host's own kernels, newest first.
pub fn installed() -> Vec<PathBuf> {
    let mut files = images_in(Path::new("/"));
    files.sort_by_cached_key(|file| fs::metadata(file).and_then(|meta| meta.modified()).ok());
    files.reverse();
    files
}

/// What a package depends on; nothing if apt does not know it.
fn dependencies(package: &str) -> Vec<String> {
    let output =
        find_program("apt-cache").and_then(|apt| run(Command::new(apt).args(["depends", package])));
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&stdout);
    text.lines().filter_map(|line| Some(line.split_once("Depends: ")?.1.to_owned())).collect()
}

fn image_in(root: &Path) -> Result<PathBuf> {
    images_in(root).into_iter().next().context(
        "the package holds no vmlinuz; give the linux-image package that has a release in its name",
    )
}

/// The kernels in `boot`, and those beside their modules, where Fedora and Arch keep them.
fn images_in(root: &Path) -> Vec<PathBuf> {
    let releases =
        MODULE_FOLDERS.iter().flat_map(|dir| children(&root.join(dir)).unwrap_or_default());
    let folders = [root.join("boot")].into_iter().chain(releases);
    let files = folders.flat_map(|dir| children(&dir).unwrap_or_default());
    let mut seen = BTreeSet::new();
    files
        .filter(|file| name_of(file).starts_with("vmlinuz") && file.is_file())
        // One file may have several names, as /lib is often a link to /usr/lib.
        .filter(|file| seen.insert(file.canonicalize().ok()))
        .collect()
}

/// Finds the modules and the configuration that belong to a kernel file.
fn beside(image: &Path, inputs: &mut Inputs) -> Result<Source> {
    let release = super::image::release(&host::read(image)?)?;
    let dir = folder_of(image);
    let roots = [folder_of(dir), dir, Path::new("/")];
    let mut places: Vec<_> = roots
        .iter()
        .flat_map(|root| MODULE_FOLDERS.map(|sub| root.join(sub).join(&release)))
        .collect();
    if name_of(dir) == release {
        places.insert(0, dir.to_owned());
    }
    let found = places.iter().find(|place| {
        inputs.watch(place);
        place.join("kernel").is_dir() || place.join("modules.builtin").is_file()
    });
    let modules = found.cloned().with_context(|| {
        format!(
            "found no modules for {release}; put them in ../lib/modules/{release} from the vmlinuz or in \
             /lib/modules/{release}"
        )
    })?;
    let configs = [dir.join(format!("config-{release}")), modules.join("config")];
    let config = configs.into_iter().find(|path| {
        inputs.watch(path);
        path.is_file()
    });
    Ok(Source { release, image: image.to_owned(), modules, config })
}
