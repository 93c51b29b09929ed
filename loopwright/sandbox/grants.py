"""The files and devices that ports' toolchains and a GPU's driver need, beyond a compiler's sandbox."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# Vendors install these outside the system's folders.
_FPGA_PROGRAMS = ("iverilog", "yosys", "nextpnr-ice40", "vitis_hls", "vitis-run", "v++", "bambu")
_PROGRAMS = ("nvcc", "mpiexec", *_FPGA_PROGRAMS)
_VENDOR_ROOTS = ("opt", "tools", "usr/local")
_OFF_THE_PATH = "usr/local/cuda/bin"  # CUDA's installer leaves it to the user to add
_TOOLS_READ = (
    *("etc/OpenCL/vendors", "proc/meminfo", "sys/devices/system/node"),
    *("proc/sys/kernel/random/boot_id", "sys/class/net"),  # MPI's ranks find that they share a machine
)
_GPU_NODES = ("dev/nvidia*", "dev/dri/renderD*", "dev/kfd")
_DRIVERS_READ = (
    *("proc/driver/nvidia*", "proc/devices", "proc/modules", "proc/sys/vm/mmap_min_addr"),
    *("sys/bus/pci", "sys/class/drm", "sys/class/kfd", "sys/dev/char", "sys/devices/pci*"),
    *("sys/devices/system/memory", "sys/devices/virtual/kfd", "sys/module/nvidia*", "sys/module/amdgpu"),
    "opt/rocm*",
)
# Google Kubernetes Engine mounts the driver here, and tells neither the loader nor PATH of it.
_MOUNTED_DRIVER = "usr/local/nvidia"


@dataclass(frozen=True, slots=True)
class Grants:
    """Extra rights in a sandbox. Any grant also allows the system calls of MPI, but never a network."""

    readable: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # folders for PATH
    devices: tuple[str, ...] = ()  # granting a device also allows its driver's ioctl requests
    libraries: tuple[str, ...] = ()  # folders for LD_LIBRARY_PATH

    def with_gpus(self, root: Path = Path("/")) -> "Grants":
        if not (nodes := _existing(root, _GPU_NODES)):
            return self
        driver = tuple(map(os.path.realpath, _existing(root, [_MOUNTED_DRIVER])))
        return Grants(
            (*self.readable, *_existing(root, _DRIVERS_READ), *driver),
            (*self.programs, *_existing(root, [f"{_MOUNTED_DRIVER}/bin"])),
            nodes,
            (*self.libraries, *_existing(root, [f"{_MOUNTED_DRIVER}/lib64", f"{_MOUNTED_DRIVER}/lib"])),
        )


def toolchain_grants(named: Sequence[Path] = (), root: Path = Path("/")) -> Grants:
    """Grants the `named` folders, and the vendor folders in which PATH finds a toolchain."""
    found = [Path(file) for name in _PROGRAMS if (file := shutil.which(name))]
    vendors = {file.parent: folders for file in found if (folders := list(_vendor_folders(file, root)))}
    readable = [*named, *(folder for folders in vendors.values() for folder in folders)]
    programs = [*(folder / "bin" for folder in named), *vendors]
    programs += [] if shutil.which("nvcc") else [root / _OFF_THE_PATH]
    return Grants(
        (*dict.fromkeys(map(str, readable)), *_existing(root, _TOOLS_READ)),
        tuple(dict.fromkeys(str(folder) for folder in programs if os.path.isdir(folder))),  # noqa: PTH112
    )


def mpi_environment(temporary: str) -> dict[str, str]:
    """Makes MPI's ranks communicate through files that the caps count, not /dev/shm or a network."""
    return {
        "MPIR_CVAR_NOLOCAL": "1",
        "UCX_LOG_FILE": "stderr",
        "UCX_LOG_LEVEL": "error",  # UCX warns of every network that it cannot open
        "UCX_TLS": "self,posix",
        "UCX_POSIX_DIR": temporary,
        "UCX_POSIX_SEG_SIZE": "64000",  # near the most, since every message is copied in such pieces
    }


def _vendor_folders(program: Path, root: Path) -> Iterator[Path]:
    """A vendor's whole folder, such as /tools/Xilinx, since its programs call one another."""
    places = [(place, root / top) for place in (program, program.resolve()) for top in _VENDOR_ROOTS]
    inside = [(top, place.relative_to(top).parts) for place, top in places if place.is_relative_to(top)]
    # A program in a user's own folder is skipped, even a link to a vendor's: that folder stays hidden.
    if any(map(program.is_relative_to, (root / "usr", root / "bin", *(root / top for top in _VENDOR_ROOTS)))):
        yield from (top / parts[0] for top, parts in inside if parts[1:] and parts[0] != "bin")


def _existing(root: Path, patterns: Iterable[str]) -> tuple[str, ...]:
    return tuple(str(path) for pattern in patterns for path in sorted(root.glob(pattern)))
