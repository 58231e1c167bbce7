"""Figures from made-up recordings, whose right answers are known."""

import pytest

from lookonce_benchmarks.figures import summarise, usual_batch
from lookonce_benchmarks.loop import Recording, Timing
from lookonce_benchmarks.measure import MAX_STREAMS, find_most_streams
from lookonce_benchmarks.sensors import Readings

STAGES = {"preprocess": 1.0, "network": 8.0, "nms": 1.0}


def recording(periods_s, busy=1.0, batch=1, streams=("",), dropped=None, power_w=None):
    """A batch ends each period, and the detector has it for the `busy` share of that. Capture is 3 ms before."""
    timings, now_s = [], 100.0
    for period_s in periods_s:
        now_s += period_s
        started_s = now_s - busy * period_s
        for _ in range(batch):
            timings.append(Timing(streams[len(timings) % len(streams)], started_s - 0.003, started_s, now_s, 2.0, 4))
    return Recording(timings, 100.0, now_s, dropped or {}, [], 1.0, 100.0, Readings(power_w))


def test_a_steady_run():
    result = summarise(recording([0.01] * 300, power_w=12), STAGES, None)
    assert [result["fps"], *result["fps_range"]] == pytest.approx([100] * 3)
    assert result["latency_ms"] == pytest.approx({"p50": 10, "p95": 10, "p99": 10})
    assert result["energy_mj_per_frame"] == pytest.approx(120)
    assert (result["slowed_by"], result["bottleneck"], result["stages_ms"]["decode"]) == (None, "network", 2)


def test_rare_slow_frames_show_in_the_tail():
    latency_ms = summarise(recording(([0.01] * 49 + [0.05]) * 6), STAGES, None)["latency_ms"]
    assert latency_ms == pytest.approx({"p50": 10, "p95": 10, "p99": 50})


def test_a_falling_rate_is_noticed():
    result = summarise(recording([0.01] * 200 + [0.02] * 100), STAGES, None)
    assert [result["slowed_by"], *result["fps_range"]] == pytest.approx([0.5, 50, 100])


def test_batches_do_not_look_like_an_unsteady_rate():
    batched = recording([0.08] * 7, batch=8)
    assert summarise(batched, STAGES, None)["fps_range"] == pytest.approx([100, 100])
    assert (usual_batch(batched, 16), usual_batch(batched, 4)) == (8, 4)


def test_an_idle_detector_waits_for_decoding():
    assert summarise(recording([0.02] * 100, busy=0.5), STAGES, None)["bottleneck"] == "decode"


@pytest.mark.parametrize(
    ("total_fps", "dropped", "bottleneck"), [(60, 0, None), (40, 50, "network"), (40, 0, "decode")]
)
def test_two_cameras_at_30_fps(total_fps, dropped, bottleneck):
    live = recording([1 / total_fps] * 5 * total_fps, streams=("a", "b"), dropped={"a": dropped, "b": dropped})
    result = summarise(live, {**STAGES, "network": 14.0}, 30)
    assert (result["keeps_up"], result["bottleneck"], result["dropped"]) == (not bottleneck, bottleneck, 2 * dropped)
    assert [stream["fps"] for stream in result["per_stream"]] == pytest.approx([total_fps / 2] * 2)
    assert result["capture_latency_ms"]["p99"] == pytest.approx(1000 / total_fps + 3)


def test_a_network_that_is_quick_alone_is_not_blamed():
    """Decoders have taken the cores, so a frame whose stages need 10 ms holds the detector for 25."""
    live = recording([1 / 40] * 200, streams=("a", "b"), dropped={"a": 50, "b": 50})
    assert summarise(live, STAGES, 30)["bottleneck"] == "cpu"
    assert summarise(recording([1 / 40] * 200), STAGES, None)["bottleneck"] == "cpu"


def test_one_starved_camera_is_not_hidden_by_the_total():
    result = summarise(recording([1 / 60] * 300, streams=("a",), dropped={"a": 0, "b": 150}), STAGES, 30)
    assert not result["keeps_up"]
    assert result["per_stream"][1] == {"name": "b", "fps": 0, "dropped": 150, "latency_ms": None}


@pytest.mark.parametrize(
    ("fit", "tried"), [(0, [1]), (1, [1, 2]), (5, [1, 2, 4, 5, 6, 8]), (MAX_STREAMS, [2**n for n in range(9)])]
)
def test_the_most_streams_are_found_by_trying(fit, tried):
    results = find_most_streams(lambda count: {"streams": count, "keeps_up": count <= fit})
    assert [result["streams"] for result in results] == tried
