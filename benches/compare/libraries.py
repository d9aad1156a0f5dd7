"""How to build and launch one C program on Tautline and on each peer library."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS_FOLDER = Path(os.environ.get("MPI_PEERS") or Path.home() / ".cache/mpi-peers").resolve()
TAUTLINE = "tautline"
# The peers that are compared on each transport.
PEERS = {
    "shm": ["ompi-ob1", "ompi-ucx", "mpich", "mvapich"],
    "tcp": ["ompi-ob1", "ompi-ucx", "mpich"],
}

Command = Sequence[str | Path]


def output(command: Command, env: dict[str, str] | None = None) -> str:
    """What a command prints. If it fails, so does this program."""
    try:
        job = subprocess.run(
            command,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if job.returncode != 0:
        said = (job.stderr or job.stdout)[-2000:].strip()
        sys.exit(f"`{shlex.join(map(str, command))}` ended with {job.returncode}:\n{said}")
    return job.stdout


@dataclass
class Library:
    name: str
    version: str
    include: Path
    lib: Path
    launcher: list[str]
    env: dict[str, str]

    def build(self, source: Path, folder: Path, *flags: str) -> Path:
        program = folder / f"{source.stem}.{self.name}"
        link = "mpi"
        if self.name == TAUTLINE:
            link = "mpi_abi"
            # Cargo leaves no file under the library's soname.
            soname = folder / "libmpi_abi.so.1"
            soname.unlink(missing_ok=True)
            soname.symlink_to(self.lib / "libmpi_abi.so")
        paths = [f"-I{self.include}", f"-L{self.lib}", f"-Wl,-rpath,{folder}:{self.lib}"]
        output(["cc", "-O2", "-pthread", source, *paths, *flags, f"-l{link}", "-o", program])
        return program

    def job(self, ranks: int, command: Command, timeout_s: int) -> Command:
        """The command that runs a job. Status 124 or 137 means that its time ran out."""
        limit = ["timeout", "-k", "3", str(timeout_s)]
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return [*limit, "env", *settings, *self.launcher, "-n", str(ranks), *command]


def build_release() -> Path:
    """Builds this checkout, and gives the folder with the results."""
    print("building Tautline", file=sys.stderr)
    manifest = ["--manifest-path", str(ROOT / "Cargo.toml")]
    output(["cargo", "build", *manifest, "--release", "--workspace"])
    metadata = output(["cargo", "metadata", *manifest, "--no-deps", "--format-version", "1"])
    return Path(json.loads(metadata)["target_directory"]) / "release"


def tautline(transport: str, built: Path) -> Library:
    built = built.resolve()
    for name in ("libmpi_abi.so", "tautline"):
        if not (built / name).is_file():
            sys.exit(f"{built} has no {name}: name a folder such as target/release")
    command = str(built / "tautline")
    version = output([command, "--version"]).strip().capitalize()
    env = {"TAUTLINE_TRANSPORT": transport}
    return Library(TAUTLINE, version, ROOT / "ffi/mpi/include", built, [command, "run"], env)


def install(package: str) -> Path:
    """Gives the package's prefix, and first installs it if it is missing."""
    prefix = PEERS_FOLDER / package
    if not prefix.exists():
        print(f"installing {package} in {prefix}", file=sys.stderr)
    output([ROOT / "scripts/install-peers", package])
    return prefix


def peer(name: str, transport: str, shared_cpus: bool) -> Library:
    package = "openmpi" if name.startswith("ompi-") else name
    prefix = install(package)
    tls = {"shm": "sm,self", "tcp": "tcp,self", "verbs": "rc_verbs,ud_verbs,self"}[transport]
    env = {} if transport == "verbs" else {"UCX_NET_DEVICES": "lo"}
    if package == "openmpi":
        program = "mpirun"
        flags = "--allow-run-as-root "
        flags += "--map-by :oversubscribe --bind-to none" if shared_cpus else "--bind-to core"
        if name == "ompi-ucx":
            flags += " --mca pml ucx --mca osc ucx --mca pml_ucx_tls any"
            flags += f" --mca pml_ucx_devices any -x UCX_TLS={tls}"
        elif transport == "shm":
            flags += " --mca pml ob1 --mca btl self,sm"
        else:
            flags += " --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
            flags += " --mca osc ^sm,ucx --mca coll ^sm,han"
    else:
        program = "mpiexec"
        flags = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -bind-to "
        flags += "none" if shared_cpus else "core"
        env |= {"UCX_TLS": tls, "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
        if transport == "tcp":
            env["MPIR_CVAR_NOLOCAL"] = "1"

    title = {"openmpi": "Open MPI", "mpich": "MPICH", "mvapich": "MVAPICH"}[package]
    version = f"{title} {installed_version(prefix, package)}"
    if name == "ompi-ucx":
        version += f" with UCX {installed_version(prefix, 'ucx')}"
    launcher = [str(prefix / "bin" / program), *flags.split()]
    return Library(name, version, prefix / "include", prefix / "lib", launcher, env)


def installed_version(prefix: Path, package: str) -> str:
    record = next(prefix.glob(f"conda-meta/{package}-[0-9]*.json"))
    return record.name.removeprefix(f"{package}-").split("-")[0]
