//! Finding a btrfs file's bytes on the disk. FIEMAP gives addresses in btrfs's own space, which its
//! chunk tree maps to the disk.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::protocol::FileExtent;

const BTRFS_IOC_TREE_SEARCH: libc::c_ulong = 0xD000_9411;
const CHUNK_TREE: u64 = 3;
const CHUNK_OBJECT: u64 = 256;
const CHUNK_ITEM: u32 = 228;
const HEADER_BYTES: usize = 32;
const CHUNK_BYTES: usize = 48;
const STRIPE_BYTES: usize = 32;

/// The kernel's `btrfs_ioctl_search_args`.
#[repr(C)]
struct Search {
    tree: u64,
    objects: [u64; 2],
    offsets: [u64; 2],
    transactions: [u64; 2],
    kinds: [u32; 2],
    count: u32,
    unused: [u32; 9],
    items: [u8; 3992],
}

/// A run of addresses, and where one copy of it begins on the disk.
pub struct Stripe {
    addresses: std::ops::Range<u64>,
    disk_offset: u64,
}

/// The stripes of the filesystem that holds a file. `None` unless that is btrfs.
pub fn stripes(file: &File) -> io::Result<Option<Vec<Stripe>>> {
    if rustix::fs::fstatfs(file)?.f_type != libc::BTRFS_SUPER_MAGIC {
        return Ok(None);
    }
    let (mut stripes, mut start) = (Vec::new(), 0);
    loop {
        let mut search = Search {
            tree: CHUNK_TREE,
            objects: [CHUNK_OBJECT; 2],
            offsets: [start, u64::MAX],
            transactions: [0, u64::MAX],
            kinds: [CHUNK_ITEM; 2],
            count: 1,
            unused: [0; 9],
            items: [0; 3992],
        };
        // SAFETY: `search` has the kernel's layout and size.
        if unsafe { libc::ioctl(file.as_raw_fd(), BTRFS_IOC_TREE_SEARCH, &mut search) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if search.count == 0 {
            return Ok(Some(stripes));
        }
        let number =
            |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| search.items[at + byte]));
        let (address, length, copies) =
            (number(16), number(HEADER_BYTES), number(HEADER_BYTES + 44) as u16);
        stripes.extend((0..usize::from(copies)).map(|copy| Stripe {
            addresses: address..address + length,
            disk_offset: number(HEADER_BYTES + CHUNK_BYTES + copy * STRIPE_BYTES + 8),
        }));
        start = address + 1;
    }
}

/// Each place on the disk of an extent that FIEMAP has given.
pub fn on_disk(stripes: &[Stripe], extent: FileExtent) -> impl Iterator<Item = FileExtent> {
    stripes.iter().filter_map(move |Stripe { addresses, disk_offset }| {
        let all = &extent.disk_bytes;
        let (start, end) = (all.start.max(addresses.start), all.end.min(addresses.end));
        let place = |address: u64| disk_offset + (address - addresses.start);
        (start < end).then(|| FileExtent {
            file_offset: extent.file_offset + (start - all.start),
            disk_bytes: place(start)..place(end),
        })
    })
}
