//! The posix model, held against real filesystems: whatever a crash leaves of a program on ext4, xfs
//! or btrfs, the model must allow. `make litmus` runs the random programs for long.

mod machines;
mod program;
mod tree;

use std::sync::Mutex;

use crashfarm_config::settings::Filesystem;
use crashfarm_core::posix::VolumeRules;
use crashfarm_core::{Background, Seed};
use machines::{Machines, Outcome, PROGRAMS_MAX, Sharing};
use program::Program;
use tree::RealTree;

const FILESYSTEMS: [Filesystem; 3] = [Filesystem::Ext4, Filesystem::Xfs, Filesystem::Btrfs];
/// How many programs take turns in a batch, and how often its disk is mounted.
const SHAPES: [(usize, usize); 4] = [(1, 8), (24, 12), (24, 12), (4, 16)];
/// A counterexample's shorter forms get this many mounts each.
const MOUNTS_TO_SHRINK: usize = 6;

/// The rules that a filesystem must keep. Those of ext4 are what `needs: strict-posix` relies on.
fn rules_of(fs: Filesystem) -> VolumeRules {
    VolumeRules { fsync_saves_name: fs == Filesystem::Ext4, ..VolumeRules::default() }
}

#[derive(Default, Debug)]
struct Tally {
    batches: u64,
    programs: u64,
    mounts: u64,
    /// A state is what one mount shows of one program.
    states: u64,
    /// Those that differ in their tree, or in how far their program had come.
    different_states: u64,
    counterexamples: Vec<String>,
}

/// Runs programs in both ways. Returns each that has left a tree which `rules` do not allow.
fn compare(
    machines: &Machines,
    programs: &[Program],
    (sharing, rules): (Sharing, VolumeRules),
    tally: &mut Tally,
) -> Vec<(Program, Outcome)> {
    let shown = machines.on_disk(programs, sharing);
    (tally.mounts, tally.states) = (shown.mounts as u64, shown.states as u64);
    let (mut outcomes, mut counterexamples) = (shown.outcomes.into_iter().peekable(), Vec::new());
    for (index, program) in programs.iter().enumerate() {
        let modelled = machines.on_posix(program);
        assert_eq!(
            modelled.failures, shown.failures[index],
            "other calls fail on {}: {program}",
            sharing.fs
        );
        let own = Vec::from_iter(std::iter::from_fn(|| outcomes.next_if(|it| it.program == index)));
        tally.programs += u64::from(!own.is_empty());
        tally.different_states += own.len() as u64;
        let recording = modelled.under(rules);
        let is_allowed = |it: &Outcome| {
            RealTree::parse(&it.tree).is_allowed(&recording, modelled.cuts[it.calls_done])
        };
        counterexamples
            .extend(own.into_iter().find(|it| !is_allowed(it)).map(|it| (program.clone(), it)));
    }
    counterexamples
}

/// Leaves calls out for as long as a counterexample remains, and puts the last one into words.
fn shrink(machines: &Machines, mut least: (Program, Outcome), sharing: Sharing) -> String {
    loop {
        let shorter = least.0.shorter();
        let sharing = Sharing { mounts: MOUNTS_TO_SHRINK * shorter.len(), ..sharing };
        match compare(machines, &shorter, (sharing, rules_of(sharing.fs)), &mut Tally::default())
            .pop()
        {
            Some(smaller) => least = smaller,
            None => {
                return format!(
                    "{sharing:?}\n{}\nleaves, after {} calls:\n{}",
                    least.0, least.1.calls_done, least.1.tree
                );
            }
        }
    }
}

fn run_batch(machines: &Machines, seed: Seed, number: u64) -> Tally {
    let (seed, turn) = (seed.derive(number), number as usize);
    let rng = &mut seed.rng("programs");
    let programs = Vec::from_iter((0..PROGRAMS_MAX).map(|_| Program::draw(rng)));
    let (width, mounts) = SHAPES[turn % SHAPES.len()];
    let (fs, background) = (FILESYSTEMS[turn % 3], Background::ALL[turn / 3 % 3]);
    let (sharing, mut tally) = (Sharing { fs, background, width, mounts, seed }, Tally::default());
    for found in compare(machines, &programs, (sharing, rules_of(fs)), &mut tally) {
        tally.counterexamples.push(shrink(machines, found, sharing));
    }
    tally
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |it| it.parse().expect(name))
}

#[test]
fn random_programs_leave_only_trees_that_the_model_allows() {
    let [seed, programs, states, jobs] =
        [("SEED", 1), ("PROGRAMS", 60), ("STATES", 200), ("JOBS", 1)]
            .map(|(name, default)| setting(&format!("LITMUS_{name}"), default));
    let (machines, all) = (Machines::new(jobs as usize), Mutex::new(Tally::default()));
    let next_batch = || {
        let mut all = all.lock().unwrap();
        all.batches += 1;
        (all.programs < programs || all.states < states).then_some(all.batches - 1)
    };
    let work = || {
        while let Some(number) = next_batch() {
            let (batch, mut all) = (run_batch(&machines, Seed(seed), number), all.lock().unwrap());
            (all.programs, all.mounts) = (all.programs + batch.programs, all.mounts + batch.mounts);
            all.states += batch.states;
            all.different_states += batch.different_states;
            let Tally { programs, mounts, states, different_states, .. } = *all;
            println!(
                "seed {seed}: {programs} programs, {mounts} mounts, {states} states, {different_states} different"
            );
            batch.counterexamples.iter().for_each(|it| println!("{it}"));
            all.counterexamples.extend(batch.counterexamples);
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(all.into_inner().unwrap().counterexamples.len(), 0);
}

/// This also shows that the comparison can fail.
#[test]
fn ext4_keeps_no_order_in_appends_and_tears_within_a_block() {
    let (machines, seed) = (Machines::new(1), Seed(1));
    let sharing =
        Sharing { fs: Filesystem::Ext4, background: Background::Quiet, width: 1, mounts: 12, seed };
    let linux = rules_of(sharing.fs);
    for (program, milder) in [
        (
            "append b . 0 100; create c; fsync c; fsync b",
            VolumeRules { ordered_appends: true, ..linux },
        ),
        ("write a . 0 4096; fdatasync a", VolumeRules { sector_bytes: 4096, ..linux }),
    ] {
        let programs = vec![Program::parse(program); 4];
        let count =
            |rules| compare(&machines, &programs, (sharing, rules), &mut Tally::default()).len();
        assert!(count(milder) > 0 && count(linux) == 0, "{program}");
    }
}
