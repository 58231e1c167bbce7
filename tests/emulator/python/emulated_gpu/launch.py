"""Build the emulated libcuda.so.1 if need be, then become the command that is to run on it."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from emulated_gpu import cache

FLAGS = [
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
    *("-fcf-protection=none", "-U_FORTIFY_SOURCE"),  # both object to fibers
    *("-Wno-deprecated-declarations", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"),
]


def find_tool(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if path is None:
        print(f"The emulator needs {name}, which is not on PATH.", file=sys.stderr)
        raise SystemExit(2)
    return path


def find_headers(nvcc):
    """Ask nvcc, since it may be a link or a wrapper far from its toolkit."""
    steps = subprocess.run([nvcc, "--dryrun", "-cubin", "none.cu"], capture_output=True, text=True, check=True)
    included = re.search(r'INCLUDES="-I([^"]+)"', steps.stderr)
    return Path(included[1] if included else "/usr/include").resolve()


def generated_source(header):
    """Error names, versioned names, and a refusal for each function that is not emulated."""
    versioned = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_\w+\()?(cu\w+)", header))
    names = {*re.findall(r"CUDAAPI\s+(cu\w+)", header), *versioned.values()}
    names |= {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}
    errors = re.findall(r"^ +(CUDA_SUCCESS|CUDA_ERROR_\w+) += (\d+)", header, re.MULTILINE)
    return "\n".join(
        [
            "#include <string.h>",
            "enum cudaError_enum : unsigned;",
            "cudaError_enum unsupported(const char*);",
            "const char* error_name(int code) {",
            *(f'if (code == {code}) return "{name}";' for name, code in errors),
            'return "CUDA_ERROR_UNKNOWN"; }',
            "static const char* const renamed[][2] = {",
            *(f'{{"{old}", "{new}"}},' for old, new in versioned.items()),
            "};",
            "const char* versioned_symbol(const char* name) {",
            "for (auto& pair : renamed) if (!strcmp(name, pair[0])) return pair[1];",
            "return name; }",
            '#define REFUSE(NAME) extern "C" __attribute__((weak, visibility("default"))) \\',
            "    int NAME() { return unsupported(#NAME); }",
            *(f"REFUSE({name})" for name in sorted(names)),
        ]
    )


def build_driver(compiler, headers):
    """Return the folder that holds libcuda.so.1 for today's sources."""
    units = sorted(cache.SOURCES.glob("driver/*.cpp"))
    inputs = [*units, *sorted(cache.SOURCES.glob("d*/*.h")), headers / "cuda.h"]
    inputs += [Path(__file__), Path(__file__).with_name("host_kernels.py")]
    build = cache.folder("driver-" + cache.digest(*(path.read_bytes() for path in inputs)))
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / "libcuda.so.1").exists():
            # One unit compiles sooner, and lets the checks of each load and store be inlined.
            (build / "driver.cpp").write_text("".join(f'#include "{unit}"\n' for unit in units))
            (build / "generated.cpp").write_text(generated_source((headers / "cuda.h").read_text()))
            command = [compiler, *FLAGS, f"-I{headers}", "driver.cpp", "generated.cpp", "-ldl"]
            subprocess.run([*command, "-o", "partial.so"], cwd=build, check=True)
            (build / "partial.so").rename(build / "libcuda.so.1")
    return build


def prepend(variable, path):
    os.environ[variable] = os.pathsep.join(filter(None, [str(path), os.environ.get(variable)]))


def main(command):
    nvcc = os.environ.get("EMULATOR_NVCC") or find_tool("nvcc")
    headers = find_headers(nvcc)
    build = build_driver(find_tool("g++"), headers)
    os.environ.update(
        EMULATOR_BUILD=str(build),
        EMULATOR_CACHE=str(build.parent),
        EMULATOR_HEADERS=str(headers),
        EMULATOR_NVCC=nvcc,
        EMULATOR_PYTHON=sys.executable,
        EMULATOR_TOOL_PATH=os.environ["PATH"],  # tests may hide the compilers from the product
    )
    prepend("LD_LIBRARY_PATH", build)
    prepend("PATH", cache.SOURCES / "bin")
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        raise SystemExit(127) from None


if __name__ == "__main__":
    main(sys.argv[1:])
