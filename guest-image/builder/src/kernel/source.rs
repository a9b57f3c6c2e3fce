//! Locates a kernel file and its modules: in a package from apt, in a .deb, or on the host.
//!
//! Packages are only ever unpacked into the scratch folder; nothing is installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::bzimage;
use crate::host::{self, children, find_program, folder_of, name_of, run};
use crate::key::Inputs;

/// Debian's and Ubuntu's packages that depend on the current kernel for virtual machines.
const META_PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
const MODULE_FOLDERS: [&str; 2] = ["lib/modules", "usr/lib/modules"];

pub struct Source {
    pub release: String,
    pub image: PathBuf,
    pub modules: PathBuf,
    pub config: Option<PathBuf>,
}

/// The kernel in a vmlinuz or a .deb.
pub fn chosen(file: &Path, scratch: &Path, inputs: &mut Inputs) -> Result<Source> {
    inputs.watch(file);
    if !host::head(file)?.starts_with(b"!<arch>\n") {
        return beside(&host::real_path(file)?, inputs);
    }
    let root = scratch.join("root");
    extract(file, &root)?;
    let image = image_in(&root)?;
    // Ubuntu ships the modules in a package of their own.
    let prefix = format!("linux-modules-{}_", bzimage::release(&host::read(&image)?)?);
    for sibling in children(folder_of(file)).unwrap_or_default() {
        if name_of(&sibling).starts_with(&prefix) && name_of(&sibling).ends_with(".deb") {
            inputs.watch(&sibling);
            extract(&sibling, &root)?;
        }
    }
    beside(&image, inputs)
}

/// The distribution's current kernel for virtual machines.
pub fn download(scratch: &Path) -> Result<Source> {
    let apt_get = find_program("apt-get")?;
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
    let root = scratch.join("root");
    for package in children(scratch)? {
        extract(&package, &root)?;
    }
    beside(&image_in(&root)?, &mut Inputs::default())
}

/// The kernels in `/boot`, newest first.
pub fn installed() -> Vec<PathBuf> {
    let mut files = children(Path::new("/boot")).unwrap_or_default();
    files.retain(|file| name_of(file).starts_with("vmlinuz-"));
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

fn extract(package: &Path, root: &Path) -> Result<()> {
    run(Command::new(find_program("dpkg-deb")?).arg("-x").arg(package).arg(root)).map(drop)
}

fn image_in(root: &Path) -> Result<PathBuf> {
    let releases =
        MODULE_FOLDERS.iter().flat_map(|dir| children(&root.join(dir)).unwrap_or_default());
    let folders = [root.join("boot")].into_iter().chain(releases);
    folders
        .flat_map(|dir| children(&dir).unwrap_or_default())
        .find(|file| name_of(file).starts_with("vmlinuz") && file.is_file())
        .context("the package holds no vmlinuz; give the linux-image package that has a release in its name")
}

/// Finds the modules and the configuration that belong to a kernel file.
fn beside(image: &Path, inputs: &mut Inputs) -> Result<Source> {
    let release = bzimage::release(&host::read(image)?)?;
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
             /lib/modules/{release}, or put the linux-modules package beside the .deb"
        )
    })?;
    let configs = [dir.join(format!("config-{release}")), modules.join("config")];
    let config = configs.into_iter().find(|path| {
        inputs.watch(path);
        path.is_file()
    });
    Ok(Source { release, image: image.to_owned(), modules, config })
}
