//! Kernels from .deb files, in the layouts of Debian and Ubuntu.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crashfarm_image::{Cache, Kernel};
use tempfile::TempDir;

use crate::kernel::{RELEASE, package};
use crate::support::{Bench, assert_has, message, stdout, tool};

/// Builds packages from the files of a made-up kernel. `@` in a name stands for its release.
struct Archive {
    bench: Bench,
    /// The digest of that kernel.
    digest: String,
}

impl Archive {
    fn new() -> Archive {
        let bench = Bench::new();
        let kernel = Kernel::find(&bench.cache, Some(&package(&bench, ""))).unwrap();
        Archive { digest: kernel.digest().to_owned(), bench }
    }

    /// Each of `files` is a path in the made-up kernel, then its path in the package.
    fn deb(&self, name: &str, version: &str, depends: &str, files: &[(&str, &str)]) -> PathBuf {
        let path = |name: &str| self.bench.path(&name.replace('@', RELEASE));
        let tree = format!("trees/{name}_{version}");
        for (from, to) in files {
            let (from, to) = (path(&format!("package/{from}")), path(&format!("{tree}/{to}")));
            stdout(tool("cp").arg("-r").arg(from).arg(to));
        }
        let control = format!(
            "Package: {name}\nVersion: {version}\nDepends: {depends}\nArchitecture: all\n\
             Maintainer: nobody\nDescription: test\n"
        );
        fs::write(path(&format!("{tree}/DEBIAN/control")), control.replace('@', RELEASE)).unwrap();
        let deb = path(&format!("debs/{name}_{version}_all.deb"));
        stdout(tool("dpkg-deb").args(["--nocheck", "-Zgzip", "-b"]).arg(path(&tree)).arg(&deb));
        deb
    }

    /// Debian's image, binary, base and modules packages.
    fn split(&self) -> [PathBuf; 4] {
        let all =
            "dracut | initramfs-tools, linux-base-@ (= 1), linux-binary-@ (= 1), linux-modules-@";
        let base = [
            ("boot/config-@", "usr/lib/modules/@/config"),
            ("lib/modules/@/modules.builtin", "usr/lib/modules/@/modules.builtin"),
        ];
        let binary = [("boot/vmlinuz", "usr/lib/modules/@/vmlinuz")];
        let modules = [("lib/modules/@/kernel", "usr/lib/modules/@/kernel")];
        [
            self.deb("linux-image-@", "1", all, &[]),
            self.deb("linux-binary-@", "1", "linux-base-@ (= 1)", &binary),
            self.deb("linux-base-@", "1", "kmod", &base),
            self.deb("linux-modules-@", "1", "kmod, linux-base-@ (= 1)", &modules),
        ]
    }

    #[track_caller]
    fn assert_finds(&self, choice: &Path) {
        let kernel = Kernel::find(&self.bench.cache, Some(choice)).unwrap();
        assert_eq!(kernel.digest(), self.digest, "{}", choice.display());
    }

    #[track_caller]
    fn assert_refuses(&self, choice: &Path, reason: &str) {
        let refusal = message(Kernel::find(&self.bench.cache, Some(choice)));
        assert_has(&refusal, &reason.replace('@', RELEASE));
    }
}

#[test]
fn any_split_package_or_their_folder_gives_the_kernel() {
    let archive = Archive::new();
    let (debs, folder) = (archive.split(), archive.bench.path("debs"));
    archive.deb("linux-image-@-dbg", "1", "kmod", &[]);
    archive.bench.write("debs/linux-half-downloaded.deb", "!<arch>\n", 0o644);
    debs.iter().chain([&folder]).for_each(|choice| archive.assert_finds(choice));

    // The image package is empty, so it is not needed.
    fs::remove_file(&debs[0]).unwrap();
    archive.assert_finds(&folder);

    archive.deb("linux-base-1.0.0-other", "1", "kmod", &[]);
    archive.assert_refuses(&folder, "more than one kernel");
    archive.assert_finds(&debs[1]);
}

#[test]
fn exactly_the_missing_packages_are_named() {
    let archive = Archive::new();
    let debs = archive.split();
    let [image, binary, base, modules] = &debs;
    for (index, (present, missing)) in [
        (&[image][..], "linux-base-@, linux-binary-@, linux-modules-@"),
        (&[binary], "linux-base-@, linux-modules-@"),
        (&[base], "linux-binary-@, linux-modules-@"),
        (&[modules], "linux-base-@, linux-binary-@"),
        (&[image, binary, modules], "linux-base-@"),
    ]
    .into_iter()
    .enumerate()
    {
        let folder = archive.bench.path(&format!("some-{index}"));
        fs::create_dir(&folder).unwrap();
        stdout(tool("cp").args(present).arg(&folder));
        let reason = format!("it lacks {missing}; download version 1 of each");
        archive.assert_refuses(&folder.join(present[0].file_name().unwrap()), &reason);
        archive.assert_refuses(&folder, &reason);
    }

    // Neither a damaged package nor one of another version stands in.
    fs::write(base, "!<arch>\n").unwrap();
    archive.deb("linux-base-@", "2", "kmod", &[]);
    archive.assert_refuses(binary, "it lacks linux-base-@;");
    archive.assert_refuses(binary, "cannot read linux-base-@_1_all.deb");

    let meta = archive.deb("linux-image-cloud-amd64", "1", "linux-image-@ (= 1)", &[]);
    archive.assert_refuses(&meta, "give linux-image-@, which it depends on");
    archive.assert_refuses(&archive.bench.path("trees"), "it holds no kernel package");
}

#[test]
fn ubuntus_two_packages_need_each_other() {
    let archive = Archive::new();
    let vmlinuz = [("boot/vmlinuz", "boot/vmlinuz-@")];
    let image = archive.deb("linux-image-unsigned-@", "1+1", "linux-modules-@", &vmlinuz);
    archive.assert_refuses(&image, "it lacks linux-modules-@;");
    let files = [("lib", "lib"), ("boot/config-@", "boot/config-@")];
    let modules = archive.deb("linux-modules-@", "1", "kmod", &files);
    archive.assert_finds(&image);
    archive.assert_finds(&modules);
    fs::remove_file(image).unwrap();
    archive.assert_refuses(&modules, "it lacks linux-image-@;");
}

#[test]
fn a_whole_kernel_in_one_package_needs_no_other() {
    let archive = Archive::new();
    let files = [("lib", "lib"), ("boot", "boot")];
    archive.assert_finds(&archive.deb("linux-image-@-unsigned", "1", "linux-base (>= 4)", &files));
    archive.assert_finds(&archive.bench.path("debs"));
}

/// apt is pointed at a folder of packages through the environment, so the test runs itself again.
#[test]
fn the_default_kernel_may_be_split_and_is_fetched_again_if_purged() {
    const DIGEST: &str = "CRASHFARM_TEST_DIGEST";
    if let Ok(digest) = env::var(DIGEST) {
        let cache = Cache::open().unwrap();
        let kernel = Kernel::find(&cache, None).unwrap();
        assert_eq!(kernel.digest(), digest);
        fs::remove_file(kernel.dir.join("xfs.ko")).unwrap();
        assert_eq!(
            Kernel::open(&Kernel::find(&cache, None).unwrap().dir).unwrap().digest(),
            digest
        );
        return;
    }
    let archive = Archive::new();
    let depends = "linux-base-cloud-amd64, linux-image-@ (= 1), linux-modules-cloud-amd64";
    let meta = archive.deb("linux-image-cloud-amd64", "1", depends, &[]);
    let home = TempDir::new().unwrap();
    let config = apt_repository(home.path(), archive.split().iter().chain([&meta]));
    let report = stdout(
        Command::new(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env("APT_CONFIG", config)
            .env("CRASHFARM_CACHE", home.path().join("crashfarm"))
            .env(DIGEST, &archive.digest),
    );
    assert_has(&report, "1 passed");
}

/// Makes a repository of `debs` in `home`, and returns a configuration in which apt knows no other.
fn apt_repository<'a>(home: &Path, debs: impl Iterator<Item = &'a PathBuf>) -> PathBuf {
    let mut index = String::new();
    for deb in debs {
        let name = deb.file_name().unwrap().to_str().unwrap();
        let bytes = fs::copy(deb, home.join(name)).unwrap();
        let control = stdout(tool("dpkg-deb").arg("-f").arg(deb));
        let hash = &stdout(tool("sha256sum").arg(name).current_dir(home))[..64];
        index += &format!("{control}\nFilename: ./{name}\nSize: {bytes}\nSHA256: {hash}\n\n");
    }
    for folder in ["etc/apt", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"] {
        fs::create_dir_all(home.join(folder)).unwrap();
    }
    let top = home.display();
    for (name, text) in [
        ("Packages", index),
        ("status", String::new()),
        ("etc/apt/sources.list", format!("deb [trusted=yes] copy:{top} ./\n")),
        ("config", format!("Dir \"{top}\"; Dir::State::status \"{top}/status\";\n")),
    ] {
        fs::write(home.join(name), text).unwrap();
    }
    stdout(tool("apt-get").arg("update").env("APT_CONFIG", home.join("config")));
    home.join("config")
}
