//! The tree that a real filesystem shows of one program, and whether the model can leave it.

use std::collections::{BTreeMap, HashMap};

use crashfarm_core::posix::{CallRecording, Tree, WantedBytes, find_state};
use crashfarm_core::{Action, Inode, Position};

/// A time below this was set by a program. Any other is the clock's.
const SET_SECONDS_MAX: i64 = 256;

/// Each path with what is there.
pub struct RealTree(BTreeMap<String, RealNode>);

struct RealNode {
    inode: u64,
    mode: u32,
    set_time: Option<i64>,
    attribute: u8,
    bytes: Vec<u8>,
}

fn set_time(seconds: i64) -> Option<i64> {
    Some(seconds).filter(|&it| it < SET_SECONDS_MAX)
}

/// Takes from what `litmus show` has printed the lines of each folder. They lose the folder's number
/// and the clock's times, and have their inodes counted from 0, so that equal trees are equal text.
pub fn split(shown: &str) -> BTreeMap<usize, String> {
    let (mut trees, mut inodes) = (BTreeMap::<usize, String>::new(), HashMap::new());
    let mut lines = Vec::from_iter(shown.lines());
    lines.sort_unstable();
    for line in lines {
        let [path, inode, mode, time, rest] = line.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (folder, path) = path.split_once('/').unwrap_or((path, ""));
        let tree = trees.entry(folder.parse().unwrap()).or_default();
        let inode = inodes.entry(inode).or_insert(tree.lines().count());
        let time = set_time(time.parse().unwrap()).unwrap_or(SET_SECONDS_MAX);
        *tree += &format!("/{path} {inode} {mode} {time} {rest}\n");
    }
    trees
}

impl RealTree {
    pub fn parse(text: &str) -> RealTree {
        let node = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            let runs = words[5..].iter().map(|run| run.split_once(':').expect(line));
            let bytes =
                runs.flat_map(|(byte, count)| vec![byte.parse().unwrap(); count.parse().unwrap()]);
            let node = RealNode {
                inode: words[1].parse().unwrap(),
                mode: words[2].parse().unwrap(),
                set_time: set_time(words[3].parse().unwrap()),
                attribute: words[4].parse().unwrap(),
                bytes: bytes.collect(),
            };
            (words[0].to_owned(), node)
        };
        RealTree(text.lines().map(node).collect())
    }

    /// Whether a crash at this cut or a later one can leave it, in the folder `0`.
    pub fn is_allowed(&self, recording: &CallRecording, first_cut: Position) -> bool {
        let mut cuts = (first_cut.0..=recording.last_cut().0).map(Position);
        let fits = |trees: &[Tree]| self.bytes_if_alike(recording, &trees[0]);
        cuts.any(|cut| find_state(recording, cut, fits).unwrap().is_some())
    }

    /// The bytes that the files of a tree must have, if it is the same in all else.
    fn bytes_if_alike(&self, recording: &CallRecording, tree: &Tree) -> Option<WantedBytes<'_>> {
        let nodes = tree.walk().filter_map(|(path, inode)| {
            Some((format!("/{}", path.strip_prefix('0')?.trim_start_matches('/')), inode))
        });
        let nodes = BTreeMap::from_iter(nodes);
        nodes.keys().eq(self.0.keys()).then_some(())?;
        let (mut ours, mut theirs, mut wanted) =
            (HashMap::new(), HashMap::new(), WantedBytes::new());
        for (&inode, real) in nodes.values().zip(self.0.values()) {
            let node = tree.node(inode);
            let attribute = node.extended.values().next().map_or(0, |value| value[0]);
            let is_alike = (node.mode, attribute) == (real.mode, real.attribute)
                && *ours.entry(inode).or_insert(real.inode) == real.inode
                && *theirs.entry(real.inode).or_insert(inode) == inode
                && (gets_times_from_clock(recording, inode)
                    || set_time(node.modified_nanos / 1_000_000_000) == real.set_time);
            is_alike.then_some(())?;
            wanted.extend(node.content().map(|_| ((0, inode), &real.bytes[..])));
        }
        Some(wanted)
    }
}

/// The model keeps or loses the time that a write gives its file together with that write, and Linux
/// need not. So such times are not compared.
fn gets_times_from_clock(recording: &CallRecording, inode: Inode) -> bool {
    recording.calls().any(|(_, call)| {
        call.inode == inode
            && (call.action.changes_data() || matches!(call.action, Action::Reserve { .. }))
            || call.action.entries().any(|entry| entry.folder == inode)
    })
}
