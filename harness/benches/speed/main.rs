//! `make bench`: where the time of a crash state goes, and the ratios that crashfarm is held to.
//!
//! Each ratio is measured in one run, with software emulation. Arguments choose among the parts.

mod boot;
mod lazyfs;
mod native;
mod scale;
mod states;
mod subject;
mod tables;
mod transcript;

use anyhow::{Result, ensure};
use crashfarm::engine::{Engine, EngineOptions};

use tables::Tables;

const BINARY: &str = env!("CARGO_BIN_EXE_crashfarm");

type Part = fn(&Engine, &mut Tables) -> Result<()>;

const PARTS: [(&str, Part); 6] = [
    ("minidb", |engine, tables| states::measure(engine, &states::MINIDB, tables)),
    ("sqlite", |engine, tables| states::measure(engine, &states::SQLITE, tables)),
    ("postgres", |engine, tables| states::measure(engine, &states::POSTGRES, tables)),
    ("boot", boot::measure),
    ("long", scale::long_recording),
    ("sparse", scale::large_volume),
];

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = PARTS.map(|(name, _)| name);
    for word in &chosen {
        ensure!(names.contains(&word.as_str()), "`{word}` is not one of {}", names.join(", "));
    }
    transcript::install();
    let engine = subject::engine(EngineOptions { jobs: 2, ..EngineOptions::new(BINARY.into()) })?;
    let mut tables = Tables::default();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let measured = PARTS.iter().filter(|(name, _)| is_chosen(name)).try_for_each(|(name, part)| {
        eprintln!("{name} ...");
        part(&engine, &mut tables)
    });
    tables.print();
    measured
}
