//! Finds scenario files, built-in ones included, and follows their `extends`.
//!
//! A name means a file where there is one, and else a built-in. A built-in extends only other
//! built-ins, so it is the same in every folder.

use std::fs;
use std::path::{Path, PathBuf};

use crashfarm_config::yaml::{Error, Node, Place, Result, Source, Value, merge, parse, text};

use super::resolve;

const MAX_EXTENDS: usize = 16;

/// This table holds the name and the text of every `scenarios/*.yaml`, sorted by name.
const BUILTINS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/builtins.rs"));

/// A built-in is a scenario that comes with crashfarm.
#[derive(Clone, Debug, PartialEq)]
pub struct Builtin {
    pub name: String,
    pub description: String,
}

/// Lists the built-in scenarios, sorted by name, whether or not their programs are installed.
pub fn builtins() -> Vec<Builtin> {
    let describe = |&(name, text): &(&'static str, &'static str)| {
        let tree = Document::Builtin { name, text }.read().ok();
        let description = tree.and_then(|mut tree| tree.remove("description"));
        Builtin {
            name: name.into(),
            description: description.map(|node| node.to_string()).unwrap_or_default(),
        }
    };
    BUILTINS.iter().map(describe).collect()
}

/// A document is one scenario file, on disk or built in.
#[derive(Clone, PartialEq)]
pub enum Document {
    File(PathBuf),
    Builtin { name: &'static str, text: &'static str },
}

impl Document {
    /// Finds the documents that a command-line argument stands for.
    pub fn find(argument: &str) -> Result<Vec<Self>> {
        let path = Path::new(argument);
        if path.is_dir() {
            let files = files_in(path)
                .map_err(|error| Error::new(format_args!("cannot read {argument}: {error}")))?;
            if files.is_empty() {
                return Err(Error::new(format_args!("{argument} holds no .yaml or .yml file")));
            }
            return Ok(files.into_iter().map(Self::File).collect());
        }
        // Where it cannot be told whether the file exists, reading it gives the better error.
        match Self::builtin(argument) {
            Some(builtin) if !path.exists() => Ok(vec![builtin]),
            _ if path.try_exists().unwrap_or(true) => Ok(vec![Self::File(path.into())]),
            _ => {
                Err(not_found(argument, path).note("`crashfarm list` shows the built-in scenarios"))
            }
        }
    }

    fn builtin(wanted: &str) -> Option<Self> {
        let &(name, text) = BUILTINS.iter().find(|(name, _)| *name == wanted)?;
        Some(Self::Builtin { name, text })
    }

    pub fn default_name(&self) -> String {
        match self {
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
            Self::Builtin { name, .. } => (*name).into(),
        }
    }

    /// Reads the document, and merges it into everything that it extends. The result is a map.
    pub fn read(&self) -> Result<Node> {
        let mut chain = vec![self.clone()];
        let mut layers = vec![self.parse()?];
        while let Some(extends) = layers.last_mut().and_then(|layer| layer.remove("extends")) {
            let base = chain[chain.len() - 1].find_base(&extends)?;
            let repeats = chain.iter().any(|link| link.identity() == base.identity());
            chain.push(base.clone());
            if repeats {
                let labels: Vec<_> = chain.iter().map(Self::label).collect();
                let cycle = labels.join(" -> ");
                return Err((extends.place).error(format_args!("`extends` forms a cycle: {cycle}")));
            }
            if layers.len() > MAX_EXTENDS {
                return Err((extends.place)
                    .error(format_args!("`extends` goes at most {MAX_EXTENDS} files deep")));
            }
            let mut layer = base.parse().map_err(|error| error.or_at(&extends.place))?;
            layer.remove("name");
            layers.push(layer);
        }
        let mut tree = Node::new(&layers[0].place, Value::EMPTY_MAP);
        for layer in layers.into_iter().rev() {
            merge::merge(&mut tree, layer);
        }
        Ok(tree)
    }

    fn parse(&self) -> Result<Node> {
        let start = match self {
            Self::File(path) => text::read(path)?,
            Self::Builtin { text, .. } => Place::start_of(Source::File {
                label: self.label(),
                text: (*text).into(),
                folder: None,
            }),
        };
        let Source::File { text, .. } = &*start.source else {
            unreachable!("a document is a file");
        };
        let mut tree = parse::parse(text, &start)?;
        // Only editors read this key.
        tree.remove("$schema");
        match tree.value {
            Value::Map(_) => Ok(tree),
            _ => Err((tree.mismatch("a map with `target` and `workload`"))
                .note("`crashfarm init` writes a scenario to start from")),
        }
    }

    fn find_base(&self, extends: &Node) -> Result<Self> {
        let name = extends.text("one file or built-in name")?;
        let (path, builtin) = match self {
            Self::File(path) => {
                let folder = path.parent().unwrap_or(path);
                (folder.join(resolve::expand_home(name)), name)
            }
            Self::Builtin { .. } => (PathBuf::new(), name.strip_suffix(".yaml").unwrap_or(name)),
        };
        if path.is_file() {
            return Ok(Self::File(path));
        }
        Self::builtin(builtin).ok_or_else(|| not_found(name, &path).or_at(&extends.place))
    }

    /// Returns a value that is equal for the same file under any path.
    fn identity(&self) -> Self {
        match self {
            Self::File(path) => Self::File(path.canonicalize().unwrap_or_else(|_| path.clone())),
            builtin => builtin.clone(),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Builtin { name, .. } => format!("built-in {name}.yaml"),
        }
    }
}

/// Lists the scenario files of a folder, sorted. Hidden files, which editors leave, are skipped.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
        if is_yaml && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn not_found(typed: &str, path: &Path) -> Error {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let neighbours = files_in(&folder).unwrap_or_default();
    let neighbours = neighbours.iter().filter_map(|file| file.file_name()?.to_str());
    let names: Vec<_> = neighbours.chain(BUILTINS.iter().map(|(name, _)| *name)).collect();
    let error =
        Error::new(format_args!("no scenario file or built-in scenario is named `{typed}`"));
    let word =
        |part: Option<&'_ std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    match word(path.file_stem()) {
        stem if Document::builtin(&stem).is_some() => error.suggest(&stem, &[&stem]),
        _ => error.suggest(&word(path.file_name()), &names),
    }
}
