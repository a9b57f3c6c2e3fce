//! Gathers the .deb files that make up one kernel, and unpacks them. Nothing is installed.
//!
//! Debian 12 ships a kernel as `linux-image-RELEASE` alone. Ubuntu moves the modules to
//! `linux-modules-RELEASE`. Later Debian leaves `linux-image-RELEASE` empty, and has the vmlinuz in
//! `linux-binary-RELEASE` and the list of built-in modules in `linux-base-RELEASE`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::host::{children, find_program, folder_of, name_of, run};
use crate::key::Inputs;

/// The parts of a kernel, as spelt in `linux-PART-RELEASE`.
const PARTS: [&str; 5] = ["image", "binary", "base", "modules", "modules-extra"];

struct Package {
    file: PathBuf,
    name: String,
    version: String,
    depends: Vec<String>,
}

/// Unpacks `file` into `root`, with the packages of the same kernel that lie beside it.
pub fn unpack_with_siblings(file: &Path, root: &Path, inputs: &mut Inputs) -> Result<()> {
    let given = Package::read(file)?;
    let Some((_, release)) = part_and_release(&given.name) else {
        if let Some(kernel) = given.depends.iter().find(|name| part_and_release(name).is_some()) {
            bail!("{} holds no kernel; give {kernel}, which it depends on", given.name);
        }
        return extract(file, root);
    };
    let mut files = debs_in(folder_of(file)).unwrap_or_default();
    // The folder may hold thousands of other packages, and reading one takes a process.
    files.retain(|file| name_of(file).starts_with("linux-"));
    let (siblings, unread) = read_all(&files);
    let mut parts = BTreeMap::new();
    for package in [&given].into_iter().chain(&siblings) {
        if let Some((part, _)) = part_and_release(&package.name)
            && package.is_same_kernel(&given)
        {
            parts.entry(part).or_insert(package);
        }
    }
    unpack_parts(&parts, release, &unread, root, inputs)
}

/// Unpacks the one kernel whose packages are in `folder` into `root`.
pub fn unpack_folder(folder: &Path, root: &Path, inputs: &mut Inputs) -> Result<()> {
    // Without it, every package would look damaged.
    find_program("dpkg-deb")?;
    let (packages, unread) = read_all(&debs_in(folder)?);
    let mut parts = BTreeMap::new();
    let mut kernel = None;
    for package in &packages {
        let Some((part, release)) = part_and_release(&package.name) else { continue };
        let (first, _) = *kernel.get_or_insert((package, release));
        ensure!(
            package.is_same_kernel(first),
            "it holds more than one kernel, as {} and {} show; give a .deb of the one that you want",
            name_of(&first.file),
            name_of(&package.file)
        );
        parts.entry(part).or_insert(package);
    }
    let Some((_, release)) = kernel else {
        bail!(
            "it holds no kernel package; give a vmlinuz, a kernel .deb, or a folder of one \
             kernel's .deb files{unread}"
        );
    };
    unpack_parts(&parts, release, &unread, root, inputs)
}

fn unpack_parts(
    parts: &BTreeMap<&str, &Package>,
    release: &str,
    unread: &str,
    root: &Path,
    inputs: &mut Inputs,
) -> Result<()> {
    let missing: Vec<_> =
        missing_parts(parts).iter().map(|part| format!("linux-{part}-{release}")).collect();
    if let Some(any) = parts.values().next()
        && !missing.is_empty()
    {
        bail!(
            "it lacks {}; download version {} of each into {}{unread}",
            missing.join(", "),
            any.version,
            folder_of(&any.file).display()
        );
    }
    parts.values().try_for_each(|package| {
        inputs.watch(&package.file);
        extract(&package.file, root)
    })
}

/// A `linux-image` package says what else it needs. Without one, `linux-base` marks the layout.
fn missing_parts<'a>(parts: &BTreeMap<&'a str, &'a Package>) -> BTreeSet<&'a str> {
    let depends = parts.values().flat_map(|package| &package.depends);
    let mut needed: BTreeSet<_> =
        depends.filter_map(|name| Some(part_and_release(name)?.0)).collect();
    if !parts.contains_key("image") {
        let has = |part| parts.contains_key(part) || needed.contains(part);
        let layout: &[&str] = if has("base") || has("binary") {
            &["base", "binary", "modules"]
        } else {
            &["image", "modules"]
        };
        needed.extend(layout);
    }
    needed.retain(|part| !parts.contains_key(part));
    needed
}

/// Splits the name of a kernel's package. Signed and unsigned packages are the same part.
fn part_and_release(name: &str) -> Option<(&'static str, &str)> {
    if name.ends_with("-dbg") || name.ends_with("-dbgsym") {
        return None;
    }
    PARTS.into_iter().find_map(|part| {
        let rest = name.strip_prefix("linux-")?.strip_prefix(part)?.strip_prefix('-')?;
        let release = rest.trim_start_matches("unsigned-").trim_end_matches("-unsigned");
        release.starts_with(|first: char| first.is_ascii_digit()).then_some((part, release))
    })
}

fn debs_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = children(folder)?;
    files.retain(|file| name_of(file).ends_with(".deb"));
    Ok(files)
}

/// The packages that can be read, and a line about each of the others. Those are reported only
/// when something is missing, since they may belong to another kernel.
fn read_all(files: &[PathBuf]) -> (Vec<Package>, String) {
    let (mut packages, mut unread) = (Vec::new(), String::new());
    for file in files {
        match Package::read(file) {
            Ok(package) => packages.push(package),
            Err(error) => unread += &format!("\n  cannot read {}: {error:#}", name_of(file)),
        }
    }
    (packages, unread)
}

fn extract(package: &Path, root: &Path) -> Result<()> {
    run(Command::new(find_program("dpkg-deb")?).arg("-x").arg(package).arg(root)).map(drop)
}

impl Package {
    fn read(file: &Path) -> Result<Package> {
        let format = "--showformat=${Package}\n${Version}\n${Depends}";
        let output = run(Command::new(find_program("dpkg-deb")?).args([format, "-W"]).arg(file))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut fields = text.lines();
        let mut field = || fields.next().unwrap_or_default();
        Ok(Package {
            file: file.to_owned(),
            name: field().to_owned(),
            version: field().to_owned(),
            depends: (field().split([',', '|']))
                .filter_map(|item| Some(item.split_whitespace().next()?.to_owned()))
                .collect(),
        })
    }

    /// Whether both come from one build. Signing a kernel again adds `+N` to that package's version.
    fn is_same_kernel(&self, other: &Package) -> bool {
        let release = |name| part_and_release(name).map(|(_, release)| release);
        let extends = |long: &str, short: &str| {
            long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('+'))
        };
        release(&self.name) == release(&other.name)
            && (extends(&self.version, &other.version) || extends(&other.version, &self.version))
    }
}
