"""Compare the fps that `lookonce bench` reports with what an outside clock sees of `lookonce run`.

python -m benchmarks.bench_against_run BUNDLE VIDEO [--device D] [--precision P]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from statistics import median

LOOKONCE = (sys.executable, "-m", "lookonce_cli")


def bench_fps(bundle: str, video: str, options: list[str]) -> float:
    printed = subprocess.check_output([*LOOKONCE, "bench", bundle, "--source", video, "--json", *options])
    return float(json.loads(printed)["results"][0]["fps"])


def run_fps(bundle: str, video: str, options: list[str]) -> float:
    """From the arrival of its first line of JSON to that of its last."""
    with subprocess.Popen([*LOOKONCE, "run", bundle, video, "--jsonl", "-", *options], stdout=subprocess.PIPE) as run:
        arrivals_s = [time.perf_counter() for _ in run.stdout or ()]
    return (len(arrivals_s) - 1) / (arrivals_s[-1] - arrivals_s[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("video")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seconds", default="4")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    options = ["--device", given.device, "--precision", given.precision, "--seconds", given.seconds]
    rounds = [[fps(given.bundle, given.video, options) for fps in (bench_fps, run_fps)] for _ in range(given.rounds)]
    for bench, run in [*rounds, map(median, zip(*rounds, strict=True))]:
        print(f"bench {bench:.1f} fps, run {run:.1f} fps, {bench / run - 1:+.1%}")
    print("The last line compares the medians.")


if __name__ == "__main__":
    main()
