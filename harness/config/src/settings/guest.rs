//! The machine that the target runs in: its files, its memory and its disks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crashfarm_core::posix::VolumeRules;
use crashfarm_core::{CacheMode, DiskModel, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::Size;

/// What the guest holds besides a shell and the usual small tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guest {
    /// Programs to copy in with their libraries: names on the host's PATH, or host paths.
    ///
    /// A script brings its interpreter. Git, Perl, Python and a virtual environment bring their own
    /// folders, and are run once on the host to ask for those. A library that is only opened with
    /// `dlopen` cannot be seen, nor can an editable Python package: list those in `files`.
    pub programs: Vec<String>,
    /// Files to copy in, as `guest path: host file or folder`. Programs among them bring their libraries.
    /// The path may not lie below a volume, /dev, /proc or /sys.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// A root filesystem: a folder, a tar such as `docker export` writes, or the word `host` for
    /// the host's own files, read-only. A folder named host is written `./host`.
    ///
    /// A tar keeps its owners, modes and links, and loses devices and extended attributes. Host programs
    /// beside it keep a private copy of the host's loader and libraries. They are refused if an RPATH,
    /// or Python's or Perl's library, would mix the two.
    pub rootfs: Option<PathBuf>,
    /// Who runs the commands. Default: root.
    pub user: Option<String>,
    /// The guest's memory, 128MiB at least.
    pub memory: Size,
    #[serde(skip_serializing_if = "Cpu::is_basic")]
    pub cpu: Cpu,
}

impl Guest {
    /// Where a file of the guest most likely came from. Programs and libraries keep their paths.
    pub fn host_path(&self, path: &Path) -> PathBuf {
        let copied = self.files.iter().rev().find_map(|(guest, host)| {
            Some(host.iter().chain(path.strip_prefix(guest).ok()?).collect())
        });
        copied.unwrap_or_else(|| path.to_owned())
    }

    /// The `rootfs` that stands for the host's own files. Any other is an absolute path.
    pub const HOST_ROOT: &str = "host";

    pub fn has_host_root(&self) -> bool {
        self.rootfs.as_deref() == Some(Self::HOST_ROOT.as_ref())
    }
}

impl Default for Guest {
    fn default() -> Self {
        Self {
            programs: Vec::new(),
            files: BTreeMap::new(),
            rootfs: None,
            user: None,
            memory: Size::mib(512),
            cpu: Cpu::Basic,
        }
    }
}

word_enum! {
    /// The processor under software emulation, by default `basic`. Under KVM it is always the host's.
    pub enum Cpu {
        /// SSE 4.2 and no AVX (x86-64-v2), or on arm64 a Cortex-A72, which emulates fastest.
        Basic = "basic",
        /// All that QEMU can emulate, AVX2 included (x86-64-v3).
        Max = "max",
    }
}

impl Cpu {
    fn is_basic(&self) -> bool {
        *self == Cpu::Basic
    }
}

/// A filesystem whose every change is recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Volume {
    pub fs: Filesystem,
    /// A multiple of 4KiB, at most 1TiB. At least 16MiB for ext4, 300MiB for xfs, 128MiB for btrfs and
    /// 1MiB for posix.
    pub size: Size,
    /// The size of the disk, which the filesystem can grow to fill. Default: `size`, or twice that
    /// under a `disk_full` with `then: grow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_size: Option<Size>,
    /// As for `mount -o`.
    pub mount_options: String,
    /// More arguments for mkfs.
    pub mkfs_options: String,
    pub cache: CacheMode,
    /// The unit in which a write tears: a power of two from 512 to 64KiB.
    pub sector_size: Size,
    /// With `fs: posix`: the fsync of a new file also saves its name, as on ext4.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fsync_saves_name: bool,
    /// With `fs: posix`: what is appended to a file survives only from its start, with no gap and
    /// no zeroes after it. Linux does not promise that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ordered_appends: bool,
    /// With `fs: posix`: a write that meets a full disk or an I/O error succeeds, and its file's `close`
    /// and next sync fail, as on NFS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delayed_errors: bool,
    /// A folder of the host. The volume starts as a copy of it, and is mounted at the same path.
    /// Needs `guest.rootfs: host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<PathBuf>,
}

impl Volume {
    pub fn disk_bytes(&self) -> u64 {
        self.disk_size.unwrap_or(self.size).0
    }

    pub fn disk_model(&self) -> DiskModel {
        DiskModel { cache: self.cache, sector_bytes: self.sector_size.0 }
    }

    pub fn posix_rules(&self) -> VolumeRules {
        VolumeRules {
            fsync_saves_name: self.fsync_saves_name,
            ordered_appends: self.ordered_appends,
            sector_bytes: self.sector_size.0,
        }
    }
}

impl Default for Volume {
    fn default() -> Self {
        Self {
            fs: Filesystem::Ext4,
            size: Size::mib(512),
            disk_size: None,
            mount_options: String::new(),
            mkfs_options: String::new(),
            cache: CacheMode::Volatile,
            sector_size: Size(512),
            fsync_saves_name: false,
            ordered_appends: false,
            delayed_errors: false,
            copy_of: None,
        }
    }
}

word_enum! {
    /// The filesystem of a volume.
    pub enum Filesystem {
        Ext4 = "ext4",
        Xfs = "xfs",
        Btrfs = "btrfs",
        /// No real filesystem, but all that fsync(2) allows one to do.
        Posix = "posix",
    }
}

impl Filesystem {
    /// Those that lie on a disk.
    pub const REAL: [Filesystem; 3] = [Self::Ext4, Self::Xfs, Self::Btrfs];

    /// The smallest volume that can hold this filesystem.
    pub fn min_size(self) -> Size {
        match self {
            Self::Ext4 => Size::mib(16),
            Self::Xfs => Size::mib(300),
            Self::Btrfs => Size::mib(128),
            Self::Posix => Size::mib(1),
        }
    }
}
