//! QEMU's command line: one small function for each group of arguments.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use crashfarm_agent::fuse::Served;
use crashfarm_agent::protocol::{
    AGENT_PORT, GUEST_ADDRESS, RELAY_PORT, root_serial, volume_serial,
};
use crashfarm_config::settings::Filesystem;
use serde_json::json;

use crate::arch::board::{board, kernel_options, processor};
use crate::machine::{MachineKind, MachineSpec};

/// The descriptors, in QEMU, of its ends of the socket pairs. The volumes follow in order, and
/// then the host's files.
pub const QMP_FD: RawFd = 3;
pub const AGENT_FD: RawFd = 4;
pub const FIRST_VOLUME_FD: RawFd = 5;

/// All that QEMU is told about one guest.
#[derive(Clone, Debug)]
pub struct BootSpec {
    pub machine: MachineSpec,
    pub accel: MachineKind,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

pub fn all(boot: &BootSpec) -> Vec<OsString> {
    let machine = &boot.machine;
    let port = machine.setup().relayed_port.map_or(machine.port, |_| Some(RELAY_PORT));
    let devices = [channels(), serial_ports(machine), network(port), disks(boot)];
    bare_arguments(boot)
        .into_iter()
        .chain(devices.concat().into_iter().map(OsString::from))
        .collect()
}

/// The machine and its kernel, with no device.
fn bare_arguments(boot: &BootSpec) -> Vec<OsString> {
    let groups = [
        words(&board(boot.machine.memory_bytes)),
        words(processor(boot.accel == MachineKind::Kvm, boot.machine.cpu)),
    ];
    let mut arguments: Vec<OsString> = groups.concat().into_iter().map(OsString::from).collect();
    arguments.extend(["-kernel".into(), boot.kernel.clone().into()]);
    arguments.extend(["-initrd".into(), boot.initramfs.clone().into()]);
    arguments.extend(["-append".into(), kernel_line().into()]);
    arguments
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

/// The console goes to QEMU's standard output.
fn channels() -> Vec<String> {
    words(&format!("-serial stdio -chardev socket,id=qmp,fd={QMP_FD} -qmp chardev:qmp"))
}

/// One port for the agent, and one for each filesystem that the controller serves by FUSE.
fn serial_ports(machine: &MachineSpec) -> Vec<String> {
    let volumes = machine.volumes.iter().enumerate();
    let volumes =
        volumes.map(|(at, &(fs, _))| (fs == Filesystem::Posix).then_some(Served::Volume(at)));
    let served = volumes.chain([machine.host_view().map(|_| Served::Host)]).zip(FIRST_VOLUME_FD..);
    let mut ports = vec![(AGENT_PORT.to_owned(), AGENT_FD)];
    ports.extend(served.filter_map(|(served, fd)| Some((served?.port_name(), fd))));
    // Port 0 is kept for a console.
    let mut arguments =
        words(&format!("-device virtio-serial-device,max_ports={}", ports.len() + 1));
    for (name, fd) in ports {
        arguments.extend(words(&format!(
            "-chardev socket,id={name},fd={fd} -device virtserialport,chardev={name},name={name}"
        )));
    }
    arguments
}

/// `restrict` leaves the guest no way out. Host port 0 lets the host pick a free one.
fn network(port: Option<u16>) -> Vec<String> {
    let forward = port.map(|port| format!(",hostfwd=tcp:127.0.0.1:0-{GUEST_ADDRESS}:{port}"));
    let forward = forward.unwrap_or_default();
    words(&format!(
        "-netdev user,id=net,restrict=on,ipv6=off{forward} -device virtio-net-device,netdev=net"
    ))
}

/// The guest must see a write cache, or it sends no flush; its requests must reach the recorder
/// as it sent them; and an error must reach the guest rather than pause it.
const VOLUME_OPTIONS: &str = "write-cache=on,request-merging=off,werror=report,rerror=report";

fn disks(boot: &BootSpec) -> Vec<String> {
    // JSON spares us quoting the commas in a path.
    let root = boot.machine.root.iter().enumerate().map(|(layer, image)| {
        let node = json!({"driver": "file", "filename": image.path.to_string_lossy(), "read-only": true, "locking": "off"});
        (root_serial(layer), node, "share-rw=on")
    });
    let volumes = boot.machine.volumes.iter().enumerate().zip(FIRST_VOLUME_FD..);
    let volumes = volumes.filter(|((_, (fs, _)), _)| *fs != Filesystem::Posix);
    let volumes = volumes.map(|((volume, _), fd)| {
        let node = json!({"driver": "nbd", "server": {"type": "fd", "str": fd.to_string()}, "discard": "unmap"});
        (volume_serial(volume), node, VOLUME_OPTIONS)
    });
    let arguments = root.chain(volumes).flat_map(|(name, mut node, options)| {
        node["node-name"] = json!(name);
        let device = format!("virtio-blk-device,drive={name},serial={name},{options}");
        ["-blockdev".to_owned(), node.to_string(), "-device".to_owned(), device]
    });
    arguments.collect()
}

fn kernel_line() -> String {
    [
        // A panic or a reboot ends QEMU at once.
        "loglevel=3 panic=-1",
        &kernel_options(),
        // The initramfs unpacks faster into this than into a tmpfs.
        "rootfstype=ramfs",
        // Fixed addresses let a warm guest reuse the code that QEMU has translated.
        "nokaslr norandmaps",
        // Defences and self-tests that a throwaway guest only pays for.
        "mitigations=off init_on_alloc=0 cryptomgr.notests audit=0 nowatchdog",
        "hardened_usercopy=off randomize_kstack_offset=off lsm=capability apparmor=0",
        // Accounting and scheduling that mean nothing with one program on one processor.
        "cgroup_disable=memory,pressure psi=0 numa=off preempt=none",
        "rcupdate.rcu_expedited=1 random.trust_cpu=on",
    ]
    .join(" ")
}

#[cfg(test)]
mod tests {
    use crashfarm_config::settings::Cpu;
    use crashfarm_image::RootImage;

    use super::*;

    fn line(accel: MachineKind, cpu: Cpu) -> String {
        let (root, volumes) = (
            vec![RootImage { path: "/a,b".into(), ..RootImage::default() }],
            vec![(Filesystem::Ext4, 1 << 20)],
        );
        let machine = MachineSpec {
            root,
            volumes,
            memory_bytes: 1 << 28,
            cpu,
            port: Some(80),
            user: None,
            shortcuts: Default::default(),
            core: None,
        };
        let boot = BootSpec { machine, accel, kernel: "k".into(), initramfs: "i".into() };
        all(&boot).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_guest_has_a_write_cache_its_own_firmware_and_no_way_out() {
        let line = line(MachineKind::Tcg, Cpu::Basic);
        let board = crashfarm_image::arch::pick("-bios qboot.rom", "-machine virt");
        for part in ["write-cache=on", board, "restrict=on", "hostfwd=tcp:127.0.0.1:0-"] {
            assert!(line.contains(part), "no {part} in {line}");
        }
        assert!(line.contains(r#""filename":"/a,b""#), "{line}");
    }

    #[test]
    fn the_scenario_chooses_the_processor_only_under_emulation() {
        assert!(line(MachineKind::Tcg, Cpu::Max).contains("-cpu max"));
        assert!(line(MachineKind::Kvm, Cpu::Max).contains("-accel kvm -cpu host"));
    }
}
