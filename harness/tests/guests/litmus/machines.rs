//! Recording programs: each alone on a posix volume, and many on one real filesystem.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use crashfarm_agent::protocol::Stream;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Filesystem;
use crashfarm_core::posix::{CallRecording, VolumeRules};
use crashfarm_core::{
    Action, Background, CrashState, Event, PlanRequest, Position, Recording, Seed, UnflushedPolicy,
};
use crashfarm_engine::{Engine, EngineOptions, PreparedScenario, base_volumes};
use crashfarm_image::{Cache, Kernel};
use crashfarm_machine::qemu::QemuBackend;
use crashfarm_machine::sandbox::SandboxBackend;
use crashfarm_machine::{Session, Shell};
use crashfarm_scenario::Scenario;

use super::program::{Program, SETUP};
use super::tree;
use crate::folder::TestFolder;

/// A real filesystem has a folder for this many programs.
pub const PROGRAMS_MAX: usize = 24;
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Machines {
    engine: Engine,
    /// One for each filesystem. Only its volume and its `setup` are used.
    scenarios: Vec<Scenario>,
    _folder: Mutex<TestFolder>,
}

/// How programs share a real filesystem.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    pub fs: Filesystem,
    pub background: Background,
    /// How many programs take turns call by call. Alone, no other's sync saves a program's work. With
    /// others, each mount shows a new state of them all.
    pub width: usize,
    /// How many crash states of the disk are drawn.
    pub mounts: usize,
    pub seed: Seed,
}

/// A tree that a crash has left of a program.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub program: usize,
    /// How many of its calls had surely returned.
    pub calls_done: usize,
    pub tree: String,
}

/// What a real filesystem has shown of some programs.
pub struct Shown {
    pub outcomes: BTreeSet<Outcome>,
    /// For each program, whether each call has failed.
    pub failures: Vec<Vec<bool>>,
    pub mounts: usize,
    /// How many trees were seen, equal ones included.
    pub states: usize,
}

/// A program on a posix volume.
pub struct Modelled {
    recording: Arc<CallRecording>,
    /// The cut after each number of its calls.
    pub cuts: Vec<Position>,
    pub failures: Vec<bool>,
}

impl Modelled {
    pub fn under(&self, rules: VolumeRules) -> CallRecording {
        let (bases, store) = (self.recording.bases().to_vec(), self.recording.store().clone());
        CallRecording::new(vec![rules], bases, store, self.recording.entries().to_vec()).unwrap()
    }
}

/// A call as programs/litmus.c takes it. Its number is the byte that it writes.
fn argument(folder: usize, program: &Program, index: usize, first_number: usize) -> String {
    format!("{folder} {} {}", program.0[index], first_number + index)
}

fn scenario(folder: &TestFolder, fs: Filesystem) -> Scenario {
    let (setup, folders) =
        (Program::parse(SETUP), if fs == Filesystem::Posix { 1 } else { PROGRAMS_MAX });
    let calls =
        (0..folders).flat_map(|folder| (0..setup.0.len()).map(move |index| (folder, index)));
    let calls = Vec::from_iter(
        calls.map(|(folder, index)| format!("'{}'", argument(folder, &setup, index, 200))),
    );
    let text = format!(
        "guest: {{programs: [./litmus]}}\nvolumes: {{data: {{fs: {fs}}}}}\n\
         target: {{command: {{setup: \"litmus run disk {}\", dump: litmus show}}}}\n\
         workload: {{script: {{run: litmus}}}}",
        calls.join(" ")
    );
    let file = format!("{fs}.yaml");
    let path = folder.write(&file, &text).path().join(file);
    crashfarm_scenario::load(&[path.to_str().unwrap().to_owned()], &[]).unwrap().remove(0)
}

/// Makes these calls, with an ack after each. Returns the recording, and whether each has failed.
fn record(
    session: &Session,
    mode: &str,
    calls: Vec<String>,
) -> anyhow::Result<(Recording, Vec<bool>)> {
    let (recorder, (print, printed)) = (session.recorder().clone(), mpsc::channel());
    let command =
        Shell::root().program(["litmus", "run", mode].map(String::from).into_iter().chain(calls));
    let process = session.spawn(command, move |stream, bytes| {
        for &byte in bytes.iter().filter(|_| stream == Stream::Stdout) {
            (byte == b'\n').then(|| recorder.note(Event::Ack { op: 0 }));
            print.send(byte).unwrap();
        }
    })?;
    assert!(process.wait(TIMEOUT)?.is_some_and(|exit| exit.is_success()));
    session.stop_faults()?;
    let recording = session.end_recording()?;
    let errors = String::from_utf8(printed.try_iter().collect())?;
    Ok((recording, errors.lines().map(|it| it != "0").collect()))
}

impl Machines {
    pub fn new(jobs: usize) -> Machines {
        let folder = TestFolder::new();
        folder
            .write("litmus.c", include_str!("../programs/litmus.c"))
            .shell("gcc -O -static -o litmus litmus.c");
        let options =
            EngineOptions { jobs, ..EngineOptions::new(env!("CARGO_BIN_EXE_crashfarm").into()) };
        let (cache, binary) = (Cache::open().unwrap(), options.binary.clone());
        let kernel = Kernel::find(&cache, None).unwrap();
        let guests = QemuBackend::new(cache.clone(), kernel, binary.clone(), None).unwrap();
        let sandboxes = SandboxBackend::new(cache.clone(), binary).unwrap();
        Machines {
            engine: Engine::new(guests, cache, options).with_posix_backend(sandboxes),
            scenarios: Filesystem::ALL.iter().map(|&fs| scenario(&folder, fs)).collect(),
            _folder: folder.into(),
        }
    }

    fn prepare(&self, fs: Filesystem) -> PreparedScenario<'_> {
        let scenario = self.scenarios.iter().find(|it| it.volumes["data"].fs == fs).unwrap();
        let root = vec![self.engine.root_of(scenario).unwrap()];
        PreparedScenario::new(&self.engine, scenario, root, &Cancel::default())
    }

    pub fn on_posix(&self, program: &Program) -> Modelled {
        let prepared = self.prepare(Filesystem::Posix);
        let calls = (0..program.0.len()).map(|index| argument(0, program, index, 1)).collect();
        let base = base_volumes(&prepared).unwrap();
        let recorded =
            prepared.machines.with_session("litmus", &base, true, |it| record(it, "posix", calls));
        let (recording, failures) = recorded.unwrap();
        let recording = recording.as_posix().unwrap().clone();
        let marker = recording.bases()[0].next_inode();
        let marks = recording
            .calls()
            .filter(|(_, it)| it.inode == marker && matches!(it.action, Action::Sync { .. }));
        let cuts = [Position(0)].into_iter().chain(marks.map(|(at, _)| at)).collect();
        Modelled { recording, cuts, failures }
    }

    pub fn on_disk(&self, programs: &[Program], sharing: Sharing) -> Shown {
        let Sharing { fs, background, width, mounts, seed } = sharing;
        let mut order = Vec::new();
        for (program, calls) in programs.iter().enumerate() {
            order.extend((0..calls.0.len()).map(|index| (program / width, index, program)));
        }
        order.sort_unstable();
        let calls =
            order.iter().map(|&(_, index, it)| argument(it, &programs[it], index, 1)).collect();
        let prepared = self.prepare(fs);
        let base = base_volumes(&prepared).unwrap();
        let recorded = prepared.machines.with_session("litmus", &base, true, |session| {
            match background {
                Background::Quiet => {}
                Background::JournalCommits => {
                    session.hold_calls().and(session.commit_journal(0, true, seed.0))?
                }
                Background::EarlyWriteback => {
                    session.hold_calls().and(session.write_back_early(seed.0))?
                }
            }
            record(session, "disk", calls)
        });
        let (recording, failed) = recorded.unwrap();
        let mut shown = Shown {
            outcomes: BTreeSet::new(),
            failures: vec![Vec::new(); programs.len()],
            mounts: 0,
            states: 0,
        };
        order.iter().zip(failed).for_each(|(it, has_failed)| shown.failures[it.2].push(has_failed));

        let request = PlanRequest::of_workload(&UnflushedPolicy::ALL);
        let planned = recording
            .plan(request, &mut seed.rng("states"))
            .unwrap()
            .take(mounts)
            .map(Result::unwrap);
        // What a lesser sync leaves out shows only until the next sync of any program.
        let acks = recording.events().filter(|(_, event)| matches!(event, Event::Ack { .. }));
        let lesser_syncs = acks
            .zip(&order)
            .filter(|(_, (_, index, it))| width == 1 && programs[*it].0[*index].is_lesser_sync());
        for state in planned.chain(lesser_syncs.map(|((at, _), _)| recording.losing_all(at.next())))
        {
            let events = recording.events().take(state.cut.0);
            let acks = events.filter(|(_, event)| matches!(event, Event::Ack { .. })).count();
            let begun =
                order.get(acks).map_or(programs.len(), |it| programs.len().min((it.0 + 1) * width));
            for (program, tree) in tree::split(&show(&prepared, (&recording, &state), begun)) {
                let calls_done = order[..acks].iter().filter(|it| it.2 == program).count();
                shown.outcomes.insert(Outcome { program, calls_done, tree });
            }
            (shown.mounts, shown.states) = (shown.mounts + 1, shown.states + begun);
        }
        shown
    }
}

/// What `litmus show` prints of the first folders in a crash state.
fn show(
    prepared: &PreparedScenario<'_>,
    (recording, state): (&Recording, &CrashState),
    folders: usize,
) -> String {
    let words = ["litmus", "show"]
        .map(String::from)
        .into_iter()
        .chain((0..folders).map(|it| it.to_string()));
    let show =
        |session: &mut Session| session.must_run("litmus", Shell::root().program(words), TIMEOUT);
    let shown = prepared.machines.with_session(
        "litmus",
        &recording.volumes_in(state).unwrap(),
        false,
        show,
    );
    String::from_utf8(shown.unwrap().stdout).unwrap()
}
