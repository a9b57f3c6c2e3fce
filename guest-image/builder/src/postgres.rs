//! Lists the files of a PostgreSQL installation that a guest needs.
//!
//! Every file keeps its host path, since PostgreSQL finds its folders relative to its binary. They
//! are found the same way here, so `pg_config` is not needed and a moved installation works.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::{self, children, folder_of, is_executable, name_of};
use crate::install_hint::how_to_install;
use crate::key::Inputs;
use crate::link::{Place, Search};

const SERVER_PROGRAMS: [&str; 2] = ["postgres", "initdb"];
const CLIENT_PROGRAMS: [&str; 9] = [
    "psql",
    "pg_dump",
    "pg_dumpall",
    "pg_checksums",
    "pg_basebackup",
    "pg_verifybackup",
    "pg_waldump",
    "pg_ctl",
    "pgbench",
];
const SYSTEM_ZONES: &str = "/usr/share/zoneinfo";

/// The `files` of a [`RootSpec`](crate::RootSpec) for the installation whose programs are in `bindir`.
pub fn postgres_files(bindir: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let bindir = path::absolute(bindir)?;
    for name in SERVER_PROGRAMS {
        ensure!(
            is_executable(&bindir.join(name)),
            "there is no {name} in {}; {}, or set bindir to PostgreSQL's bin folder",
            bindir.display(),
            how_to_install(name),
        );
    }
    let server = host::real_path(&bindir.join("postgres"))?;
    let real_bindir = folder_of(&server);
    let share = locate(&server, "share", "postgres.bki")?;
    let modules = locate(&server, "lib", "plpgsql.so")?;

    let programs =
        SERVER_PROGRAMS.iter().chain(&CLIENT_PROGRAMS).map(|name| real_bindir.join(name));
    let mut paths: Vec<PathBuf> = programs.filter(|path| path.is_file()).collect();
    // A moved installation's search path still names the old place.
    let libpq = [&modules, folder_of(&modules)].map(|dir| dir.join("libpq.so.5"));
    let libpq = libpq.into_iter().find(|path| path.is_file());
    paths.extend(loadable_modules(&modules, libpq.as_deref())?);
    paths.extend(libpq);
    if !share.join("timezone").is_dir() {
        let own = folder_of(real_bindir).join("share/zoneinfo");
        paths.extend([own, SYSTEM_ZONES.into()].into_iter().find(|dir| dir.is_dir()));
    }
    let unused = ["man", "doc", "locale"];
    paths.extend(
        children(&share)?
            .into_iter()
            .filter(|path| path.exists() && !unused.contains(&name_of(path))),
    );

    let mut files: Vec<_> = paths.into_iter().map(|path| (path.clone(), path)).collect();
    if bindir != real_bindir {
        // Reached through a symlink. `build_root` keeps a file whose two paths are equal at its
        // real place and recreates the links, so the server still finds its folders.
        let programs = SERVER_PROGRAMS.iter().chain(&CLIENT_PROGRAMS).map(|name| bindir.join(name));
        files.extend(programs.filter(|path| path.is_file()).map(|path| (path.clone(), path)));
    }
    Ok(files)
}

/// Whether the installation is there, and has no loadable module of this name.
pub fn postgres_lacks_module(bindir: &Path, name: &str) -> bool {
    let server = host::real_path(&bindir.join("postgres"));
    let modules = server.and_then(|server| locate(&server, "lib", "plpgsql.so"));
    modules.is_ok_and(|modules| !modules.join(format!("{name}.so")).is_file())
}

/// The installation's folder that holds `landmark`.
fn locate(server: &Path, kind: &str, landmark: &str) -> Result<PathBuf> {
    let prefix = folder_of(folder_of(server));
    let usual = [
        prefix.join(kind),
        prefix.join(kind).join("postgresql"),
        // Debian: /usr/lib/postgresql/15/bin beside /usr/share/postgresql/15.
        prefix
            .ancestors()
            .nth(3)
            .unwrap_or(prefix)
            .join(kind)
            .join("postgresql")
            .join(name_of(prefix)),
    ];
    let holds_it = |dir: &PathBuf| dir.join(landmark).is_file();
    if let Some(dir) = usual.into_iter().find(holds_it) {
        return Ok(dir);
    }
    // Any other layout: some ending of a compiled-in path, below some folder above the server.
    let bytes = host::read(server)?;
    let strings = bytes.split(|&byte| byte == 0).filter_map(|string| str::from_utf8(string).ok());
    let compiled: Vec<&str> =
        strings.filter(|string| string.starts_with('/') && string.len() > 1).collect();
    let endings: Vec<&str> = compiled
        .iter()
        .flat_map(|path| path.match_indices('/').map(|(at, _)| &path[at + 1..]))
        .collect();
    let mut candidates =
        prefix.ancestors().flat_map(|above| endings.iter().map(move |ending| above.join(ending)));
    candidates.find(holds_it).with_context(|| {
        format!("found no {landmark} for {}; set bindir to a complete installation, as `make install` leaves it", server.display())
    })
}

fn loadable_modules(dir: &Path, libpq: Option<&Path>) -> Result<Vec<PathBuf>> {
    let inputs = &mut Inputs::default();
    let mut search = Search::new(PathBuf::new(), inputs);
    search.preferred.extend(libpq.map(|path| (name_of(path).to_owned(), path.to_owned())));
    let mut modules = Vec::new();
    for path in children(dir)? {
        let name = name_of(&path);
        // The folder may be a prefix's whole `lib`, where only libraries are named lib*.
        let is_library = name.starts_with("lib") && name != "libpqwalreceiver.so";
        if !name.ends_with(".so") || is_library || name.starts_with("llvmjit") || !path.is_file() {
            continue;
        }
        let place = Place { host: path.clone(), guest: path.clone() };
        if let Some(object) = search.object(&path)?
            && search.closure(&place, object, inputs)?.missing.is_empty()
        {
            modules.push(path);
        }
    }
    Ok(modules)
}
