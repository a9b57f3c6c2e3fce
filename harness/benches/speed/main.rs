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
use crashfarm::run::{Farm, Options};
use crashfarm::vm::Accel;
use crashfarm_image::{Cache, Kernel};

use tables::Tables;

const BINARY: &str = env!("CARGO_BIN_EXE_crashfarm");

type Part = fn(&Farm, &mut Tables) -> Result<()>;

const PARTS: [(&str, Part); 6] = [
    ("minidb", |farm, tables| states::measure(farm, &states::MINIDB, tables)),
    ("sqlite", |farm, tables| states::measure(farm, &states::SQLITE, tables)),
    ("postgres", |farm, tables| states::measure(farm, &states::POSTGRES, tables)),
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
    let cache = Cache::open()?;
    let kernel = Kernel::find(&cache, None)?;
    let options = Options { jobs: 2, accel: Some(Accel::Tcg), ..Options::new(BINARY.into()) };
    let farm = Farm::new(cache, kernel, options)?;
    let mut tables = Tables::default();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let measured = PARTS.iter().filter(|(name, _)| is_chosen(name)).try_for_each(|(name, part)| {
        eprintln!("{name} ...");
        part(&farm, &mut tables)
    });
    tables.print();
    measured
}
