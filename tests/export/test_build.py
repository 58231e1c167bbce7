"""NVIDIA's real parser and builder, which TensorRT for RTX runs with no GPU."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scenes import COCO_NANO, scene
from lookonce import Bundle, LookonceError
from lookonce.cuda.engines import Engine, Target, choose_engines, list_engines
from lookonce.hardware import tensorrt_flavour
from lookonce_export.build import build
from lookonce_export.plan import BuildError, build_plan
from lookonce_export.probe import probe_fault
from tests.bundles import colour_bundle, colour_graph

pytestmark = pytest.mark.skipif(not tensorrt_flavour(), reason="needs TensorRT: pip install tensorrt-rtx")


@pytest.fixture
def bundle(tmp_path):
    return colour_bundle(tmp_path / "bundle")


def test_build_writes_a_plain_plan_and_leaves_the_manifest(bundle):
    manifest, fractions = (bundle.path / "model.json").read_bytes(), []
    (single,) = build(bundle, progress=lambda stage, done, total: fractions.append(done / total))
    (engine,) = build(bundle, batch=2)
    assert list_engines(bundle) == [single, engine]
    assert (engine.precision, engine.batch, engine.read_plan(bundle)[1:4]) == ("fp32", 2, b"trt")  # no prefix
    assert fractions == sorted(fractions) and fractions[-1] > 0.5
    assert (bundle.path / "model.json").read_bytes() == manifest


def test_a_batched_build_leaves_an_engine_for_single_frames_too(bundle):
    assert [engine.batch for engine in build(bundle, batch=8)] == [1, 8]


def test_a_damaged_timing_cache_or_sidecar_is_replaced(bundle):
    build(bundle)
    (cache,), (sidecar,) = (bundle.path / "engines").glob("*.cache"), (bundle.path / "engines").glob("*.json")
    cache.write_bytes(b"junk"), sidecar.write_bytes(b"{")
    assert list_engines(bundle) == []
    assert build(bundle) == list_engines(bundle)
    assert cache.read_bytes() != b"junk"


def test_tensorrts_refusal_is_passed_on():
    graph = colour_graph(64)
    graph.graph.node[1].op_type, graph.graph.node[1].name = "NoSuchOperator", "odd"
    with pytest.raises(BuildError, match=r"could not parse.*At odd \(NoSuchOperator\)"):
        build_plan(graph.SerializeToString())


def test_ctrl_c_stops_a_build(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        build_plan(colour_graph(64).SerializeToString(), progress=interrupt)


def test_an_error_in_the_progress_callback_is_not_taken_for_a_bad_graph():
    def cancel(*_):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        build_plan(colour_graph(64).SerializeToString(), progress=cancel)


@pytest.mark.parametrize("second_try_works", [True, False])
def test_a_failed_int8_build_is_retried_with_fp32_scales(bundle, monkeypatch, second_try_works):
    retried = bundle.read_graph("fp32") if second_try_works else b"still bad"
    monkeypatch.setattr("lookonce_export.int8.with_fp32_scales", {b"bad": retried}.get)
    bundle = bundle.with_int8(b"bad", {"within_budget": True}, {})
    if second_try_works:
        assert build(bundle, "int8")[0].fp32_scales
    else:
        with pytest.raises(LookonceError, match=r"int8 build failed.*--precision fp16"):
            build(bundle, "int8")
        assert [engine.precision for engine in build(bundle)] == ["fp32"]


def test_a_fixed_batch_cannot_change(tmp_path):
    with pytest.raises(LookonceError, match="fixed batch of 1, not 8"):
        build(colour_bundle(tmp_path / "fixed", fixed_batch=1), batch=8)


@pytest.mark.parametrize(
    ("within_budget", "int8_ms", "chosen"),
    [(True, 1, "int8"), (True, 3, "fp16"), (None, 1, "fp16"), (False, 1, "fp16")],
)
def test_auto_takes_int8_only_if_accurate_and_faster(bundle, tmp_path, within_budget, int8_ms, chosen):
    graphs = dict.fromkeys(("fp32", "fp16", "int8"), b"graph")
    report = {"within_budget": within_budget}
    full = Bundle.create(tmp_path / "full", bundle.spec, graphs, bundle.read_probe(), calibration=report)
    target = Target("A GPU", "tensorrt 10.3.0")
    engine = Engine("fp32", 1, target, full.graph_checksum("fp32"), "", 0)
    for precision, latency_ms in ("fp32", 4), ("fp16", 2), ("int8", int8_ms):
        replace(engine, precision=precision, latency_ms=latency_ms).save(full, b"plan")
    assert [engine.precision for engine in choose_engines(full, target, None, None)] == [chosen]


def test_the_probe_tells_rounding_from_faults():
    expected = scene(COCO_NANO, "crowded")
    assert probe_fault(COCO_NANO, "fp16", expected.astype(np.float16).astype(np.float32), expected) is None
    overflowed, silent = expected.copy(), expected.copy()
    overflowed[0, 0], silent[4:] = np.inf, 0
    assert "infinite" in probe_fault(COCO_NANO, "int8", overflowed, expected)
    assert "scores" in probe_fault(COCO_NANO, "fp16", silent, expected)
    assert "boxes" in probe_fault(COCO_NANO, "int8", expected * 0, expected)
