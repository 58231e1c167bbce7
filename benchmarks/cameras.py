"""Measures the camera loop against real RTSP servers on loopback. Each case prints one JSON object.

    python -m benchmarks.cameras age|restarts|soak [--decoder gstreamer]
    python -m benchmarks.cameras file [--bundle BUNDLE] [--video FILE]

The first three are not about the model, so they use the tests' tiny one. `file` needs two idle cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np

from lookonce import Detector
from lookonce.video import Source, Streams, VideoWriter, read_video
from lookonce.video.inputs import list_inputs
from lookonce.video.outputs import Outputs, Recorder
from tests.bundles import colour_bundle, colour_frame
from tests.cameras import RtspCamera, true_age_ms, wait_for


class SlowDetector(Detector):
    """Takes three frames' time of a 30 fps camera."""

    def batch(self, frames):
        due_s = time.monotonic() + 0.1
        found = super().batch(frames)
        time.sleep(max(0, due_s - time.monotonic()))
        return found


def age(options, _folder):
    """How old frames are when their inference starts, by the time that the camera drew into each."""
    with (
        RtspCamera(width=320, height=240, gop=30) as camera,
        SlowDetector(options.bundle, "cpu") as detector,
        Streams(detector, Source(camera.url, "a", decoder=options.decoder), seconds=options.seconds) as streams,
    ):
        ages_ms = np.array([true_age_ms(result) for result in streams])
    return {
        "frames": len(ages_ms),
        "dropped": streams.stats["a"].dropped,
        "age_ms": {name: np.percentile(ages_ms, rank) for name, rank in (("p50", 50), ("p99", 99), ("max", 100))},
        "median_age_ms_by_fifth": [np.median(part) for part in np.array_split(ages_ms, 5)],
        "over_100_ms": {int(index): int(ages_ms[index]) for index in np.flatnonzero(ages_ms >= 100)},
    }


def restarts(options, _folder):
    """Seconds from a server's return to the next frame, and the longest gap in a second camera's frames."""
    times = {"victim": [], "other": []}
    with RtspCamera(gop=30) as victim, RtspCamera(gop=30) as other, Detector(options.bundle, "cpu") as detector:
        sources = [
            Source(camera.url, name, decoder=options.decoder, transport=options.transport)
            for name, camera in (("victim", victim), ("other", other))
        ]

        def outage(leave, down_s, come_back):
            leave()
            time.sleep(down_s)
            come_back()
            back_s = time.monotonic()
            wait_for(lambda: times["victim"][-1] > back_s)
            delay_s = next(each for each in times["victim"] if each > back_s) - back_s
            time.sleep(1.5)
            return delay_s

        def note(result):
            if true_age_ms(result) < 1000:  # a frame from before the outage is not the camera's return
                times[result.source].append(result.finished_s)

        with ThreadPoolExecutor() as pool, Streams(detector, sources) as streams:
            pool.submit(lambda: [note(result) for result in streams])
            wait_for(lambda: all(times.values()))
            killed = [outage(victim.kill, down_s, victim.start) for down_s in np.linspace(0.2, 6, 20)]
            frozen = outage(victim.freeze, 13, victim.thaw)
    return {
        "after_kill_s": {"median": np.median(killed), "max": max(killed)},
        "after_freeze_s": frozen,
        "other_camera": {
            "fps": (len(times["other"]) - 1) / (times["other"][-1] - times["other"][0]),
            "longest_gap_ms": max(b - a for a, b in pairwise(times["other"])) * 1000,
            "reconnects": streams.stats["other"].reconnects,
        },
    }


def soak(options, folder):
    """Memory, threads and descriptors of `lookonce run` with every output on, one camera killed about 50 times."""
    samples, step = [], options.frames // 50
    with RtspCamera(fps=150, gop=30) as victim, RtspCamera(fps=150, gop=30) as other:
        command = [sys.executable, "-m", "lookonce_cli", "run", options.bundle, f"a={victim.url}", f"b={other.url}"]
        command += ["--jsonl", "-", "--save", folder / "video", "--collect", folder / "clean", "--serve", "0"]
        command += ["--max-size-mb", "2", "--decoder", options.decoder, "--device", "cpu"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            frames = 0

            def read(count, of=b""):
                nonlocal frames
                for line in process.stdout:
                    frames += 1
                    count -= of in line
                    if not count:
                        return
                raise RuntimeError("lookonce run ended")

            try:
                read(step)
                while frames < options.frames + step:
                    samples.append(_usage(process.pid))
                    victim.kill()
                    with ThreadPoolExecutor() as pool:  # the other camera's lines are read meanwhile
                        starting = pool.submit(victim.start)
                        while not starting.done():
                            read(1)
                    read(step // 3, b'"source": "a"')
                    read(step // 5)
                samples.append(_usage(process.pid))
            finally:
                process.terminate()
    series = dict(zip(("memory_mb", "threads", "descriptors"), np.array(samples).T, strict=True))
    summary = {name: {"first": v[0], "last": v[-1], "min": v.min(), "max": v.max()} for name, v in series.items()}
    return {"frames": frames, "reconnects": len(samples) - 1, **summary, "memory_mb_series": list(series["memory_mb"])}


def _usage(pid):
    folder = Path(f"/proc/{pid}")
    resident_mb = int((folder / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    return round(resident_mb, 1), len(list((folder / "task").iterdir())), len(list((folder / "fd").iterdir()))


def file(options, folder):
    """A video to JSON Lines, against the decoder alone and the detector alone, each on a core of its own."""
    video = options.video or _made_up_video(folder / "1080p.mp4")
    detector_core, decoder_core = sorted(os.sched_getaffinity(0))[:2]
    cv2.setNumThreads(1)
    os.sched_setaffinity(0, {detector_core})

    def move_new_thread(*_):
        os.sched_setaffinity(0, {decoder_core})
        sys.setprofile(None)

    threading.setprofile(move_new_thread)
    inputs, frames = list_inputs([Source(video)]), list(islice(read_video(video), 30))

    def decoder_alone():
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: sum(1 for _ in read_video(video))).result()

    def detector_alone():
        return sum(detector(frame) is not None for frame in frames * 4)

    def together():
        outputs = Outputs(jsonl=folder / "out.jsonl", overwrite=True)
        with closing(Recorder(outputs, inputs)) as recorder, Streams(detector, inputs) as streams:
            recorder.record(streams)
        return sum(stats.frames for stats in streams.stats.values())

    with Detector(options.bundle, "cpu") as detector:
        detector(frames[0])
        rounds = [[_fps(job) for job in (decoder_alone, detector_alone, together)] for _ in range(options.rounds)]
    shares = [both / min(decoding, detecting) for decoding, detecting, both in rounds]
    fps = dict(zip(("decoder", "detector", "together"), np.median(rounds, axis=0), strict=True))
    return {"fps": fps, "share_of_the_slower": np.median(shares), "shares": shares}


def _fps(job):
    started_s = time.perf_counter()
    return job() / (time.perf_counter() - started_s)


def _made_up_video(path):
    scene = cv2.resize(colour_frame(0, 270, 640), (2560, 1080))
    with VideoWriter(path, live=True) as writer:
        for index in range(300):
            writer.write(scene[:, 2 * index : 2 * index + 1920])
    return path


def main():
    cases = {case.__name__: case for case in (age, restarts, soak, file)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--video", type=Path)
    defaults = {"decoder": "builtin", "transport": "tcp", "seconds": 300, "frames": 100_000, "rounds": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.bundle = options.bundle or colour_bundle(Path(folder, "colours")).path
        print(json.dumps(cases[options.case](options, Path(folder))))


if __name__ == "__main__":
    main()
