//! Sparse files in a rootfs, packed by GNU tar in each of its formats.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crashfarm_image::{Layer, RootForm, build_root};

use crate::rootfs::on;
use crate::support::{Bench, assert_has, spec, stdout, tool};

const FORMATS: [&[&str]; 4] = [
    &["--format=pax", "--sparse-version=0.0"],
    &["--format=pax", "--sparse-version=0.1"],
    &["--format=pax", "--sparse-version=1.0"],
    &["--format=oldgnu"],
];

/// Writes a file below `root` that holds each of `offsets`, in digits, at that offset.
fn write_sparse(bench: &Bench, name: &str, bytes: u64, offsets: impl IntoIterator<Item = u64>) {
    let file = File::create(bench.path(&format!("root/{name}"))).unwrap();
    file.set_len(bytes).unwrap();
    for offset in offsets {
        file.write_all_at(offset.to_string().as_bytes(), offset).unwrap();
    }
}

fn pack(bench: &Bench, format: &[&str]) -> PathBuf {
    let tar = bench.path("root.tar");
    let root = bench.path("root");
    stdout(tool("tar").args(format).arg("-cSf").arg(&tar).arg("-C").arg(root).arg("."));
    assert!(fs::metadata(&tar).unwrap().len() < 1 << 20, "tar found no holes");
    tar
}

#[test]
fn every_format_gives_the_same_files() {
    let bench = Bench::new();
    let long_name = format!("opt/{}", "long".repeat(40));
    write_sparse(&bench, "opt/middle", (1 << 20) + 7, [500_000]);
    write_sparse(&bench, "opt/hole", 1 << 20, []);
    write_sparse(&bench, &long_name, 1_000_006, [0, 999_999]);
    // Its map is longer than one block of the tar.
    write_sparse(&bench, "opt/many", 2 << 20, (0..60).map(|piece| piece * 32_768));
    fs::hard_link(bench.path("root/opt/middle"), bench.path("root/opt/link")).unwrap();
    for format in FORMATS {
        let guest = bench.guest(&on(&pack(&bench, format), spec(&[], &[])));
        assert_eq!(fs::read_dir(guest.file("opt")).unwrap().count(), 5, "{format:?}");
        for name in ["opt/middle", "opt/hole", "opt/many", "opt/link", &long_name] {
            let original = fs::read(bench.path(&format!("root/{name}"))).unwrap();
            assert!(fs::read(guest.file(name)).unwrap() == original, "{name} in {format:?}");
        }
    }
}

#[test]
fn holes_take_no_room_in_the_cache() {
    const OFFSET: u64 = 5 << 30;
    let bench = Bench::new();
    write_sparse(&bench, "lastlog", OFFSET + (1 << 20), [OFFSET]);
    for rootfs in [pack(&bench, FORMATS[2]), bench.path("root")] {
        let built =
            build_root(&bench.cache, &on(&rootfs, spec(&[], &[])), RootForm::Image).unwrap();
        assert!(fs::metadata(&built.path).unwrap().len() < 32 << 20);
        let file = fs::File::open(built.served.unwrap().source(Layer::Given, "/lastlog".as_ref()))
            .unwrap();
        let (meta, mut bytes) = (file.metadata().unwrap(), [0; 11]);
        assert_eq!((meta.len(), meta.blocks() < 4096), (OFFSET + (1 << 20), true));
        file.read_exact_at(&mut bytes, OFFSET).unwrap();
        assert_eq!(&bytes, b"5368709120\0");
    }
}

#[test]
fn a_map_that_cannot_be_followed_is_refused() {
    let bench = Bench::new();
    write_sparse(&bench, "opt/sp", 2 << 20, [1 << 20]);
    for (format, right, wrong) in [
        (FORMATS[2], "sparse.major=1", "sparse.major=2"),
        (FORMATS[2], "realsize=2097152", "realsize=1000000"),
        (FORMATS[2], "\n1048576\n", "\n10485x6\n"),
        (FORMATS[1], "sparse.map=", "sparse.mop="),
        (FORMATS[0], "sparse.offset=1048576", "sparse.offset=3048576"),
    ] {
        let mut tar = fs::read(pack(&bench, format)).unwrap();
        let at = tar.windows(right.len()).position(|bytes| bytes == right.as_bytes()).expect(right);
        tar[at..at + wrong.len()].copy_from_slice(wrong.as_bytes());
        let refusal = bench.refusal(&on(&bench.write("bad.tar", tar, 0o600), spec(&[], &[])));
        assert_has(&refusal, "cannot unpack ./opt/sp: it is a sparse file");
        assert_has(&refusal, "without --sparse");
    }
}
