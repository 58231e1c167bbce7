#!/usr/bin/env bash
# Build pycuda into a Python environment, with or without an NVIDIA driver on this machine.
#
#     scripts/install-pycuda.sh [PYTHON]
#
# `pip install pycuda` needs the driver's library and cuRAND at link time, and finds the toolkit
# only where nvcc is no link or wrapper. This needs nvcc, g++ and Python's headers, and does
# nothing where pycuda is already installed.
set -euo pipefail

python=${1:-python3}
requirement='pycuda>=2025.1'

if "$python" -m pip install --quiet --no-index "$requirement" >/dev/null 2>&1; then
    echo "pycuda is already installed" >&2
    exit 0
fi

PATH=$PATH${CUDA_HOME:+:$CUDA_HOME/bin}${CUDA_PATH:+:$CUDA_PATH/bin}:/usr/local/cuda/bin
for tool in nvcc g++; do
    if ! command -v $tool >/dev/null; then
        echo "pycuda is built with $tool, which is not on PATH: install it and run this again" >&2
        exit 2
    fi
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

toolkit=$(nvcc --dryrun -cubin none.cu 2>&1 | sed -n 's/^#\$ _HERE_=\(.*\)/\1\/../p')

# The linker only has to record the driver's name: its symbols are found when pycuda is imported.
g++ -shared -x c++ /dev/null -Wl,-soname,libcuda.so.1 -o "$work/libcuda.so"

# Without a driver pycuda only ever runs on the emulator, where a quick build is worth more.
optimise=-O0
if "$python" -c 'import ctypes; ctypes.CDLL("libcuda.so.1")' 2>/dev/null; then optimise=-O2; fi

"$python" -m pip download --quiet --no-deps --no-binary pycuda --dest "$work" "$requirement"
mkdir "$work/source"
tar -xzf "$work"/pycuda-*.tar.gz --strip-components 1 -C "$work/source"
cat >"$work/source/siteconf.py" <<CONFIG
CUDA_ROOT = "$toolkit"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$work"]
CXXFLAGS = ["$optimise", "-g0", "-w"]
CONFIG

echo "Building pycuda, which takes a few minutes" >&2
LDFLAGS="-Wl,--no-as-needed ${LDFLAGS:-}" "$python" -m pip install --quiet "$work/source"
