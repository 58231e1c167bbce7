"""What a Jetson says about itself: its board, JetPack and power modes."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
OLDEST_L4T = (36, 4)  # JetPack 6.1

# The first L4T release of each JetPack. Later ones are named by their L4T alone.
_JETPACKS = {
    (32, 6): "4.6", (35, 2): "5.1", (36, 2): "6.0", (36, 4): "6.1", (36, 4, 3): "6.2",
    (38, 2): "7.0", (38, 4): "7.1", (39, 2): "7.2", (39, 3): None,
}  # fmt: skip


@dataclass(frozen=True)
class Jetson:
    board: str
    l4t: tuple[int, ...]  # the release of Jetson Linux; empty if it cannot be read

    @property
    def jetpack(self) -> str | None:
        releases = [first for first in _JETPACKS if first <= self.l4t and first[0] == self.l4t[0]]
        return _JETPACKS[max(releases)] if releases else None

    @property
    def release(self) -> str:
        l4t = f"L4T {'.'.join(map(str, self.l4t)) or 'unknown'}"
        return f"JetPack {self.jetpack} ({l4t})" if self.jetpack else l4t


def read_text(path: Path) -> str:
    """A file of the system's, or nothing: sysfs refuses to read a sensor that is powered down."""
    try:
        return (path.read_bytes() or b"").decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def find_jetson() -> Jetson | None:
    release = ROOT / "etc/nv_tegra_release"
    if not release.exists():
        return None
    found = re.search(r"R(\d+) .*?REVISION: (\d+(?:\.\d+)*)", read_text(release))
    l4t = tuple(map(int, (found[1], *found[2].split(".")))) if found else ()
    return Jetson(read_text(ROOT / "proc/device-tree/model") or "Jetson", l4t)


def power_mode() -> str | None:
    """The current mode's name. Its number means different things on different boards."""
    nvpmodel = shutil.which("nvpmodel") or ROOT / "usr/sbin/nvpmodel"
    try:
        said = subprocess.run([nvpmodel, "-q"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"NV Power Mode: *(\S+)", said)
    return found[1] if found else None


def fastest_power_mode() -> tuple[str, int] | None:
    """The name and number of this board's mode with no limit, or else with the most watts."""
    modes = re.findall(r"^< *POWER_MODEL ID=(\d+) NAME=(\S+?) *>", read_text(ROOT / "etc/nvpmodel.conf"), re.MULTILINE)

    def rank(mode: tuple[str, str]) -> tuple[bool, bool, int]:
        name, watts = mode[1], re.search(r"(\d+)W", mode[1])
        return "MAXN" in name, "SUPER" in name, int(watts[1]) if watts else 0

    if not modes:
        return None
    number, name = max(modes, key=rank)
    return name, int(number)
