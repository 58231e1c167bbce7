"""The `nvcc` on the emulator's PATH: the real one, with the source appended to each cubin.

A cubin thus carries all that is needed to run it on the host, wherever it is stored meanwhile.
"""

import argparse
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

from emulated_gpu import cache

# Magic, the source's key, compute capability, the source's length: Trailer in driver/modules.cpp.
TRAILER = struct.Struct("<8s32sII")
MAGIC = b"EMULATED"


def parse(arguments):
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-cubin", "--cubin", action="store_true")
    parser.add_argument("-arch", "--gpu-architecture", default="sm_75")
    parser.add_argument("-D", dest="defines", action="append", default=[])
    parser.add_argument("-I", dest="folders", action="append", default=[], type=Path)
    parser.add_argument("-o", dest="output", type=Path)
    return parser.parse_known_args(arguments)


def flatten(path, folders, seen):
    """The text of a source file, with the project's own headers written into it."""
    text = path.read_text()
    if "#pragma once" in text and path.resolve() in seen:
        return ""
    seen.add(path.resolve())
    lines = [f'#line 1 "{path.name}"']
    for number, line in enumerate(text.replace("#pragma once", "").splitlines(), start=1):
        included = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
        places = [folder / included[1] for folder in (path.parent, *folders)] if included else []
        if header := next(filter(Path.is_file, places), None):
            lines += [flatten(header, folders, seen), f'#line {number + 1} "{path.name}"']
        else:
            lines.append(line)
    return "\n".join(lines)


def host_source(path, options):
    defines = (define.partition("=") for define in options.defines)
    lines = [f"#define {name} {value if equals else 1}" for name, equals, value in defines]
    return "\n".join([*lines, flatten(path, options.folders, set()), ""]).encode()


def main(arguments):
    os.environ["PATH"] = os.environ["EMULATOR_TOOL_PATH"]
    command = [os.environ["EMULATOR_NVCC"], *arguments]
    options, others = parse(arguments)
    sources = [Path(word) for word in others if word.endswith(".cu") and Path(word).is_file()]
    if not options.cubin or len(sources) != 1:
        return subprocess.call(command)

    source = host_source(sources[0], options)
    output = options.output or Path(sources[0].stem + ".cubin")
    flags = [word for word in others if not word.endswith(".cu")]
    recipe = " ".join([os.environ["EMULATOR_HEADERS"], options.gpu_architecture, *flags])
    kept = cache.folder("cubins") / cache.digest(source, recipe.encode())
    if not kept.exists():
        result = subprocess.run(command, capture_output=True, check=False)
        sys.stdout.buffer.write(result.stdout)
        sys.stderr.buffer.write(result.stderr)
        if result.returncode:
            return result.returncode
        capability = int(re.search(r"\d+", options.gpu_architecture)[0])
        trailer = TRAILER.pack(MAGIC, cache.digest(source).encode(), capability, len(source))
        cubin = output.read_bytes() + trailer + source
        if result.stdout or result.stderr:  # whoever asked for a report wants it every time
            output.write_bytes(cubin)
            return 0
        cache.store(kept, cubin)
    output.write_bytes(kept.read_bytes())
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
