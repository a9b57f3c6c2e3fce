//! Lists `scenarios/*.yaml`, so that the binary carries them as its built-in scenarios.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../scenarios");
    let mut names = Vec::new();
    for entry in fs::read_dir("../../scenarios")? {
        let file = entry?.file_name();
        let stem = file.to_str().and_then(|file| file.strip_suffix(".yaml"));
        names.extend(stem.filter(|stem| !stem.starts_with('.')).map(String::from));
    }
    names.sort();

    let mut table = String::from("&[\n");
    for name in names {
        let file = format!("/../../scenarios/{name}.yaml");
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), {file:?})");
        writeln!(table, "({name:?}, include_str!({path})),")?;
    }
    table.push(']');
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("builtins.rs"), table)?;
    Ok(())
}
