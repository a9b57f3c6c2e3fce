//! Kernels and the initramfs, from tiny made-up kernels in each format that distributions use.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crashfarm_image::{Kernel, initramfs};

use crate::support::{Bench, assert_has, message, stdout, tool};

pub const RELEASE: &str = "9.9.0-test";
const PVH_NOTE: &str = r#"asm(".section .note.Xen,\"a\",@note; .balign 4; .long 4, 4, 18; .asciz \"Xen\"; .long 0; .text");"#;
const SIGNATURE: &[u8] = b"sign\0\0\0\0\0\0\0\0\0\0\0\x04~Module signature appended~\n";

pub fn pack(format: &str, bytes: &[u8]) -> Vec<u8> {
    match format {
        "gz" => {
            let mut writer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            writer.write_all(bytes).unwrap();
            writer.finish().unwrap()
        }
        "xz" => {
            let mut writer =
                lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0))
                    .unwrap();
            writer.write_all(bytes).unwrap();
            writer.finish().unwrap()
        }
        "zst" => zstd::encode_all(bytes, 1).unwrap(),
        "lz4" => {
            let block = lz4_flex::block::compress(bytes);
            [&b"\x02\x21\x4c\x18"[..], &(block.len() as u32).to_le_bytes(), &block].concat()
        }
        _ => bytes.to_vec(),
    }
}

fn vmlinux(bench: &Bench, note: &str) -> Vec<u8> {
    fs::read(bench.compile(
        "vmlinux",
        &format!("{note} void _start(void) {{}}"),
        &["-nostdlib", "-static"],
    ))
    .unwrap()
}

fn write_bzimage(bench: &Bench, format: &str, elf: &[u8]) -> PathBuf {
    let mut payload = pack(format, elf);
    if format != "gz" {
        payload.extend((elf.len() as u32).to_le_bytes());
    }
    let mut setup = vec![0; 1024];
    let mut set = |at: usize, bytes: &[u8]| setup[at..at + bytes.len()].copy_from_slice(bytes);
    set(0x1f1, &[1]);
    set(0x202, b"HdrS");
    set(0x20e, &[0, 1]);
    set(0x24c, &(payload.len() as u32).to_le_bytes());
    set(0x300, format!("{RELEASE} (somebody)").as_bytes());
    bench.write("package/boot/vmlinuz", [setup, payload].concat(), 0o644)
}

/// An unpacked package that has xfs as a module and no btrfs. Returns its vmlinuz.
pub fn package(bench: &Bench, config: &str) -> PathBuf {
    let dir = format!("package/lib/modules/{RELEASE}");
    let built_in = ["virtio_mmio", "virtio_net", "virtio_console", "overlay", "ext4"]
        .map(|name| format!("kernel/{name}.ko\n"));
    bench.write(&format!("{dir}/modules.builtin"), built_in.concat(), 0o644);
    for (file, info) in [
        ("virtio_blk.ko", "depends=virtio-ring"),
        ("virtio-ring.ko.gz", "depends="),
        ("xfs.ko.xz", "depends=libcrc32c"),
        ("libcrc32c.ko.zst", "depends=\\0softdep=pre: crc32c"),
        ("crc32c_generic.ko", "depends="),
        ("unused.ko", "depends="),
    ] {
        let source = format!(
            r#"asm(".section .modinfo; .asciz \"{}\"; .section .BTF; .long 0; .text");"#,
            info.replace('\\', "\\\\")
        );
        let module =
            [&fs::read(bench.compile("module", &source, &["-c"])).unwrap(), SIGNATURE].concat();
        bench.write(
            &format!("{dir}/kernel/{file}"),
            pack(file.rsplit('.').next().unwrap(), &module),
            0o644,
        );
    }
    bench.write(&format!("package/boot/config-{RELEASE}"), config, 0o644);
    write_bzimage(bench, "lz4", &vmlinux(bench, PVH_NOTE))
}

fn unpack_cpio(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut archive = File::open(path).unwrap();
    loop {
        let mut reader = cpio::NewcReader::new(archive).unwrap();
        if reader.entry().is_trailer() {
            return files;
        }
        let bytes = files.entry(reader.entry().name().to_owned()).or_default();
        reader.read_to_end(bytes).unwrap();
        archive = reader.finish().unwrap();
    }
}

fn has_btf(module: &[u8]) -> bool {
    let elf = goblin::elf::Elf::parse(module).unwrap();
    elf.section_headers.iter().any(|section| &elf.shdr_strtab[section.sh_name] == ".BTF")
}

#[test]
fn the_image_is_the_elf_inside_if_that_can_boot() {
    let bench = Bench::new();
    package(&bench, "");
    let image =
        |file: &Path| fs::read(Kernel::find(&bench.cache, Some(file)).unwrap().image()).unwrap();
    for format in ["lz4", "gz", "xz", "zst"] {
        let elf = [vmlinux(&bench, PVH_NOTE), format.into()].concat();
        assert!(image(&write_bzimage(&bench, format, &elf)) == elf, "{format}");
    }
    let plain = write_bzimage(&bench, "gz", &vmlinux(&bench, ""));
    assert!(image(&plain) == fs::read(&plain).unwrap());
}

#[test]
fn the_initramfs_holds_init_and_the_modules_in_load_order() {
    let bench = Bench::new();
    let kernel = Kernel::find(&bench.cache, Some(&package(&bench, ""))).unwrap();
    assert_eq!(kernel.release, RELEASE);
    assert!(!kernel.dir.join("unused.ko").exists());
    let init = bench.compile("init", "int main() {}", &[]);
    let build = |filesystems: &[&str]| initramfs(&bench.cache, &kernel, &init, filesystems);

    let first = build(&["xfs", "ext4"]).unwrap();
    let files = unpack_cpio(&first);
    let modules: Vec<_> = files.keys().filter_map(|name| name.strip_prefix("modules/")).collect();
    assert_eq!(
        modules,
        [
            "00-virtio_ring.ko",
            "01-virtio_blk.ko",
            "02-crc32c_generic.ko",
            "03-libcrc32c.ko",
            "04-xfs.ko"
        ]
    );
    let xfs = &files["modules/04-xfs.ko"];
    assert!(!xfs.ends_with(SIGNATURE) && !has_btf(xfs));
    assert!(files["init"] == fs::read(&init).unwrap());
    for name in ["dev/console", "lib64/ld-linux-x86-64.so.2", ".crashfarm/lib/libc.so.6"] {
        assert!(files.contains_key(name), "{name}");
    }

    assert_eq!(build(&["xfs"]).unwrap(), first);
    bench.compile("init", "int main() { return 1; }", &[]);
    assert_ne!(build(&["xfs"]).unwrap(), first);
    assert_has(&message(build(&["btrfs"])), "has no btrfs");
    assert_has(&message(build(&["zfs"])), "unknown filesystem zfs");
}

#[test]
fn the_initramfs_is_whole_pages_whatever_it_holds() {
    let bench = Bench::new();
    let kernel = Kernel::find(&bench.cache, Some(&package(&bench, ""))).unwrap();
    let program = fs::read(bench.compile("init", "int main() {}", &[])).unwrap();
    for extra_bytes in [0, 1000, 3500] {
        let contents = [program.clone(), vec![1; extra_bytes]].concat();
        let init = bench.write("init", &contents, 0o755);
        let archive = initramfs(&bench.cache, &kernel, &init, &[]).unwrap();
        assert_eq!(fs::metadata(&archive).unwrap().len() % 4096, 0);
        assert!(unpack_cpio(&archive)["init"] == contents);
    }
}

#[test]
fn a_deb_that_enforces_signatures_keeps_its_modules_whole() {
    let bench = Bench::new();
    package(&bench, "CONFIG_MODULE_SIG_FORCE=y\n");
    let control = "Package: linux-image-test\nVersion: 1\nArchitecture: amd64\nMaintainer: nobody\nDescription: test\n";
    bench.write("package/DEBIAN/control", control, 0o644);
    let deb = bench.path("kernel.deb");
    stdout(
        tool("dpkg-deb").args(["--nocheck", "-Zgzip", "-b"]).arg(bench.path("package")).arg(&deb),
    );
    let kernel = Kernel::find(&bench.cache, Some(&deb)).unwrap();
    let xfs = fs::read(kernel.dir.join("xfs.ko")).unwrap();
    assert!(xfs.ends_with(SIGNATURE) && has_btf(&xfs));
    assert_eq!(Kernel::find(&bench.cache, Some(&deb)).unwrap().dir, kernel.dir);
}

#[test]
fn a_copied_folder_opens_but_is_not_trusted() {
    let bench = Bench::new();
    let kernel = Kernel::find(&bench.cache, Some(&package(&bench, ""))).unwrap();
    let copy = bench.path("copy");
    stdout(tool("cp").arg("-r").arg(&kernel.dir).arg(&copy));
    assert_eq!(Kernel::open(&copy).unwrap().digest(), kernel.digest());

    fs::write(copy.join("xfs.ko"), "changed").unwrap();
    assert_ne!(Kernel::open(&copy).unwrap().digest(), kernel.digest());

    fs::remove_file(copy.join("xfs.ko")).unwrap();
    symlink(bench.write("outside.ko", "", 0o600), copy.join("xfs.ko")).unwrap();
    assert_has(&message(Kernel::open(&copy)), "must be a plain file");

    let manifest = fs::read_to_string(copy.join("manifest")).unwrap();
    fs::write(copy.join("manifest"), manifest.replace(" xfs", " ../outside")).unwrap();
    assert_has(&message(Kernel::open(&copy)), "not a kernel manifest");
}

#[test]
fn a_wrong_choice_says_what_is_wrong() {
    let bench = Bench::new();
    let refusal = |file: &Path| message(Kernel::find(&bench.cache, Some(file)));
    assert_has(&refusal(&bench.path("absent")), "absent");
    assert_has(&refusal(&bench.write("notes", "text", 0o644)), "not an x86-64 Linux kernel");
    assert_has(&refusal(&write_bzimage(&bench, "gz", b"")), "found no modules");

    let vmlinuz = package(&bench, "");
    File::options().write(true).open(&vmlinuz).unwrap().set_len(1030).unwrap();
    assert_has(&refusal(&vmlinuz), "cut short");
    fs::remove_file(bench.path(&format!("package/lib/modules/{RELEASE}/kernel/virtio_blk.ko")))
        .unwrap();
    assert_has(&refusal(&vmlinuz), "has no virtio_blk");
}
