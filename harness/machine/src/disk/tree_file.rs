//! A tree of files as one file, for the cache and for findings.
//!
//! It is the length of a header as eight little-endian bytes, that header, and the files' data. The
//! header is JSON, and lists the nodes by inode. Findings hold this format, so it only ever gains keys.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use crashfarm_core::posix::{Body, NodeParts, Tree};
use crashfarm_core::{FileName, Inode, Payloads};
use serde::{Deserialize, Serialize};

use super::store::PayloadFile;

const HEADER_BYTES_MAX: u64 = 1 << 30;
const COPY_BYTES: u64 = 1 << 20;

/// A name as JSON: text if it is UTF-8, and otherwise a list of bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredName {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredName {
    pub fn new(name: &FileName) -> StoredName {
        String::from_utf8(name.to_vec()).map_or_else(|it| Self::Bytes(it.into_bytes()), Self::Text)
    }

    pub fn into_name(self) -> FileName {
        match self {
            Self::Text(text) => text.as_bytes().into(),
            Self::Bytes(bytes) => bytes.into(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredNode {
    mode: u32,
    modified_nanos: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extended: Vec<(StoredName, StoredName)>,
    link_target: Option<StoredName>,
    size: u64,
    data_runs: Vec<Range<u64>>,
    children: Vec<(StoredName, u32)>,
}

/// A node that no path leads to is written as `null`, and only keeps its inode taken.
pub fn write(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut nodes: Vec<Option<Box<StoredNode>>> = (0..tree.next_inode().0).map(|_| None).collect();
    for (_, inode) in tree.walk() {
        let node = tree.node(inode);
        nodes[inode.0 as usize] = Some(Box::new(StoredNode {
            mode: node.mode,
            modified_nanos: node.modified_nanos,
            extended: (node.extended.iter())
                .map(|(name, value)| (StoredName::new(name), StoredName::new(value)))
                .collect(),
            link_target: if let Body::Link(target) = &node.body {
                Some(StoredName::new(target))
            } else {
                None
            },
            size: node.size(),
            data_runs: node.content().into_iter().flat_map(|it| it.data_runs()).collect(),
            children: node
                .children()
                .map(|(name, child)| (StoredName::new(name), child.0))
                .collect(),
        }));
    }
    let (header, mut out) = (serde_json::to_vec(&nodes)?, io::BufWriter::new(out));
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for (inode, node) in (0..).map(Inode).zip(&nodes) {
        for run in node.iter().flat_map(|node| &node.data_runs) {
            for start in run.clone().step_by(COPY_BYTES as usize) {
                out.write_all(&tree.read(
                    inode,
                    start,
                    COPY_BYTES.min(run.end - start) as usize,
                )?)?;
            }
        }
    }
    out.flush()
}

/// Reads a tree in place. The file must not change afterwards.
pub fn open(file: File) -> Result<Tree> {
    let (store, mut length) = (PayloadFile::from_file(file)?, [0; 8]);
    store.read(0, &mut length)?;
    let header_bytes = u64::from_le_bytes(length);
    ensure!(header_bytes <= HEADER_BYTES_MAX.min(store.byte_count()), "its header is too long");
    let mut header = vec![0; header_bytes as usize];
    store.read(length.len() as u64, &mut header)?;
    let parts =
        serde_json::from_slice::<Vec<Option<StoredNode>>>(&header)?.into_iter().map(|node| {
            let StoredNode {
                mode,
                modified_nanos,
                extended,
                link_target,
                size,
                data_runs,
                children,
            } = node.unwrap_or_default();
            let children =
                children.into_iter().map(|(name, it)| (name.into_name(), Inode(it))).collect();
            let link_target = link_target.map(StoredName::into_name);
            let extended =
                extended.into_iter().map(|(name, it)| (name.into_name(), it.into_name())).collect();
            NodeParts { mode, modified_nanos, extended, link_target, size, data_runs, children }
        });
    NodeParts::assemble(&parts.collect::<Vec<_>>(), store, length.len() as u64 + header_bytes)
}
