"""Runs a command in an emulated machine that has a working /dev/kvm, and exits with its code.

QEMU's emulator implements AMD's virtualisation, which is all that Linux's kvm_amd needs. The machine
has no network. It sees the host's files, and only its writes below --keep reach the host.
"""

import argparse
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Debian's cloud kernel has no 9p.
KERNEL_PACKAGE = "linux-image-amd64"
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "kvm_amd"]
INHERITED_VARIABLES = ["PATH", "HOME", "XDG_CACHE_HOME", "CRASHFARM_CACHE", "CRASHFARM_LOG"]
KERNEL_LINE = "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check"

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
share keep /machine{keep} cache=mmap
mount -t proc proc /machine/proc
mount -t sysfs sysfs /machine/sys
mount -t devtmpfs dev /machine/dev
ln -s /proc/self/fd /machine/dev/fd
ip link set lo up
set +e
# The pipe keeps the command from taking the console for a terminal.
{{ chroot /machine {command} </machine/dev/null 2>&1; echo $? >/status/code; }} | cat
sync
poweroff -f
"""


def module_files(root: Path) -> list[Path]:
    """The files of MODULES and of what they need, in load order."""
    search_path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    environment = {**os.environ, "PATH": search_path}
    if not (root / "lib/modules" / root.name / "modules.dep").exists():
        subprocess.run(["depmod", "--basedir", root, root.name], env=environment, check=True)
    command = ["modprobe", "--config", os.devnull, "--dirname", str(root), "--set-version"]
    command += [root.name, "--show-depends", "--all", *MODULES]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    files = (line.removeprefix("insmod ").strip() for line in lines if line.startswith("insmod "))
    return [Path(file) for file in dict.fromkeys(files)]


def write_initramfs(archive: Path, modules: list[Path], keep: Path, command: list[str]) -> None:
    tree = archive.with_name("tree")
    (tree / "bin").mkdir(parents=True)
    (tree / "modules").mkdir()
    shutil.copy("/bin/busybox", tree / "bin")
    for position, module in enumerate(modules):
        content = module.read_bytes()
        plain = lzma.decompress(content) if module.suffix == ".xz" else content
        (tree / f"modules/{position:03}.ko").write_bytes(plain)

    variables = [f"{name}={os.environ[name]}" for name in INHERITED_VARIABLES if name in os.environ]
    job = ["/usr/bin/env", f"--chdir={Path.cwd()}", *variables, *command]
    (tree / "init").write_text(INIT.format(keep=shlex.quote(str(keep)), command=shlex.join(job)))
    (tree / "init").chmod(0o755)

    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    cpio = ["busybox", "cpio", "-o", "-H", "newc"]
    archive.write_bytes(subprocess.check_output(cpio, cwd=tree, input=names.encode() + b"\n"))


def share(tag: str, folder: Path, *options: str) -> list[str]:
    path = str(folder).replace(",", ",,")
    fields = ["local", f"path={path}", f"mount_tag={tag}", "security_model=none", *options]
    return ["-virtfs", ",".join(fields)]


def qemu_command(vmlinuz: Path, initramfs: Path, keep: Path, status: Path) -> list[str]:
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "4G"),
        # The machine's clock counts a nanosecond an instruction. On the host's clock, a nested
        # boot outlasts the probe of `--accel auto`, and a busy host sets off other timeouts.
        *("-icount", "shift=0,sleep=on"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", str(vmlinuz), "-initrd", str(initramfs), "-append", KERNEL_LINE),
        *share("host", Path("/"), "readonly=on", "multidevs=remap"),
        *share("keep", keep),
        *share("status", status),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=Path, required=True, help="a folder to unpack Linux in")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--timeout", type=float, default=3600, help="in seconds")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    keep, kernels = arguments.keep.resolve(), arguments.kernels.resolve()
    keep.mkdir(parents=True, exist_ok=True)

    unpack = Path(__file__).with_name("unpack-kernel").resolve()
    vmlinuz = Path(subprocess.check_output([unpack, KERNEL_PACKAGE, kernels], text=True).strip())
    root = kernels / vmlinuz.relative_to(kernels).parts[0]
    print(f"Booting Linux {root.name} in an emulated machine with KVM.", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        initramfs, status = Path(scratch, "initramfs"), Path(scratch, "status")
        status.mkdir()
        write_initramfs(initramfs, module_files(root), keep, arguments.command)
        qemu = qemu_command(vmlinuz, initramfs, keep, status)
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=arguments.timeout, check=False)
        except subprocess.TimeoutExpired:
            sys.exit(f"The command did not end within {arguments.timeout:g} s.")
        if not (status / "code").exists():
            sys.exit("The emulated machine stopped before the command ended.")
        return int((status / "code").read_text())


if __name__ == "__main__":
    sys.exit(main())
