//! Says how to install a program, in the terms of the host's distribution.

use std::fs;

use crate::arch::{FIRMWARE, IS_ARM64, QEMU, pick};

const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];
/// The releases of Debian and Ubuntu whose QEMU is older than 7.2.
const OLD_QEMU_RELEASES: [&str; 3] = ["bullseye", "focal", "jammy"];
const OTHER_QEMU: &str = "build QEMU 7.2 or later from source, or use a container or another host";
/// The programs that RHEL and its rebuilds leave to the EPEL repository.
const IN_EPEL: [&str; 5] = ["busybox", "mkfs.btrfs", "btrfs", "dpkg-deb", "dash"];

/// Distributions that share a package manager and the names of their packages.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Debian,
    Fedora,
    Rhel,
    Arch,
    Suse,
    Alpine,
}

/// Returns a clause that says how to get `program` on this host, such as "install it with
/// `sudo apt-get install git`". It also knows `qboot.rom` and PostgreSQL's module `amcheck`.
pub fn how_to_install(program: &str) -> String {
    let os_release = OS_RELEASE.iter().find_map(|path| fs::read_to_string(path).ok());
    hint(&os_release.unwrap_or_default(), program)
}

fn hint(os_release: &str, program: &str) -> String {
    let mut ids = ["ID", "ID_LIKE"].into_iter().flat_map(|key| words(os_release, key));
    let Some(family) = ids.find_map(Family::of) else {
        return neutral_hint(program).to_owned();
    };
    if family == Family::Rhel && program == QEMU && IS_ARM64 {
        return format!("{OTHER_QEMU}, since RHEL, Rocky and Alma have no {QEMU}");
    } else if family == Family::Rhel && [QEMU, FIRMWARE].contains(&program) {
        return format!(
            "{OTHER_QEMU}, since the qemu-kvm of RHEL, Rocky and Alma has no microvm machine and no \
             {FIRMWARE}"
        );
    }
    let mut releases =
        ["VERSION_CODENAME", "UBUNTU_CODENAME"].into_iter().flat_map(|key| words(os_release, key));
    if program == QEMU && releases.any(|release| OLD_QEMU_RELEASES.contains(&release)) {
        return format!("{OTHER_QEMU}, since this distribution's own QEMU is older");
    }
    let Some(package) = family.package(program) else {
        return neutral_hint(program).to_owned();
    };
    let is_in_epel = family == Family::Rhel && IN_EPEL.contains(&program);
    let first = if is_in_epel { "enable the EPEL repository and " } else { "" };
    format!("{first}install it with `sudo {} {package}`", family.install_command())
}

fn neutral_hint(program: &str) -> &'static str {
    match program {
        QEMU => pick(
            "install QEMU 7.2 or later for x86-64, with its microvm machine",
            "install QEMU 7.2 or later for arm64",
        ),
        FIRMWARE => "install the package that holds QEMU's firmware for x86",
        "amcheck" => "install PostgreSQL's contrib modules",
        _ => "install it with your package manager",
    }
}

/// The words of one value in an os-release file.
fn words<'a>(os_release: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let value =
        os_release.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches(['"', '\'']).split_whitespace()
}

impl Family {
    fn of(id: &str) -> Option<Family> {
        Some(match id {
            "debian" | "ubuntu" => Family::Debian,
            "fedora" => Family::Fedora,
            // Oracle Linux is a rebuild of RHEL, but says only that it is like Fedora.
            "rhel" | "centos" | "rocky" | "almalinux" | "ol" => Family::Rhel,
            "arch" => Family::Arch,
            "suse" | "opensuse" | "sles" => Family::Suse,
            "alpine" => Family::Alpine,
            _ => return None,
        })
    }

    fn install_command(self) -> &'static str {
        match self {
            Family::Debian => "apt-get install",
            Family::Fedora | Family::Rhel => "dnf install",
            Family::Arch => "pacman -S",
            Family::Suse => "zypper install",
            Family::Alpine => "apk add",
        }
    }

    fn package(self, program: &str) -> Option<&str> {
        use Family::{Alpine, Arch, Debian, Fedora, Rhel, Suse};
        Some(match (program, self) {
            (QEMU, Debian) if IS_ARM64 => "qemu-system-arm",
            (QEMU, Suse) if IS_ARM64 => "qemu-arm",
            (QEMU, _) if IS_ARM64 => QEMU,
            (QEMU, Debian | Arch) => "qemu-system-x86",
            (QEMU, Suse) => "qemu-x86",
            (QEMU | FIRMWARE, Fedora) => "qemu-system-x86-core",
            (QEMU | FIRMWARE, Alpine) => "qemu-system-x86_64",
            (FIRMWARE, Debian) => "qemu-system-data",
            (FIRMWARE, Arch) => "qemu-system-x86-firmware",
            (FIRMWARE, Suse) => "qemu-microvm",

            ("debugfs" | "resize2fs", Alpine) => "e2fsprogs-extra",
            ("mke2fs" | "mkfs.ext4" | "debugfs" | "e2fsck" | "resize2fs", _) => "e2fsprogs",
            ("xfs_growfs", Alpine) => "xfsprogs-extra",
            ("mkfs.xfs" | "xfs_repair" | "xfs_growfs", _) => "xfsprogs",
            ("mkfs.btrfs" | "btrfs", Suse) => "btrfsprogs",
            ("mkfs.btrfs" | "btrfs", _) => "btrfs-progs",

            ("psql" | "pg_dump", Debian | Alpine) => "postgresql-client",
            ("postgres" | "initdb", Fedora | Rhel | Suse) => "postgresql-server",
            ("amcheck", Fedora | Rhel | Suse | Alpine) => "postgresql-contrib",
            ("psql" | "pg_dump" | "postgres" | "initdb" | "amcheck", _) => "postgresql",

            ("redis-server", Debian) => "redis-server",
            ("redis-cli" | "redis-check-aof" | "redis-check-rdb", Debian) => "redis-tools",
            ("redis-server" | "redis-cli" | "redis-check-aof" | "redis-check-rdb", _) => "redis",
            ("sqlite3", Fedora | Rhel | Arch | Alpine) => "sqlite",
            ("busybox", Debian) => "busybox-static",
            ("python3", Arch) => "python",
            ("dpkg-deb", _) => "dpkg",
            ("sqlite3" | "busybox" | "python3" | "git" | "perl", _) => program,
            ("bash" | "dash" | "strace", _) => program,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROCKY: &str = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";

    #[test]
    fn each_family_has_its_command_and_its_packages() {
        let programs = [QEMU, FIRMWARE, "git", "amcheck"];
        for (os_release, command, packages) in [
            (
                "VERSION_ID=\"24.04\"\nID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=noble",
                "apt-get install",
                ["qemu-system-x86", "qemu-system-data", "git", "postgresql"],
            ),
            (
                "ID=fedora",
                "dnf install",
                ["qemu-system-x86-core", "qemu-system-x86-core", "git", "postgresql-contrib"],
            ),
            (
                "ID_LIKE='arch'\nID=manjaro",
                "pacman -S",
                ["qemu-system-x86", "qemu-system-x86-firmware", "git", "postgresql"],
            ),
            (
                "# ID=debian\nID=\"opensuse-leap\"\nID_LIKE=\"suse opensuse\"",
                "zypper install",
                ["qemu-x86", "qemu-microvm", "git", "postgresql-contrib"],
            ),
            (
                "ID=alpine",
                "apk add",
                ["qemu-system-x86_64", "qemu-system-x86_64", "git", "postgresql-contrib"],
            ),
        ] {
            assert_eq!(
                programs.map(|program| hint(os_release, program)),
                packages.map(|package| format!("install it with `sudo {command} {package}`"))
            );
        }
    }

    #[test]
    fn rhel_is_told_that_its_own_qemu_will_not_do() {
        for os_release in [ROCKY, "ID_LIKE=\"fedora\"\nID=\"rhel\"", "ID=ol\nID_LIKE=fedora"] {
            for program in [QEMU, FIRMWARE] {
                assert_eq!(
                    hint(os_release, program),
                    "build QEMU 7.2 or later from source, or use a container or another host, since \
                     the qemu-kvm of RHEL, Rocky and Alma has no microvm machine and no qboot.rom"
                );
            }
        }
        assert_eq!(hint(ROCKY, "amcheck"), "install it with `sudo dnf install postgresql-contrib`");
        assert_eq!(
            hint(ROCKY, "busybox"),
            "enable the EPEL repository and install it with `sudo dnf install busybox`"
        );
    }

    #[test]
    fn a_release_with_an_old_qemu_is_not_sent_to_install_it() {
        let mint = "ID=linuxmint\nID_LIKE=\"ubuntu debian\"\nUBUNTU_CODENAME=jammy";
        assert!(hint(mint, QEMU).starts_with("build QEMU 7.2 or later from source"));
        assert_eq!(hint(mint, "mke2fs"), "install it with `sudo apt-get install e2fsprogs`");
    }

    #[test]
    fn an_unknown_distribution_or_program_gets_no_command() {
        assert_eq!(hint("ID=nixos", "git"), "install it with your package manager");
        assert_eq!(hint("", "amcheck"), "install PostgreSQL's contrib modules");
        assert_eq!(hint("ID=debian", "my-database"), "install it with your package manager");
    }
}
