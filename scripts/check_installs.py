"""Install lookonce in the ways that users do, outside the checkout, and see that each works.

    python scripts/check_installs.py [jetson] [wheel] [git] [oldest] [newest]

It checks the last commit, and needs `uv` (pip install uv), nvcc, and the system packages that `.ci/run` lists. It
downloads packages, so it is not part of `make test`.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAX_BASE_MB = 500
JETPACKS = {"6": ("3.10", "aarch64-manylinux_2_35", 12), "7": ("3.12", "aarch64-manylinux_2_39", 13)}
BASE_TESTS = ("tests/runtime", "tests/data", "tests/video", "tests/benchmarks", "tests/export", "tests/cli")
TEST_TOOLS = ("pip", "pytest", "hypothesis", "pycocotools")
NOT_BASE = "torchvision or test_pytorch or supervision or test_demo or test_readme"  # these need other packages

MAKE_BUNDLE_AND_VIDEO = """
from bundles import colour_bundle, colour_frame
from lookonce.video import VideoWriter

colour_bundle("bundle")
with VideoWriter("clip.mp4") as video:
    for seed in range(10):
        video.write(colour_frame(seed))
"""
COMPILE_KERNELS = "from lookonce.cuda.compiler import compile_kernels; print(len(compile_kernels('sm_87')))"


def run(*command: str | Path, folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1800)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout[-6000:]}{result.stderr[-3000:]}")
    return result.stdout


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(problem)


def clone(folder: Path) -> Path:
    run("git", "clone", "--quiet", ROOT, "source", folder=folder)
    return folder / "source"


def install(folder: Path, python: str, *requirements: str | Path) -> Path:
    """A new environment's `bin`. Sources are compiled, as pip does, so that the size is pip's."""
    run("uv", "venv", "--python", python, "env", folder=folder)
    run("uv", "pip", "install", "--compile-bytecode", "--python", "env", *requirements, folder=folder)
    return folder / "env/bin"


def try_base_install(folder: Path, requirement: str | Path) -> str:
    tools = install(folder, sys.executable, requirement)
    size_mb = sum(path.lstat().st_size for path in tools.parent.rglob("*")) / 1e6
    require(size_mb < MAX_BASE_MB, f"The base install is {size_mb:.0f} MB; the limit is {MAX_BASE_MB}.")
    require(not any(tools.parent.glob("lib/*/site-packages/torch")), "The base install has torch.")
    (folder / "bundles.py").write_text((ROOT / "tests/bundles.py").read_text())
    run(tools / "python", "-c", MAKE_BUNDLE_AND_VIDEO, folder=folder)
    lines = run(tools / "lookonce", "run", "bundle", "clip.mp4", "--device", "cpu", "--jsonl", "-", folder=folder)
    found = [json.loads(line)["detections"] for line in lines.splitlines()]
    require(len(found) == 10 and all(found), f"Expected boxes in each of 10 frames:\n{lines}")
    cubin_bytes = int(run(tools / "python", "-c", COMPILE_KERNELS, folder=folder))
    run(tools / "lookonce", "doctor", folder=folder)
    return f"{size_mb:.0f} MB, no torch, ran a video and doctor, compiled {cubin_bytes:,} bytes of kernels"


def check_wheel(folder: Path) -> str:
    run("uv", "build", "--out-dir", folder / "dist", folder=clone(folder))
    return try_base_install(folder, next(folder.glob("dist/*.whl")))


def check_git(folder: Path) -> str:
    return try_base_install(folder, f"lookonce @ git+{ROOT.as_uri()}")


def check_jetson(folder: Path) -> str:
    """The extra resolves to wheels alone, but for pycuda, with the numpy and CUDA that JetPack needs."""
    source, reports = clone(folder), []
    # uv cannot be told that the kernel's name has "tegra" in it, which is what leaves OpenCV out.
    (folder / "tegra.txt").write_text("opencv-python-headless; sys_platform == 'none'")
    for jetpack, (python, platform, cuda_major) in JETPACKS.items():
        target = ("--python-version", python, "--python-platform", platform, "--override", "../tegra.txt")
        wheels = ("--only-binary", ":all:", "--no-binary", "pycuda")
        listed = run("uv", "pip", "compile", "pyproject.toml", "--extra", "jetson", *target, *wheels, folder=source)
        pins = dict(re.findall(r"^([\w.-]+)==(\S+)", listed, re.MULTILINE))
        require(pins["numpy"].startswith("1.") and pins["cuda-bindings"].startswith(f"{cuda_major}."), listed)
        require(not any(name.startswith(("opencv", "tensorrt", "torch")) for name in pins), listed)
        versions = ", ".join(f"{name} {pins[name]}" for name in ("numpy", "cuda-bindings", "onnxruntime", "av"))
        reports.append(f"JetPack {jetpack} resolves to {len(pins)} packages ({versions})")
    return "; ".join(reports)


def run_base_tests(folder: Path, python: str, *pins: str) -> str:
    source = clone(folder)
    (folder / "shared").symlink_to(ROOT.parent / "shared")
    tools = install(folder, python, f"{source}[plots,gstreamer]", *pins, *TEST_TOOLS)
    listed = run("uv", "pip", "freeze", "--python", "env", folder=folder).split()
    versions = [pin for pin in listed if pin.startswith(("numpy=", "opencv", "av=", "onnxruntime="))]
    tests = ("-q", "-rf", "--tb=short", "-k", f"not ({NOT_BASE})", *BASE_TESTS)
    return f"{run(tools / 'pytest', *tests, folder=source).splitlines()[-1]}, with {', '.join(versions)}"


def check_oldest(folder: Path) -> str:
    """The tests that need no torch, on JetPack 6's Python, numpy and OpenCV."""
    return run_base_tests(folder, "3.10", "numpy==1.26.*", "opencv-python-headless==4.8.*")


def check_newest(folder: Path) -> str:
    """The same on a Python that gets the latest numpy."""
    return run_base_tests(folder, "3.13")


CHECKS: dict[str, Callable[[Path], str]] = {
    "jetson": check_jetson,
    "wheel": check_wheel,
    "git": check_git,
    "oldest": check_oldest,
    "newest": check_newest,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CHECKS), help="the checks to run; all by default")
    names = parser.parse_args().names
    if unknown := set(names) - set(CHECKS):
        parser.error(f"no check is named {unknown.pop()}; expected {', '.join(CHECKS)}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {CHECKS[name](Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
