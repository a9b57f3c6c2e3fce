//! Checks that the host has the programs and files that a scenario names.
//!
//! This is the only part of validation that looks at the host. It reads, and runs nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crashfarm_image::{find_program, how_to_install};

use super::error::{Error, Result, Source};
use super::tree::Cursor;
use super::{Filesystem, Postgres, Scenario, Target, Workload};

/// Where distributions put one folder a major version, and how that folder's name starts.
const POSTGRES_HOMES: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

/// Checks every host thing that a file or a `--set` names, and fills in PostgreSQL's `bindir`.
/// What only a stored scenario names is never touched.
pub fn check(scenario: &mut Scenario, root: &Cursor) -> Result<()> {
    let guest = root.at("guest");
    for (index, program) in scenario.guest.programs.iter().enumerate() {
        look_up(&guest.at("programs").at(index), || check_program(program))?;
    }
    for (inside, host) in &scenario.guest.files {
        look_up(&guest.at("files").at(inside.display()), || check_path(host))?;
    }
    if let Some(rootfs) = &scenario.guest.rootfs {
        look_up(&guest.at("rootfs"), || check_path(rootfs))?;
    }
    for (name, volume) in &scenario.volumes {
        if volume.fs != Filesystem::Ext4 {
            let mkfs = format!("mkfs.{}", volume.fs);
            look_up(&root.at("volumes").at(name).at("fs"), || check_program(&mkfs))?;
        }
    }
    if let Workload::Sql(sql) = &scenario.workload {
        let files = root.at("workload").at("sql").at("files");
        for (index, file) in sql.files.iter().enumerate() {
            look_up(&files.at(index), || check_path(file))?;
        }
        look_up(&files, || sql.list().map_err(|error| Error::new(format_args!("{error:#}"))))?;
    }
    if let Target::Postgres(postgres) = &mut scenario.target {
        let at = root.at("target").at("postgres");
        if let Some(bindir) = look_up(&at.at("bindir"), || postgres_bindir(postgres))? {
            look_up(&at.at("bindir"), || check_amcheck(&bindir))?;
            super::postgres_settings::check(postgres, &bindir, &at.at("settings"))?;
            postgres.bindir = Some(bindir);
        }
    }
    Ok(())
}

/// Every crash state is checked with amcheck, which some installations leave out.
fn check_amcheck(bindir: &Path) -> Result<()> {
    if crashfarm_image::postgres_lacks_module(bindir, "amcheck") {
        return Err(Error::new(format_args!(
            "the PostgreSQL in {} lacks the module amcheck, with which crash states are checked; \
             {}, or in a source tree run `make -C contrib/amcheck install`",
            bindir.display(),
            how_to_install("amcheck")
        )));
    }
    Ok(())
}

fn look_up<T>(at: &Cursor, look: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    match *at.place().source {
        Source::Stored => Ok(None),
        _ => look().map(Some).map_err(|error| error.or_at(at.place())),
    }
}

fn check_program(program: &str) -> Result<()> {
    if !program.contains('/') {
        let found = find_program(program);
        return found.map(drop).map_err(|error| Error::new(format_args!("{error:#}")));
    }
    check_path(Path::new(program))?;
    if !is_executable(Path::new(program)) {
        return Err(Error::new(format_args!("{program} is not an executable file")));
    }
    Ok(())
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// The path must be a file or a folder that can be read.
fn check_path(path: &Path) -> Result<()> {
    let shown = path.display();
    let unreadable = |error| Error::new(format_args!("cannot read {shown}: {error}"));
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => {
            fs::File::open(path).map(drop).map_err(unreadable)
        }
        Ok(_) => Err(Error::new(format_args!("{shown} is neither a file nor a folder"))),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut neighbours = names_in(path.parent().unwrap_or(path));
            neighbours.retain(|neighbour| *neighbour != name);
            Err(Error::new(format_args!("{shown} does not exist")).suggest(&name, &neighbours))
        }
        Err(error) => Err(unreadable(error)),
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The folder of PostgreSQL's programs: the given one, or else the host's newest installation.
pub fn postgres_bindir(config: &Postgres) -> Result<PathBuf> {
    let missing = |bindir: &Path| {
        ["postgres", "initdb"].into_iter().find(|program| !is_executable(&bindir.join(program)))
    };
    if let Some(bindir) = &config.bindir {
        return match missing(bindir) {
            None => Ok(bindir.clone()),
            Some(program) => Err(Error::new(format_args!(
                "{} holds no `{program}` program; `bindir` is the bin folder of a PostgreSQL \
                 server",
                bindir.display()
            ))),
        };
    }
    let versioned = POSTGRES_HOMES.into_iter().flat_map(|(home, prefix)| {
        names_in(Path::new(home)).into_iter().filter_map(move |name| {
            let major: u32 = name.strip_prefix(prefix)?.parse().ok()?;
            Some((major, Path::new(home).join(&name).join("bin")))
        })
    });
    let newest = versioned.filter(|(_, bindir)| missing(bindir).is_none()).max();
    let on_path = || {
        let postgres = find_program("postgres").ok()?.canonicalize().ok()?;
        Some(postgres.parent()?.to_owned()).filter(|bindir| missing(bindir).is_none())
    };
    newest.map(|(_, bindir)| bindir).or_else(on_path).ok_or_else(|| {
        let install = how_to_install("postgres");
        Error::new(format_args!("PostgreSQL is missing; {install}, or give `bindir`"))
    })
}
