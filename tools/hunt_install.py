"""Installs the newest release of a program for the hunt, from the registry that has it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
HUNT = TOOLS.parent / "hunt"
INSTALLED = TOOLS.parent / "target/hunt"

# An entry of a table in hunt/. A key that is a registry's name lists packages from there.
Program = dict[str, str]


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, env={**os.environ, **environment}, stdout=sys.stderr)


def unstable(packages: list[str], folder: Path) -> None:
    """Packages of Debian unstable with all that they need, unpacked as a root filesystem."""
    apt = INSTALLED / "apt"
    if not apt.exists():
        run(TOOLS / "private-apt", apt, "amd64", "unstable")
    download = ["install", "-qq", "--download-only", "--no-install-recommends", "base-files"]
    run("apt-get", "-c", apt / "config", *download, *packages)
    folder.mkdir(parents=True, exist_ok=True)
    for archive in sorted((apt / "cache/archives").glob("*.deb")):
        run("dpkg-deb", "--extract", archive, folder)
        archive.unlink()


def pip(packages: list[str], folder: Path) -> None:
    run(sys.executable, "-m", "pip", "install", "-qq", "--target", folder, *packages)


def npm(packages: list[str], folder: Path) -> None:
    run("npm", "install", "--silent", "--prefix", folder, *packages)


def conda(packages: list[str], folder: Path) -> None:
    if not shutil.which("micromamba"):
        sys.exit(f"{folder.name} comes from conda-forge; put micromamba on the PATH to install it")
    run("micromamba", "create", "-qy", "--prefix", folder, "--channel", "conda-forge", *packages)


def cargo(drivers: list[str], folder: Path) -> None:
    """Drivers in hunt/rust. Each is behind a feature of its own name, which brings its crate."""
    build: list[str | Path] = [
        "--debug",
        "--path",
        HUNT / "rust",
        "--target-dir",
        INSTALLED / "cargo",
    ]
    run("cargo", "install", "-q", *build, "--root", folder, "--features", ",".join(drivers))


def go(libraries: list[str], folder: Path) -> None:
    """The driver in hunt/go that is named as the folder is, with libraries of Debian unstable."""
    root = folder / "root"
    unstable([*libraries, "golang-go"], root)
    # Go finds Debian's libraries, whatever their major version, only from a module beside them.
    (module := root / "usr/share/gocode/src/driver").mkdir()
    (module / "go.mod").write_text("module driver\ngo 1.21\n")
    for source in ["serve.go", f"{folder.name}.go"]:
        shutil.copy(HUNT / "go" / source, module)
    build = ["build", "-trimpath", "-o", str(folder / "bin/driver"), "driver"]
    run(
        root / "usr/bin/go",
        *build,
        GO111MODULE="off",
        CGO_ENABLED="0",
        GOPATH=str(module.parent.parent),
    )
    shutil.rmtree(root)


def example(names: list[str], _folder: Path) -> None:
    """Folders of examples/, whose scenarios the hunt's extend."""
    for name in names:
        run(TOOLS / "install-example", TOOLS.parent / "examples" / name)


REGISTRIES: list[Callable[[list[str], Path], None]] = [
    conda,
    unstable,
    pip,
    npm,
    cargo,
    go,
    example,
]


def install(program: Program, folder: Path) -> None:
    """Installs the packages of the host's Debian, and fills `folder` unless an earlier call has."""
    if on_host := program.get("debian"):
        run(TOOLS / "install-packages", *on_host.split())
    done = folder / ".installed"
    if done.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    for registry in REGISTRIES:
        if packages := program.get(registry.__name__):
            registry(packages.split(), folder)
    folder.mkdir(exist_ok=True)
    done.touch()
