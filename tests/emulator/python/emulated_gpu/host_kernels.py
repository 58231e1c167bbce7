"""Compile the source that a cubin carries into a library for the host. The driver runs this."""

import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from emulated_gpu import cache
from emulated_gpu.nvcc import MAGIC, TRAILER

SHARED_SLOT_BYTES = 1 << 16  # as in device/interface.h

COMPILE_FLAGS = [
    *("-std=c++17", "-O1", "-g1", "-w", "-fPIC", "-fno-plt", "-fvisibility=hidden"),
    *("-fno-exceptions", "-fno-gnu-unique", "-fno-threadsafe-statics", "-U_FORTIFY_SOURCE"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fwrapv"),
    # These call driver/checks.cpp.
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero,shift-exponent",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    # A load or store that the source does not make would be reported as the kernel's fault.
    *("-fno-tree-loop-im", "-fno-tree-cselim", "-fno-toplevel-reorder"),
]


def sections(cubin):
    """The contents of an ELF file's sections, by name."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_bytes, count, names_index = struct.unpack_from("<HHH", cubin, 0x3A)
    entries = [struct.unpack_from("<I20xQQ", cubin, table + i * entry_bytes) for i in range(count)]
    names = cubin[entries[names_index][1] :]
    return {names[name : names.index(0, name)].decode(): cubin[start : start + size] for name, start, size in entries}


def kernel_table(cubin):
    """C++ that lists the cubin's extern "C" kernels, each with its __launch_bounds__."""
    contents = sections(cubin)
    rows = []
    for section in contents:
        name = section.removeprefix(".nv.constant0.")
        if name == section or name.startswith("_Z"):
            continue
        bound = re.search(rb"\x04\x05\x0c\x00(.{4})", contents[f".nv.info.{name}"], re.DOTALL)
        threads = int.from_bytes(bound[1], "little") if bound else 1024
        entry = f"emu::Entry<{name}>"
        rows.append(f'{{"{name}", {entry}::run, {entry}::parameters, {threads}}},')
    declaration = 'extern "C" __attribute__((visibility("default"))) const emu::Kernel emu_kernels[]'
    return "\n".join(['#line 1 "kernel table"', declaration + " = {", *rows, "{}};\n"]).encode()


def layout(library):
    """The library's size in memory, then the slot, size and name of each __shared__ variable."""
    symbols = subprocess.check_output(["nm", "--demangle", "--print-size", library], text=True)
    end, shared = 0, []
    for start, size, kind, name in re.findall(r"^(\w+) (\w{16}) (\w) (.+)", symbols, re.MULTILINE):
        end = max(end, int(start, 16) + int(size, 16))
        slot, offset = divmod(int(start, 16), SHARED_SLOT_BYTES)
        if kind == "b" and offset == 0 and not name.startswith("completed."):
            shared.append(f"{slot} {int(size, 16)} {name.rpartition('::')[2]}")
    return "\n".join([str((end // SHARED_SLOT_BYTES + 1) * SHARED_SLOT_BYTES), *shared]).encode()


def main(cubin):
    os.environ["PATH"] = os.environ["EMULATOR_TOOL_PATH"]
    build = Path(os.environ["EMULATOR_BUILD"])
    start = cubin.index(MAGIC)
    _, key, _, _ = TRAILER.unpack_from(cubin, start)
    source = cubin[start + TRAILER.size :] + kernel_table(cubin)
    headers = os.environ["EMULATOR_HEADERS"]
    includes = [f"-I{headers}", f"-I{headers}/cccl", "-include", cache.SOURCES / "device/prelude.h"]
    with tempfile.TemporaryDirectory(dir=build) as folder:
        unit, library = Path(folder, "kernels.o"), Path(folder, "kernels.so")
        compile_unit = ["g++", *COMPILE_FLAGS, *includes, "-c", "-x", "c++", "-", "-o", unit]
        subprocess.run(compile_unit, input=source, check=True)
        link = ["g++", "-shared", "-Wl,--wrap=memcpy,--wrap=memset,--no-undefined"]
        subprocess.run([*link, unit, build / "libcuda.so.1", "-o", library], check=True)
        cache.store(build / f"{key.decode()}.so.layout", layout(library))
        library.replace(build / f"{key.decode()}.so")


if __name__ == "__main__":
    main(sys.stdin.buffer.read())
