"""Runs a command, and prints its times and peak memory as JSON.

A process starts with its parent's peak memory as its own, so the parent has to be as small as this one.
"""

import json
import resource
import subprocess
import sys
from time import perf_counter


def main(clock: str, *command: str) -> None:
    started_s = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        first_line = process.stdout.readline()
        first_line_s = perf_counter() - started_s
        if clock == "first line":
            process.stdout.close()  # as `head -1` does
        else:
            while process.stdout.read(2**16):
                pass
    seconds = first_line_s if clock == "first line" else perf_counter() - started_s
    if process.returncode:
        sys.exit(process.returncode)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(json.dumps({"seconds": float(first_line) if clock == "printed" else seconds, "peak_mb": peak_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
