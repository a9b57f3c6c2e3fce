"""Runs a command in an emulated machine, and exits with its code.

The machine has no network, and only its writes below --keep reach the host. It is an arm64 one with
--arm64. Otherwise it sees the host's files, and has a working /dev/kvm: QEMU's emulator implements
AMD's virtualisation, which is all that Linux's kvm_amd needs.
"""

import argparse
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "fuse"]
INHERITED_VARIABLES = ["PATH", "HOME", "XDG_CACHE_HOME", "CRASHFARM_CACHE", "CRASHFARM_LOG"]
KERNEL_LINE = "console=ttyS0 console=ttyAMA0 loglevel=1 panic=-1 mitigations=off no_timer_check"

# If a step of the set-up fails, init ends, the kernel panics, and QEMU exits.
INIT = """#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mkdir /host /changes /status /machine
for module in /modules/*; do insmod "$module"; done
share() {{ mount -t 9p -o "trans=virtio,version=9p2000.L,msize=524288,$3" "$1" "$2"; }}
share host /host ro,cache=loose
share status /status rw
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /machine
mount -t tmpfs tmp /machine/var/tmp
mkdir -p /machine{keep} /machine{cwd}
share keep /machine{keep} cache=mmap
mount -t proc proc /machine/proc
mount -t sysfs sysfs /machine/sys
mount -t devtmpfs dev /machine/dev
ln -s /proc/self/fd /machine/dev/fd
ip link set lo up
# A process in a mere chroot may make no user namespace.
cd /machine
mount --move . /
set +e
# The pipe keeps the command from taking the console for a terminal.
{{ chroot . {command} <dev/null 2>&1; echo $? >/status/code; }} | cat
sync
poweroff -f
"""


@dataclass
class Machine:
    root: Path
    vmlinuz: Path
    modules: list[str]
    qemu: list[str]


def module_files(root: Path, modules: list[str]) -> list[Path]:
    """The files of some modules and of what they need, in load order."""
    search_path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    environment = {**os.environ, "PATH": search_path}
    if not (root / "lib/modules" / root.name / "modules.dep").exists():
        subprocess.run(["depmod", "--basedir", root, root.name], env=environment, check=True)
    command = ["modprobe", "--config", os.devnull, "--dirname", str(root), "--set-version"]
    command += [root.name, "--show-depends", "--all", *modules]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    files = (line.removeprefix("insmod ").strip() for line in lines if line.startswith("insmod "))
    return [Path(file) for file in dict.fromkeys(files)]


def write_initramfs(archive: Path, machine: Machine, keep: Path, command: list[str]) -> None:
    depth = 1 if machine.vmlinuz.parent.name == "boot" else 3
    modules = module_files(machine.vmlinuz.parents[depth], machine.modules)
    tree = archive.with_name("tree")
    (tree / "bin").mkdir(parents=True)
    (tree / "modules").mkdir()
    shutil.copy(machine.root / "bin/busybox", tree / "bin")
    for position, module in enumerate(modules):
        content = module.read_bytes()
        plain = lzma.decompress(content) if module.suffix == ".xz" else content
        (tree / f"modules/{position:03}.ko").write_bytes(plain)

    variables = [f"{name}={os.environ[name]}" for name in INHERITED_VARIABLES if name in os.environ]
    job = ["/usr/bin/env", f"--chdir={Path.cwd()}", *variables, *command]
    folders = {"keep": shlex.quote(str(keep)), "cwd": shlex.quote(str(Path.cwd()))}
    (tree / "init").write_text(INIT.format(**folders, command=shlex.join(job)))
    (tree / "init").chmod(0o755)

    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    cpio = ["busybox", "cpio", "-o", "-H", "newc"]
    archive.write_bytes(subprocess.check_output(cpio, cwd=tree, input=names.encode() + b"\n"))


def share(tag: str, folder: Path, *options: str) -> list[str]:
    path = str(folder).replace(",", ",,")
    fields = ["local", f"path={path}", f"mount_tag={tag}", "security_model=none", *options]
    return ["-virtfs", ",".join(fields)]


def with_kvm(vmlinuz: Path) -> Machine:
    # The machine's clock counts a nanosecond an instruction. On the host's clock, a nested boot
    # outlasts the probe of `--accel auto`, and a busy host sets off other timeouts.
    qemu = ["qemu-system-x86_64", "-cpu", "max", "-icount", "shift=0,sleep=on"]
    return Machine(Path("/"), vmlinuz, [*MODULES, "kvm_amd"], qemu)


def arm64(vmlinuz: Path, root: Path) -> Machine:
    qemu = ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72", "-smp", "2"]
    return Machine(root, vmlinuz, MODULES, qemu)


def qemu_command(machine: Machine, initramfs: Path, keep: Path, status: Path) -> list[str]:
    return [
        *(*machine.qemu, "-accel", "tcg", "-m", "4G"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", str(machine.vmlinuz), "-initrd", str(initramfs), "-append", KERNEL_LINE),
        *share("host", machine.root, "readonly=on", "multidevs=remap"),
        *share("keep", keep),
        *share("status", status),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # Debian's cloud kernel has no 9p.
    parser.add_argument("--kernel", type=Path, required=True, help="what unpack-kernel prints")
    parser.add_argument("--arm64", type=Path, help="the machine's root")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--timeout", type=float, default=3600, help="in seconds")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    keep, vmlinuz, root = arguments.keep.resolve(), arguments.kernel.resolve(), arguments.arm64
    keep.mkdir(parents=True, exist_ok=True)
    machine = arm64(vmlinuz, root.resolve()) if root else with_kvm(vmlinuz)
    print(f"Booting {vmlinuz.name} in an emulated machine.", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        initramfs, status = Path(scratch, "initramfs"), Path(scratch, "status")
        status.mkdir()
        write_initramfs(initramfs, machine, keep, arguments.command)
        qemu = qemu_command(machine, initramfs, keep, status)
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=arguments.timeout, check=False)
        except subprocess.TimeoutExpired:
            sys.exit(f"The command did not end within {arguments.timeout:g} s.")
        if not (status / "code").exists():
            sys.exit("The emulated machine stopped before the command ended.")
        return int((status / "code").read_text())


if __name__ == "__main__":
    sys.exit(main())
