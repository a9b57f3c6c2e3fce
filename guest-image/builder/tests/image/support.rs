//! Builds fixtures, and runs commands inside a root image by unpacking it and entering it.
//!
//! Only root can become another user, so modes and owners are also read from the image itself.

use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crashfarm_image::{Cache, Layer, RootForm, RootImage, RootSpec, build_root, find_program};
use tempfile::TempDir;

const GUEST_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.crashfarm/bin";
const AS_USER_1000: [&str; 2] = ["--map-user=1000", "--map-group=1000"];

/// A private folder with an awkward name, and a cache inside it.
pub struct Bench {
    dir: TempDir,
    pub cache: Cache,
}

impl Bench {
    pub fn new() -> Bench {
        let dir = TempDir::with_prefix("café, crème ").unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o700)).unwrap();
        let cache = Cache::at(&dir.path().join("cache?")).unwrap();
        Bench { dir, cache }
    }

    /// A path in the folder, with the folders above it made.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>, mode: u32) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    /// Compiles C. Paths in `flags` are relative to the folder.
    pub fn compile(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        let (source, output) = (self.write("source.c", source, 0o600), self.path(name));
        stdout(
            tool("cc").arg(source).arg("-o").arg(&output).args(flags).current_dir(self.dir.path()),
        );
        output
    }

    pub fn guest(&self, spec: &RootSpec) -> Guest {
        let guest = Guest {
            image: build_root(&self.cache, spec, RootForm::Image).unwrap(),
            dir: TempDir::new().unwrap(),
        };
        stdout(guest.e2fs_tool("e2fsck").arg("-fn"));
        guest.unpack_into(&guest);
        guest
    }

    pub fn refusal(&self, spec: &RootSpec) -> String {
        message(build_root(&self.cache, spec, RootForm::Image))
    }
}

pub struct Guest {
    pub image: RootImage,
    dir: TempDir,
}

impl Guest {
    /// Where the host keeps a file that is served beside the image, if it is such a one.
    fn given(&self, path: &Path) -> Option<(PathBuf, String)> {
        let (view, path) = (self.image.served.as_ref()?, Path::new("/").join(path));
        let source = view.source(Layer::Given, &path);
        let meta = view.has(Layer::Given).then(|| source.symlink_metadata().ok())??;
        let it = view.ownership(Layer::Given, &path, &meta);
        Some((source, format!("0{:03o} {}:{}", it.mode & 0o7777, it.owner.0, it.owner.1)))
    }

    /// Lays this image's files, and those that are served beside it, over those of `base`.
    pub fn unpack_into(&self, base: &Guest) {
        let layer = TempDir::new().unwrap();
        self.debugfs(&format!("rdump / \"{}\"", layer.path().display()));
        if let Some((given, _)) = self.given("/".as_ref()) {
            stdout(tool("cp").arg("-afT").arg(&given).arg(base.dir.path()));
            let files = stdout(tool("find").arg(given).args(["-type", "f", "-printf", "%P\\0"]));
            for path in files.split_terminator('\0') {
                let mode =
                    u32::from_str_radix(self.stat(path).split(' ').next().unwrap(), 8).unwrap();
                fs::set_permissions(base.file(path), Permissions::from_mode(mode)).unwrap();
            }
        }
        stdout(tool("cp").args(["-alfT"]).arg(layer.path()).arg(base.dir.path()));
        // debugfs drops the sticky bit, and a test may not make devices.
        let _ = fs::set_permissions(base.file("tmp"), Permissions::from_mode(0o1777));
        fs::set_permissions(base.dir.path(), Permissions::from_mode(0o755)).unwrap();
        if base.file("dev").is_dir() {
            for (device, bytes) in [("dev/null", 0), ("dev/urandom", 4096)] {
                fs::write(base.file(device), vec![7; bytes]).unwrap();
                fs::set_permissions(base.file(device), Permissions::from_mode(0o666)).unwrap();
            }
        }
    }

    pub fn file(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    /// Runs a script as the user with id 1000, and returns what it printed.
    pub fn run(&self, script: &str) -> String {
        let mut command;
        if rustix::process::geteuid().is_root() {
            command = tool("chroot");
            command.arg("--userspec=1000:1000").arg(self.dir.path());
        } else {
            let unshare = find_program("unshare").unwrap();
            require_user_namespaces(&unshare);
            command = Command::new(unshare);
            command.args(AS_USER_1000).arg("--root").arg(self.dir.path());
        }
        stdout(command.env_clear().env("PATH", GUEST_PATH).args(["/bin/sh", "-e", "-c", script]))
    }

    /// The mode and owner of a path in the image, as `0755 0:0`.
    pub fn stat(&self, path: impl AsRef<Path>) -> String {
        if let Some((_, stat)) = self.given(path.as_ref()).filter(|it| !it.0.is_dir()) {
            return stat;
        }
        let text = self.debugfs(&format!(
            "stat \"{}\"",
            path.as_ref().display().to_string().replace('"', "\"\"")
        ));
        let field =
            |name| text.split_whitespace().skip_while(|word| *word != name).nth(1).expect(&text);
        format!("{} {}:{}", field("Mode:"), field("User:"), field("Group:"))
    }

    fn debugfs(&self, request: &str) -> String {
        stdout(self.e2fs_tool("debugfs").args(["-R", request]))
    }

    fn e2fs_tool(&self, name: &str) -> Command {
        let mut command = tool(name);
        command
            .current_dir(self.image.path.parent().unwrap())
            .arg(self.image.path.file_name().unwrap());
        command
    }
}

/// Fails with the cause and the cure unless this user may enter a folder as if it were the root.
fn require_user_namespaces(unshare: &Path) {
    let output = Command::new(unshare).args(AS_USER_1000).args(["--root=/", "true"]).output();
    let output = output.unwrap();
    assert!(
        output.status.success(),
        "this test needs root or user namespaces, and this user may not make one: {}\n\
         Where AppArmor forbids them, as on Ubuntu 24.04, run \
         `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, set \
         kernel.unprivileged_userns_clone to 1 and user.max_user_namespaces above 0.",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
}

#[test]
#[should_panic(expected = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0")]
fn forbidden_user_namespaces_fail_with_the_cure() {
    require_user_namespaces(&find_program("false").unwrap());
}

pub fn tool(name: &str) -> Command {
    Command::new(find_program(name).unwrap())
}

#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

#[track_caller]
pub fn message<T: Debug>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

/// A spec with one ordinary user, whose id will be 1000.
pub fn spec(programs: &[&str], files: &[(&str, &Path)]) -> RootSpec {
    RootSpec {
        programs: programs.iter().map(|&name| name.to_owned()).collect(),
        files: files.iter().map(|&(guest, host)| (guest.into(), host.into())).collect(),
        users: vec!["tester".to_owned()],
        ..RootSpec::default()
    }
}
