"""Compiles the kernels with nvcc. `build` does this once, so `run` needs no compiler."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lookonce.errors import LookonceError

SOURCE = Path(__file__).with_name("kernels.cu")


@dataclass(frozen=True)
class BlockSizes:
    """Threads a block. `python -m benchmarks.gpu_check` times other choices against these."""

    preprocess: tuple[int, int] = (64, 4)
    decode: int = 256  # a multiple of 32
    nms: int = 1024  # a power of two

    @property
    def flags(self) -> list[str]:
        return ["-O3", "--fmad=false", f"-DDECODE_THREADS={self.decode}", f"-DNMS_THREADS={self.nms}"]


BLOCK_SIZES = BlockSizes()


def find_nvcc() -> Path | None:
    """On PATH, or where the toolkit puts it: JetPack leaves it off PATH."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(str(Path(home, "bin")) for home in homes if home)]
    found = shutil.which("nvcc", path=os.pathsep.join(folders))
    return Path(found) if found else None


def cubin_name(architecture: str) -> str:
    """A file name that changes with the source, the flags and the architecture (such as `sm_87`)."""
    digest = hashlib.sha256(" ".join(BLOCK_SIZES.flags).encode())
    for source in sorted(SOURCE.parent.glob("*.cu*")):
        digest.update(source.read_bytes())
    return f"kernels-{architecture}-{digest.hexdigest()[:12]}.cubin"


def compile_kernels(architecture: str, blocks: BlockSizes = BLOCK_SIZES) -> bytes:
    """All kernels as one cubin."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise LookonceError(
            "nvcc is not on PATH, in $CUDA_HOME/bin or in /usr/local/cuda/bin, and building needs it for the kernels. "
            "Install the CUDA toolkit; `lookonce doctor` says how."
        )
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        command = [str(nvcc), "-cubin", f"-arch={architecture}", *blocks.flags, "-o", str(cubin), str(SOURCE)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise LookonceError(
                f"{nvcc} could not compile the kernels for {architecture}. Run `lookonce doctor`. It said:\n"
                f"{result.stderr.strip()}"
            )
        return cubin.read_bytes()
