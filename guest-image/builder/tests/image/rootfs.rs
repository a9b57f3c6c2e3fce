//! A user's own root filesystem, and host programs beside it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crashfarm_image::RootSpec;
use tar::{Builder, EntryType, Header};

use crate::kernel::pack;
use crate::programs::program_with_library;
use crate::support::{Bench, assert_has, spec};

const LOADER: &str = "lib64/ld-linux-x86-64.so.2";
const LIBC: &str = "lib/x86_64-linux-gnu/libc.so.6";

/// A name, a type, a mode, an owner, and the contents or a link's target.
type Member<'a> = (&'a str, EntryType, u32, u64, &'a str);

fn tar(members: &[Member]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for &(name, kind, mode, owner, text) in members {
        let mut header = Header::new_gnu();
        // Written directly, since the library refuses the names that we must refuse too.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner);
        header.set_gid(owner + 1);
        header.set_mtime(0);
        let contents = if kind.is_file() { text } else { "" };
        header.set_size(contents.len() as u64);
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_link_name(text).unwrap();
        }
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn on(rootfs: &Path, spec: RootSpec) -> RootSpec {
    RootSpec { rootfs: Some(rootfs.to_owned()), ..spec }
}

#[test]
fn a_tar_keeps_its_owners_modes_and_links() {
    let bench = Bench::new();
    let archive = tar(&[
        ("./", EntryType::Directory, 0o700, 0, ""),
        ("./etc/passwd", EntryType::Regular, 0o644, 0, "tester:x:1000:77::/:/bin/sh"),
        ("./etc/hosts", EntryType::Regular, 0o644, 0, ""),
        ("./etc/shadow", EntryType::Regular, 0o000, 0, "secret"),
        ("./srv/", EntryType::Directory, 0o2775, 70_000, ""),
        ("./srv/first", EntryType::Regular, 0o4755, 5, "#!/bin/sh\necho ran"),
        ("./srv/second", EntryType::Link, 0o4755, 5, "./srv/first"),
        ("./usr/bin/tool", EntryType::Symlink, 0o777, 0, "/srv/second"),
        ("./dev/null", EntryType::Char, 0o666, 0, ""),
    ]);
    for format in ["plain", "gz", "xz", "zst"] {
        let guest =
            bench.guest(&on(&bench.write(format, pack(format, &archive), 0o600), spec(&[], &[])));
        assert_eq!(
            guest.run("tool; id -un; grep :77: /etc/group; cat /etc/hosts"),
            "ran\ntester\ntester:x:77:\n127.0.0.1 localhost"
        );
        assert_eq!(guest.stat("/etc/shadow"), "0000 0:1");
        assert_eq!(guest.stat("/srv"), "02775 70000:70001");
        assert_eq!(guest.stat("/srv/second"), "04755 5:6");
    }
}

#[test]
fn a_link_in_a_tar_leads_into_the_guest_not_the_host() {
    let bench = Bench::new();
    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().to_str().unwrap();
    let archive = tar(&[
        ("door", EntryType::Symlink, 0o777, 0, target),
        ("door/file", EntryType::Regular, 0o644, 0, "inside"),
    ]);
    let guest = bench.guest(&on(&bench.write("tar", archive, 0o600), spec(&[], &[])));
    assert_eq!(guest.run(&format!("cat {target}/file")), "inside");
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[test]
fn a_bad_tar_is_refused_with_the_reason() {
    let bench = Bench::new();
    let refusal =
        |bytes: &[u8]| bench.refusal(&on(&bench.write("tar", bytes, 0o600), spec(&[], &[])));
    let file = |name| tar(&[(name, EntryType::Regular, 0o644, 0, "contents")]);
    assert_has(&refusal(&file("../up")), "must not hold `..`");
    assert_has(&refusal(&file("file")[..515]), "cut short");
    assert_has(&refusal(&[b'x'; 2000]), "not a whole tar");
    assert_has(&refusal(b""), "empty");
    assert_has(&refusal(&tar(&[("a", EntryType::Link, 0, 0, "/etc/passwd")])), "not in the tar");
    assert_has(
        &refusal(&tar(&[
            ("a", EntryType::Symlink, 0, 0, "a"),
            ("a/b", EntryType::Regular, 0, 0, ""),
        ])),
        "loop",
    );
}

#[test]
fn an_images_layers_are_refused_as_a_tar_and_as_a_folder() {
    for mark in ["oci-layout", "manifest.json"] {
        let bench = Bench::new();
        bench.write(&format!("image/{mark}"), "{}", 0o644);
        bench.write("image/blobs/sha256/00", "a layer", 0o644);
        let archive = tar(&[(mark, EntryType::Regular, 0o644, 0, "{}")]);
        for rootfs in [bench.write("tar", archive, 0o600), bench.path("image")] {
            let refusal = bench.refusal(&on(&rootfs, spec(&[], &[])));
            assert_has(&refusal, "it holds an image's layers");
            assert_has(&refusal, "docker export");
        }
        // A real root may have a file of that name.
        bench.write("image/etc/hostname", "guest", 0o644);
        let guest = bench.guest(&on(&bench.path("image"), spec(&[], &[])));
        assert_eq!(guest.run(&format!("cat /{mark}")), "{}");
    }
}

#[test]
fn host_programs_neither_use_nor_touch_the_rootfs_libc() {
    let bench = Bench::new();
    let theirs = [LOADER, LIBC, "etc/ld.so.cache"];
    for name in theirs {
        bench.write(&format!("root/{name}"), "another libc", 0o700);
    }
    let pinned = bench.compile("pinned", "int main() {}", &["-Wl,-rpath,/lib/x86_64-linux-gnu"]);
    let guest = bench.guest(&on(&bench.path("root"), spec(&["gzip"], &[("/pinned", &pinned)])));
    assert_has(&guest.run("/pinned; gzip --version"), "Free Software Foundation");
    for name in theirs {
        assert_eq!(guest.run(&format!("cat /{name}")), "another libc");
    }
}

#[test]
fn a_program_built_for_the_rootfs_runs_on_its_libraries() {
    let bench = Bench::new();
    for name in [LOADER, LIBC] {
        fs::copy(Path::new("/").join(name), bench.path(&format!("root/{name}"))).unwrap();
    }
    let ask = program_with_library(&bench, 7, &[]);
    fs::copy(bench.path("app/lib/libanswer.so"), bench.path("root/lib/libanswer.so")).unwrap();
    symlink("/ask", bench.path("root/bin/ask")).unwrap();
    assert_eq!(bench.guest(&on(&bench.path("root"), spec(&[], &[("/ask", &ask)]))).run("ask"), "7");
}

#[test]
fn a_host_library_that_is_too_old_does_not_count() {
    let bench = Bench::new();
    let library = |version: &str| {
        bench.write("versions", format!("{version} {{ global: *; }};"), 0o600);
        bench.compile(
            "libv.so",
            "int answer() { return 0; }",
            &["-shared", "-fPIC", "-Wl,--version-script=versions"],
        )
    };
    library("NEW");
    let ask = bench.compile(
        "ask",
        "int answer(); int main() { return answer(); }",
        &["-L.", "-lv", "-Wl,-rpath,$ORIGIN"],
    );
    library("OLD");
    assert_has(&bench.refusal(&spec(&[], &[("/ask", &ask)])), "libv.so with NEW");
}

#[test]
fn a_clash_with_the_rootfs_is_refused() {
    let bench = Bench::new();
    bench.write("root/usr/lib/libanswer.so", "theirs", 0o644);
    let ask = program_with_library(&bench, 1, &["-Wl,-rpath,$ORIGIN/../lib"]);
    let refusal = bench.refusal(&on(&bench.path("root"), spec(&[], &[("/usr/bin/ask", &ask)])));
    assert_has(&refusal, "the rootfs has a different one");
}
