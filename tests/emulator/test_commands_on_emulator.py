"""`doctor` and `bench` on the emulated GPU."""

from tests.bundles import colour_bundle
from tests.emulator.starting import emulate, needs_emulator

pytestmark = needs_emulator


def test_doctor_tries_the_whole_cuda_path():
    report = emulate("-m", "lookonce_cli", "doctor", "--json", EMULATOR_GPU_NAME="RTX")
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert {statuses[name] for name in ("driver", "GPU", "nvcc", "TensorRT", "pycuda", "kernels")} == {"ok"}
    assert report["machine"]["gpus"] == ["RTX"]


def test_bench_builds_and_times_each_batch(tmp_path):
    options = ("--frame-size", "160x120", "--seconds", "0.2", "--batch", "1,2", "--json")
    report = emulate("-m", "lookonce_cli", "bench", colour_bundle(tmp_path / "bundle").path, *options)
    assert [(result["device"], result["batch"]) for result in report["results"]] == [("cuda:0", 1), ("cuda:0", 2)]
    for result in report["results"]:
        assert list(result["stages_ms"]) == ["decode", "upload", "preprocess", "network", "nms", "download"]
        assert result["engine_ms"] > 0
