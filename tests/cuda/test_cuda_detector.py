import gc
import json
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from pycuda import gpuarray

from lookonce import Bundle, Detector, LookonceError
from lookonce.cuda.engines import list_engines
from lookonce.cuda.gpu import Graph, new_stream, open_gpu
from lookonce.errors import EngineMissingError
from lookonce_cli.workflows.detector import open_detector
from lookonce_export.build import build
from tests.bundles import assert_same_boxes, colour_bundle, colour_frame
from tests.detector_contract import FRAMES, DetectorContract


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    made = colour_bundle(tmp_path_factory.mktemp("cuda") / "bundle")
    for batch in 1, 4:
        build(made, batch=batch)
    return made


@pytest.fixture
def copy(bundle, tmp_path):
    return Bundle.open(shutil.copytree(bundle.path, tmp_path / "copy"))


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def counters():
    return pytest.importorskip("emulated_gpu", reason="counts calls on the emulated driver").counters


class TestOnCuda(DetectorContract):
    pass


def test_auto_takes_the_gpu_and_the_engines_that_were_built(bundle):
    with Detector(bundle) as both, Detector(bundle, batch=1) as single:
        assert (both.device, both.precision, both.batch_size, single.batch_size) == ("cuda:0", "fp32", 4, 1)
    with pytest.raises(EngineMissingError, match=r"lookonce build .* --batch 2"):
        Detector(bundle, batch=2)
    with pytest.raises(LookonceError, match="no cuda:99"):
        Detector(bundle, "cuda:99")


def test_a_fixed_batch_model_runs_frames_in_turn(tmp_path, bundle):
    fixed = colour_bundle(tmp_path / "fixed", fixed_batch=1)
    with open_detector(fixed, "cuda") as detector, Detector(bundle, "cpu") as reference:
        for found, frame in zip(detector.batch(FRAMES[:3]), FRAMES, strict=False):
            assert_same_boxes(found, reference(frame))


def test_frames_on_the_gpu(bundle):
    with Detector(bundle, "cuda") as detector, Detector(bundle, "cpu") as reference, open_gpu():
        on_gpu = [gpuarray.to_gpu(frame) for frame in FRAMES[:3]]
        for found, frame in zip(detector.stream(on_gpu), FRAMES, strict=False):
            assert_same_boxes(found, reference(frame))
        with pytest.raises(LookonceError, match="GPU memory"):
            reference(on_gpu.pop())
        on_gpu.clear()


@pytest.mark.real_gpu
def test_a_tensor_that_torch_is_still_writing(bundle):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a real GPU")
    with Detector(bundle, "cuda") as detector:
        planes = torch.from_numpy(FRAMES[1]).cuda().permute(2, 0, 1)
        torch.cuda._sleep(10**8)
        assert_same_boxes(detector(planes.contiguous().permute(1, 2, 0)), detector(FRAMES[1]))


@pytest.mark.emulated
def test_a_frame_costs_one_launch_no_allocation_and_only_the_bytes_needed(bundle, counters):
    frame = colour_frame(0, 720, 1280)
    with Detector(bundle, "cuda") as detector:
        detector.batch([frame]), detector(frame)
        before = counters()
        detector.configure(score=0.5, iou=0.3)
        kept = len(detector(frame))
        cost = counters() - before
    assert (cost.graph_launches, cost.kernel_launches, cost.allocations, cost.downloads) == (1, 0, 0, 0)
    assert cost.mapped_bytes_written == 4 + 28 * kept
    assert cost.bytes_to_device < (100 if open_gpu().integrated else frame.nbytes / 9)


@pytest.mark.emulated
def test_stream_uploads_a_frame_before_it_waits_for_the_last(bundle, counters):
    with Detector(bundle, "cuda") as detector:
        before = counters()
        next(detector.stream(FRAMES))
        assert (counters() - before).graph_launches == 2


@pytest.mark.emulated
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["closed", "closed elsewhere", "dropped elsewhere"])
def test_all_memory_is_given_back(bundle, counters, how):
    gc.collect()
    before = counters()
    held = [Detector(bundle, "cuda")]
    held.append(held[0].frame_buffer(8, 8, 3))
    held[0].batch(FRAMES), held[0].profile(FRAMES[0])
    with ThreadPoolExecutor(1) as pool:
        if how != "dropped elsewhere":
            held[0].close() if how == "closed" else pool.submit(held[0].close).result()
            assert (counters() - before).live_allocations == 1
        pool.submit(held.clear).result()
    assert (counters() - before).live_allocations == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: replace(e, target=replace(e.target, gpu="Another GPU")), "built for Another GPU"),
        (lambda e: replace(e, target=replace(e.target, tensorrt="tensorrt 10.3.0")), "built with tensorrt 10.3.0"),
        (lambda e: replace(e, graph_sha256="0" * 64), "another fp32.onnx"),
        (lambda e: replace(e, plan_sha256="0" * 64), "damaged"),
    ],
)
def test_a_stale_engine_is_named_before_loading_and_commands_rebuild_it(copy, change, message):
    for engine in list_engines(copy):
        plan = engine.read_plan(copy)
        engine.path(copy).unlink()
        change(engine).save(copy, plan)
    with pytest.raises(EngineMissingError, match=f"{message}.*lookonce build"):
        Detector(copy, "cuda")
    with open_detector(copy, "cuda") as detector:
        assert len(detector(FRAMES[0]))


def test_damaged_kernels_are_not_loaded(copy):
    (cubin,) = (copy.path / "engines").glob("*.cubin")
    cubin.write_bytes(cubin.read_bytes()[:500])
    with pytest.raises(EngineMissingError, match="no kernels"):
        Detector(copy, "cuda")


def test_an_engine_that_disagrees_with_the_probe_is_not_kept(bundle, tmp_path):
    probe, output = bundle.read_probe()
    wrong = Bundle.create(tmp_path / "wrong", bundle.spec, {"fp32": bundle.read_graph("fp32")}, (probe, output * 2))
    with pytest.raises(LookonceError, match="disagrees with the bundle's probe"):
        build(wrong)
    assert list_engines(wrong) == []


def test_running_needs_no_compiler_onnxruntime_or_torch_and_exits_cleanly_unclosed(bundle):
    program = f"""
import json, sys, numpy as np
from lookonce import Detector
from lookonce.cuda import compiler
compiler.find_nvcc = None
detector = Detector({str(bundle.path)!r}, "cuda")
found = detector(np.full((64, 64, 3), (0, 0, 255), np.uint8))
print(json.dumps([len(found), [name for name in ("onnxruntime", "torch") if name in sys.modules]]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    count, imported = json.loads(done.stdout)
    assert count == 64
    assert imported == [] or "torch_standin" in sys.modules["tensorrt"].__file__


def test_gpu_memory_of_another_kind_is_refused(bundle):
    class Impostor:
        __cuda_array_interface__ = np.zeros((8, 8, 3), np.uint8).__array_interface__

    with Detector(bundle, "cuda") as detector, pytest.raises(LookonceError, match="not in the memory of cuda:0"):
        detector(Impostor())


def test_garbage_is_not_freed_during_a_capture(gpu):
    stream, cycles = new_stream(), [[gpu.pinned(16)]]
    cycles[0].append(cycles[0])
    memory, alive = weakref.ref(cycles[0][0]), []

    def enqueue():
        cycles.clear()
        cycles.extend([] for _ in range(1_000_000))  # enough to set the collector off
        alive.append(memory() is not None)

    graph = Graph(stream, enqueue)
    assert graph.captured and alive == [True] and gc.isenabled()
    graph.close()
