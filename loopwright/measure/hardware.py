"""What the kernel says of this machine's processor and devices."""

import platform
import re
from pathlib import Path

_USUAL_CACHES = (32 << 10, 512 << 10, 8 << 20)
_VENDORS = {"0x1002": "AMD", "0x10de": "NVIDIA", "0x8086": "Intel", "0x10ee": "Xilinx", "0x1172": "Altera"}
_FPGA_VENDORS = ("Xilinx", "Altera")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _field(text: str, name: str) -> str | None:
    found = re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE)
    return found[1] if found else None


def cpu_name() -> str:
    text, arch = _read(Path("/proc/cpuinfo")), platform.machine()
    part = _field(text, "CPU part")
    return _field(text, "model name") or (f"{arch} part {part}" if part else arch)


def caches() -> tuple[int, ...]:
    """The sizes of the data caches in bytes, level 1 first."""
    sizes = []
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        size = re.fullmatch(r"(\d+)([KM])", _read(folder / "size"))
        if size and _read(folder / "type") != "Instruction":
            sizes.append(int(size[1]) << (10 if size[2] == "K" else 20))
    return tuple(sorted(sizes)) or _USUAL_CACHES


def devices(root: Path = Path("/")) -> tuple[str, ...]:
    """A container sees all of its host's devices in /sys, so one counts only where its node is in /dev."""
    found = []
    for file in root.glob("proc/driver/nvidia/gpus/*/information"):
        text = _read(file)
        if (root / f"dev/nvidia{_field(text, 'Device Minor')}").exists():
            found.append(f"gpu: {_field(text, 'Model') or 'NVIDIA'}")
    by_own_driver = bool(found)
    for pattern, nodes, kind in (("drm/renderD*", "dri", "gpu"), ("accel/accel*", "accel", "accelerator")):
        for entry in root.glob(f"sys/class/{pattern}"):
            vendor = _VENDORS.get(_read(entry / "device/vendor"))
            listed = by_own_driver and vendor == "NVIDIA"
            if vendor and not listed and (root / "dev" / nodes / entry.name).exists():
                model = _read(entry / "device/product_name") or f"{vendor} {_read(entry / 'device/device')}"
                found.append(f"{'fpga' if vendor in _FPGA_VENDORS else kind}: {model}")
    for entry in root.glob("sys/class/fpga_region/*/dfl-port.*"):
        if (root / "dev" / entry.name).exists():
            found.append("fpga: a Device Feature List port")
    return tuple(sorted(found))
