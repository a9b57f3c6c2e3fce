//! Format 1 of a finding's crash state, history and timeline, field by field.
//!
//! The names on the left are what users have stored, so they only ever gain variants. The live types on the
//! right may change freely, and the compiler then points here. A field or a variant that is not
//! listed is refused, since a state that is only half understood would replay as another state.
//!
//! Numbers start at 0. A position is an index into the timeline, `op` is one into the history's `ops`, and
//! volumes are numbered in the order of their names. Sectors have 512 bytes, and `end` is not included.
//! Of a disk, the first `leading` writes survive in full, and `later` has the surviving sectors of others.
//! Of a posix volume, all calls before the cut survive but the `lost_calls`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crashfarm_core::FailedCall;
use crashfarm_core::posix::BLOCK_BYTES;
use crashfarm_core::{
    Action, Background, BlockHome, Call, Caller, Checks, CommandFacts, Conditions, Contents,
    CrashState, Difference, Entry, Event, FileBlock, FileName, FileRule, Harm, History, Inode,
    IoKind, Kind, Loss, Mark, MemberChange, OldTrace, Op, OpEnd, OpOutcome, Phase, Position,
    QueueRules, Rot, Sectors, Survivors, SyncScope, TimedEvent, Transcript, Violation,
};
use crashfarm_machine::disk::tree_file::StoredName;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The stored form of a live type.
pub trait Stored: Sized {
    type Live;

    fn of(live: &Self::Live) -> Self;
    fn into_live(self) -> Self::Live;

    /// With `load`, this lets a field of the live type be stored in this form.
    fn save<S: Serializer>(live: &Self::Live, out: S) -> Result<S::Ok, S::Error>
    where
        Self: Serialize,
    {
        Self::of(live).serialize(out)
    }

    fn load<'de, D: Deserializer<'de>>(input: D) -> Result<Self::Live, D::Error>
    where
        Self: Deserialize<'de>,
    {
        Self::deserialize(input).map(Self::into_live)
    }
}

/// Implements [`Stored`] from two expressions, one for each direction.
macro_rules! convert {
    ($([$($generics:tt)*] $stored:ty => $live:ty: |$from:pat_param| $of:expr, |$to:pat_param| $into:expr;)+) => {$(
        impl<$($generics)*> Stored for $stored {
            type Live = $live;
            fn of($from: &Self::Live) -> Self { $of }
            fn into_live(self) -> Self::Live { let $to = self; $into }
        }
    )+};
}

/// Declares stored structs and enums, with their conversions. `= name` gives the name of a
/// field in the live type, where that differs.
macro_rules! stored {
    ($(struct $name:ident => $live:ident { $($(#[$meta:meta])* $field:ident: $type:ty $(= $other:ident)?),+ })+) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($(#[$meta])* $field: $type),+ }
        convert! { [] $name => $live:
            |$live { $($($other:)? $field),+ }| $name { $($field: Stored::of($field)),+ },
            |$name { $($field),+ }| { $(let $field = $field.into_live();)+ $live { $($($other:)? $field),+ } };
        }
    )+};
    ($(enum $name:ident => $live:ident {
        $($variant:ident $({ $($field:ident: $type:ty),+ })? $(($inner:ident: $inner_type:ty))?),+
    })+) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case", deny_unknown_fields)]
        pub enum $name { $($variant $({ $($field: $type),+ })? $(($inner_type))?),+ }
        convert! { [] $name => $live:
            |live| match live { $($live::$variant $({ $($field),+ })? $(($inner))? =>
                $name::$variant $({ $($field: Stored::of($field)),+ })? $((Stored::of($inner)))?),+ },
            |stored| match stored { $($name::$variant $({ $($field),+ })? $(($inner))? =>
                $live::$variant $({ $($field: $field.into_live()),+ })? $(($inner.into_live()))?),+ };
        }
    )+};
}

/// The index of an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PositionV1(usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InodeV1(u32);

/// Each lost call after its position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LostCallsV1(Vec<(PositionV1, LossV1)>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum LossV1 {
    Whole,
    /// Like `Part`, in units of 4 KiB and with no size. It is read, and no longer written.
    Blocks(Vec<Range<u64>>),
    /// The runs of its file's bytes that the call does not change, and the size that it leaves. With no
    /// size, the file reaches to the last block with a byte that survives.
    Part {
        bytes: Vec<Range<u64>>,
        size: Option<u64>,
    },
}

impl Stored for LossV1 {
    type Live = Loss;

    fn of(live: &Loss) -> Self {
        match live.clone() {
            Loss::Whole => LossV1::Whole,
            Loss::Part { bytes, size } => LossV1::Part { bytes, size },
        }
    }

    fn into_live(self) -> Loss {
        let byte = |block: u64| block.saturating_mul(BLOCK_BYTES);
        match self {
            LossV1::Whole => Loss::Whole,
            LossV1::Blocks(runs) => {
                Loss::of_bytes(runs.iter().map(|it| byte(it.start)..byte(it.end)))
            }
            LossV1::Part { bytes, size } => Loss::Part { bytes, size },
        }
    }
}

impl LostCallsV1 {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn yes() -> bool {
    true
}

fn is_true(flag: &bool) -> bool {
    *flag
}

/// Its fields are passed over, since no state depends on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileTraceV1 {
    #[serde(default, skip_serializing)]
    asked_micros: IgnoredAny,
    #[serde(default, skip_serializing)]
    batches: IgnoredAny,
}

convert! {
    [] PositionV1 => Position: |live| PositionV1(live.0), |stored| Position(stored.0);
    [] FileTraceV1 => OldTrace: |_| FileTraceV1::default(), |_| OldTrace;
    [] InodeV1 => Inode: |live| InodeV1(live.0), |stored| Inode(stored.0);
    [] StoredName => FileName: |live| StoredName::new(live), |stored| stored.into_name();
    [] LostCallsV1 => BTreeMap<Position, Loss>:
        |live| LostCallsV1(Stored::of(&Vec::from_iter(live.clone()))),
        |stored| stored.0.into_live().into_iter().collect();
    [T: Stored + Clone] Arc<T> => Arc<T::Live>:
        |live| T::of(live).into(), |stored| Arc::unwrap_or_clone(stored).into_live().into();
    [] i64 => i64: |live| *live, |stored| stored;
    [] bool => bool: |live| *live, |stored| stored;
    [] u32 => u32: |live| *live, |stored| stored;
    [] u64 => u64: |live| *live, |stored| stored;
    [] usize => usize: |live| *live, |stored| stored;
    [] BTreeSet<String> => BTreeSet<String>: |live| live.clone(), |stored| stored;
    [] String => String: |live| live.clone(), |stored| stored;
    [] Range<u64> => Range<u64>: |live| live.clone(), |stored| stored;
    [T: Stored] Box<T> => Box<T::Live>: |live| T::of(live).into(), |stored| (*stored).into_live().into();
    [T: Stored] Option<T> => Option<T::Live>: |live| live.as_ref().map(T::of), |stored| stored.map(T::into_live);
    [T: Stored] Vec<T> => Vec<T::Live>:
        |live| live.iter().map(T::of).collect(), |stored| stored.into_iter().map(T::into_live).collect();
    [A: Stored, B: Stored] (A, B) => (A::Live, B::Live):
        |(a, b)| (A::of(a), B::of(b)), |(a, b)| (a.into_live(), b.into_live());
    [K: Clone + Ord, T: Stored] BTreeMap<K, T> => BTreeMap<K, T::Live>:
        |live| live.iter().map(|(key, value)| (key.clone(), T::of(value))).collect(),
        |stored| stored.into_iter().map(|(key, value)| (key, value.into_live())).collect();
}

/// A state of disks has `volumes`, and one of posix volumes has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CrashStateV1 {
    cut: PositionV1,
    volumes: Vec<SurvivorsV1>,
    #[serde(default, skip_serializing_if = "LostCallsV1::is_empty")]
    lost_calls: LostCallsV1,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rot: Option<Box<RotV1>>,
}

impl Stored for CrashStateV1 {
    type Live = CrashState;

    fn of(live: &CrashState) -> Self {
        CrashStateV1 {
            cut: Stored::of(&live.cut),
            volumes: live.volumes().iter().map(Stored::of).collect(),
            lost_calls: Stored::of(live.lost_calls()),
            rot: Stored::of(&live.rot),
        }
    }

    fn into_live(self) -> CrashState {
        let state = match self.volumes.is_empty() {
            true => CrashState::of_calls(self.cut.into_live(), self.lost_calls.into_live()),
            false => CrashState::of_disks(self.cut.into_live(), self.volumes.into_live()),
        };
        state.with_rot(self.rot.into_live())
    }
}

stored! {
    struct RotV1 => Rot { block: FileBlockV1, harm: HarmV1 }
    struct FileBlockV1 => FileBlock { volume: usize, path: String, offset: u64, home: BlockHomeV1 }
    struct SurvivorsV1 => Survivors {
        leading: usize = intact_prefix, later: BTreeMap<usize, Vec<SectorsV1>> = kept_after_prefix
    }
    struct SectorsV1 => Sectors { first: u64, end: u64 }
    struct ViolationV1 => Violation {
        kind: KindV1, summary: String, detail: String, differences: Vec<DifferenceV1>,
        difference_count: usize,
        // The finding's `checks.write_after` tells this.
        #[serde(skip)] needs_more_writes: bool
    }
    struct DifferenceV1 => Difference {
        key: String, expected: Option<String>, found: Option<String>, op: Option<usize>
    }
    struct ChecksV1 => Checks {
        server_stays_up: bool, dump_pipes: bool, write_after: bool,
        #[serde(default)] checkpoint_after: bool,
        #[serde(default)] keeps_driver: bool
    }
    struct ConditionsV1 => Conditions {
        background: BackgroundV1, value_bytes_max: Option<u64>, is_setup_unsynced: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")] schedule: Option<u64>
    }

    struct HistoryV1 => History {
        start: BTreeMap<String, String>, ops: Vec<OpV1>, lags: bool = reported_by_guest,
        #[serde(default, skip_serializing_if = "Option::is_none")] file_rule: Option<FileRuleV1>,
        #[serde(default, skip_serializing_if = "Option::is_none")] command: Option<Arc<CommandFactsV1>>,
        #[serde(default = "yes", skip_serializing_if = "is_true")] by_key: bool = is_ordered_by_key,
        #[serde(default, skip_serializing_if = "Option::is_none")] contents: Option<ContentsV1>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] output: Vec<(PositionV1, String)>
    }
    struct TranscriptV1 => Transcript { commands: Vec<String>, rehearsed: Vec<String>, changes: Vec<bool> }
    struct QueueRulesV1 => QueueRules { is_fifo: bool, may_redeliver: bool }
    struct OpV1 => Op {
        client: String, writes: BTreeMap<String, Option<String>>, tried: PositionV1,
        end: Option<OpEndV1>,
        #[serde(default, skip_serializing_if = "Option::is_none")] read_at: Option<PositionV1>,
        #[serde(default, skip_serializing_if = "Option::is_none")] saved_at: Option<PositionV1>
    }
    struct CommandFactsV1 => CommandFacts {
        first_reads: BTreeMap<String, PositionV1>, last_writes: BTreeMap<String, PositionV1>,
        usual_errors: Option<BTreeSet<String>>
    }
    struct OpEndV1 => OpEnd { at: PositionV1, outcome: OpOutcomeV1 }

    struct TimedEventV1 => TimedEvent { micros: u64, event: EventV1 }
    struct CallV1 => Call {
        volume: usize, inode: InodeV1, action: ActionV1, unix_nanos: i64, caller: Option<Arc<CallerV1>>
    }
    struct EntryV1 => Entry { folder: InodeV1, name: StoredName }
    struct CallerV1 => Caller {
        process: String, function: Option<String>, line: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")] thread: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")] called_from: Option<String>
    }
}

stored! {
    enum PhaseV1 => Phase { Setup, FirstStart, Workload, Recovery { depth: u32, workload_cut: PositionV1 } }
    enum BackgroundV1 => Background { Quiet, JournalCommits, EarlyWriteback }
    enum KindV1 => Kind { LostAck, Partial, Phantom, Corrupt, NoStart, Hang }
    enum OpOutcomeV1 => OpOutcome { Acked, Failed, RolledBack, InDoubt }
    enum IoKindV1 => IoKind { Write, Flush, Read }
    enum MarkV1 => Mark {
        PromiseStarts, OutOfSpace { volume: usize }, MustCheck, Sync, End, Frozen, Killed,
        JournalCommit { after_call: u32 }, Member { member: usize, change: MemberChangeV1 }
    }
    enum MemberChangeV1 => MemberChange { Cut, Started, Paused, Resumed }
    enum EventV1 => Event {
        Write { volume: usize, sectors: SectorsV1, payload: Option<u64>, whole: bool },
        Flush { volume: usize, arrived: PositionV1 },
        Failed { volume: usize, kind: IoKindV1, sectors: Option<SectorsV1> },
        Call(call: Box<CallV1>),
        Try { op: usize },
        Ack { op: usize },
        Nack { op: usize },
        Mark(mark: MarkV1),
        Dirty { kib: u64 },
        Files(trace: FileTraceV1)
    }
    enum FileRuleV1 => FileRule { Anything, NoLoss, Atomic, Result }
    enum ContentsV1 => Contents { Text(transcript: Arc<TranscriptV1>), Queue(rules: QueueRulesV1) }
    enum BlockHomeV1 => BlockHome { File(inode: InodeV1), Disk(sectors: SectorsV1) }
    enum HarmV1 => Harm { Flip { bit: usize }, Zero, Junk { seed: u64 }, Stale { cut: PositionV1 }, ReadError }
    enum FailedCallV1 => FailedCall { Write, Flush, Read, Close }
    enum SyncScopeV1 => SyncScope { Inode, Data, Bytes(bytes: Range<u64>), BytesAndAttributes(bytes: Range<u64>), Volume }
    enum ActionV1 => Action {
        Create { at: Option<EntryV1>, mode: u32, link_target: Option<StoredName> },
        Link { at: EntryV1 },
        Unlink { at: EntryV1 },
        Rename { from: EntryV1, to: EntryV1, swapped: Option<InodeV1> },
        Write { bytes: Range<u64>, payload: Option<u64>, mapped: bool },
        Resize { size: u64 },
        Reserve { size: u64 },
        SetAttributes { mode: u32, modified_nanos: i64 },
        SetExtended { name: StoredName, value: Option<StoredName> },
        Sync { scope: SyncScopeV1, events_meanwhile: usize },
        Fail { kind: FailedCallV1 }
    }
}
