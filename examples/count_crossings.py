"""Count what crosses a vertical line through the middle of each of several cameras.

    pip install supervision && pip install --no-deps trackers
    python examples/count_crossings.py BUNDLE door=rtsp://... yard=csi://0 --classes person

`trackers` holds supervision's ByteTrack. Without `--no-deps`, it would install a second OpenCV.
"""

import argparse
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import supervision as sv
from trackers import ByteTrackTracker

from lookonce import Detector
from lookonce.video import Result, Streams


class Gate:
    """The tracks of one connection to one camera, and the line across its frame."""

    def __init__(self, width: int, height: int) -> None:
        self._tracker = ByteTrackTracker(track_activation_threshold=0.4, high_conf_det_threshold=0.4)
        self._line = sv.LineZone(sv.Point(width / 2, height), sv.Point(width / 2, 0), [sv.Position.CENTER])

    def update(self, result: Result) -> list[str]:
        """The direction of each crossing in this frame."""
        tracked = self._tracker.update(result.detections.to_supervision())
        leftward, rightward = self._line.trigger(tracked[tracked.tracker_id >= 0])
        return ["left"] * int(leftward.sum()) + ["right"] * int(rightward.sum())


def crossings(results: Iterable[Result]) -> Iterator[tuple[Result, str]]:
    """Each crossing, with its direction."""
    gates: dict[str, tuple[tuple[int, int, int], Gate]] = {}
    for result in results:
        # After a reconnect, the old tracks would join objects that have nothing to do with each other,
        # and the frame may have another size.
        scene = result.connection, result.frame.width, result.frame.height
        if result.source not in gates or gates[result.source][0] != scene:
            gates[result.source] = scene, Gate(result.frame.width, result.frame.height)
        for direction in gates[result.source][1].update(result):
            yield result, direction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--classes", nargs="+")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    totals: Counter[tuple[str, str]] = Counter()
    with (
        Detector(options.bundle, classes=options.classes) as detector,
        Streams(detector, options.sources) as streams,
        suppress(KeyboardInterrupt),
    ):
        for result, direction in crossings(streams):
            totals[result.source, direction] += 1
            print(f"{result.source}: {totals[result.source, direction]} to the {direction}", flush=True)


if __name__ == "__main__":
    main()
