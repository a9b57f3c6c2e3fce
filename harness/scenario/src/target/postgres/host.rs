//! The host's PostgreSQL: where it is, and whether it has what a scenario asks for.
//!
//! The server is not run, since validating a file must not execute what the file names.

use std::fs;
use std::path::{Path, PathBuf};

use crashfarm_config::settings::names_in;
use crashfarm_config::yaml::{Cursor, Error, Result};
use crashfarm_image::{find_program, how_to_install, is_executable, postgres_lacks_module};

/// Where distributions put one folder a major version, and how that folder's name starts.
const POSTGRES_HOMES: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

/// The folder of PostgreSQL's programs: the given one, or else the host's newest installation.
pub fn find_bindir(given: Option<&Path>) -> Result<PathBuf> {
    let bindir = given.map(Path::to_owned).or_else(newest_bindir).ok_or_else(|| {
        let install = how_to_install("postgres");
        Error::new(format_args!("PostgreSQL is missing; {install}, or give `bindir`"))
    })?;
    let shown = bindir.display();
    if let Some(program) = missing_program(&bindir) {
        return Err(Error::new(format_args!(
            "{shown} holds no `{program}` program; `bindir` is the bin folder of a PostgreSQL server"
        )));
    }
    if postgres_lacks_module(&bindir, "amcheck") {
        return Err(Error::new(format_args!(
            "the PostgreSQL in {shown} lacks the module amcheck, with which crash states are \
             checked; {}, or in a source tree run `make -C contrib/amcheck install`",
            how_to_install("amcheck")
        )));
    }
    Ok(bindir)
}

fn missing_program(bindir: &Path) -> Option<&'static str> {
    ["postgres", "initdb"].into_iter().find(|program| !is_executable(&bindir.join(program)))
}

fn newest_bindir() -> Option<PathBuf> {
    let versioned = POSTGRES_HOMES.into_iter().flat_map(|(home, prefix)| {
        names_in(Path::new(home)).into_iter().filter_map(move |name| {
            let major: u32 = name.strip_prefix(prefix)?.parse().ok()?;
            Some((major, Path::new(home).join(&name).join("bin")))
        })
    });
    let newest = versioned.filter(|(_, bindir)| missing_program(bindir).is_none()).max();
    newest.map(|(_, bindir)| bindir).or_else(|| {
        let postgres = find_program("postgres").ok()?.canonicalize().ok()?;
        Some(postgres.parent()?.to_owned()).filter(|bindir| missing_program(bindir).is_none())
    })
}

/// Catches a misspelt setting. A name is refused only when it occurs nowhere in the server's
/// binary, so a valid one always passes, in every version and in patched builds.
pub fn check_settings<'a>(
    names: impl Iterator<Item = &'a String>,
    bindir: &Path,
    at: &Cursor,
) -> Result<()> {
    // A name with a dot belongs to an extension, which the server does not know either.
    let mut names = names.filter(|name| !name.contains('.')).peekable();
    if names.peek().is_none() {
        return Ok(());
    }
    let mut binary = fs::read(bindir.join("postgres")).unwrap_or_default();
    binary.make_ascii_lowercase();
    // The linker lets a string share the tail of a longer one, so only the end is matched.
    let holds = |name: &str| {
        let name = name.to_ascii_lowercase();
        binary.split(|byte| *byte == 0).any(|text| text.ends_with(name.as_bytes()))
    };
    let is_wrapper = !holds("full_page_writes");
    match names.find(|name| !is_wrapper && !holds(name)) {
        Some(name) => Err((at.at(name).key().error("this PostgreSQL has no such setting"))
            .suggest(name, &documented_names(bindir))),
        None => Ok(()),
    }
}

/// The settings in the installation's sample configuration, if that can be found.
fn documented_names(bindir: &Path) -> Vec<String> {
    let home = bindir.parent().unwrap_or(bindir);
    let debian = Path::new("/usr/share/postgresql").join(home.file_name().unwrap_or_default());
    let sample = [home.join("share"), home.join("share/postgresql"), debian]
        .iter()
        .find_map(|share| fs::read_to_string(share.join("postgresql.conf.sample")).ok());
    let name = |line: &str| {
        let (name, _) = line.trim_start_matches('#').split_once(" = ")?;
        (!name.contains(char::is_whitespace)).then(|| name.to_owned())
    };
    sample.unwrap_or_default().lines().filter_map(name).collect()
}
