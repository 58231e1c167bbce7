"""`lookonce calibrate` beside other quantisers: the same calibration pictures, scored on pictures that none saw.

    python -m benchmarks.int8_peers BUNDLE DATA [--score-on OTHER_DATA] [--split test] [--modelopt-python PYTHON]

Prints a JSON line for each quantiser, with each draw's figures and their mean. The bundle is not changed.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from lookonce import Detector
from lookonce.bundle import Bundle
from lookonce.progress import silent
from lookonce_data import EVAL_SETTINGS, evaluate, open_dataset
from lookonce_export import graph as graphs
from lookonce_export.int8 import calibrate
from lookonce_export.int8.network import Network
from lookonce_export.int8.scales import METHODS
from lookonce_export.int8.sources import gather
from lookonce_export.int8.spool import Spool

PEERS = ("ort-stock", "ort-tensorrt", "modelopt")

MODELOPT = """
import sys, numpy
from modelopt.onnx.quantization import quantize
source, pictures, out = sys.argv[1:]
quantize(source, "int8", numpy.load(pictures), calibration_eps=["cpu"], output_path=out)
"""


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: NDArray[Any]) -> None:
        self._feeds: Iterator[dict[str, Any]] = ({graphs.INPUT: values[None]} for values in inputs)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def tensorrt_settings(source: Path) -> dict[str, Any]:
    """What ONNX Runtime's quantiser needs for TensorRT to parse its graph, with box decoding left in float."""
    switches = dict.fromkeys(("ActivationSymmetric", "WeightSymmetric", "AddQDQPairToWeight"), True)
    return {
        "per_channel": True,
        "op_types_to_quantize": sorted(graphs.LAYER_OPS),
        "nodes_to_exclude": sorted(graphs.decoding_nodes(onnx.load(source).graph)),
        "extra_options": {**switches, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": graphs.LAYER_OPS},
    }


def run_peer(name: str, bundle: Bundle, options: argparse.Namespace, seed: int) -> None:
    scratch = bundle.path.parent
    with tempfile.TemporaryFile() as file:
        spool = Spool(bundle.spec.input, file)
        pictures, _ = gather([options.data], bundle.spec.class_names, spool, (options.pictures, 1), seed, silent)
        inputs = np.stack([spool.input(picture) for picture in pictures])
    source, out = scratch / "float.onnx", scratch / "quantised.onnx"
    source.write_bytes(bundle.read_graph("fp32"))
    if name == "modelopt":
        np.save(scratch / "pictures.npy", inputs)
        command = [options.modelopt_python, "-c", MODELOPT, source, scratch / "pictures.npy", out]
        subprocess.run(command, check=True, stdout=2)
    else:
        settings = tensorrt_settings(source) if name == "ort-tensorrt" else {}
        quantization.quantize_static(source, out, Reader(inputs), **settings)
    bundle.with_int8(out.read_bytes(), {}, {})


def int8_mac_share(bundle: Bundle) -> float:
    """Read from the graph, for every quantiser alike: the layers whose input and weight are both dequantised."""
    graph = onnx.load_from_string(bundle.read_graph("int8")).graph
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    network = Network(onnx.load_from_string(bundle.read_graph("fp32")))
    return network.mac_share(
        [node.name for node in graph.node if node.name in network.layers and dequantised.issuperset(node.input[:2])]
    )


def score(bundle: Path, precision: str, options: argparse.Namespace) -> NDArray[np.float64]:
    """mAP50-95 and mAP50 in points, as `lookonce eval` gives them."""
    with Detector(bundle, "cpu", precision, **EVAL_SETTINGS) as detector:
        result = evaluate(detector, open_dataset(options.score_on or options.data), options.split)
    return 100 * np.array([result.map50_95, result.map50])


def draw(name: str, seed: int, before: NDArray[np.float64], options: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:  # so no draw finds another's statistics
        path = shutil.copytree(options.bundle, Path(scratch) / "bundle", ignore=shutil.ignore_patterns("engines"))
        started, within = time.perf_counter(), None
        if name in PEERS:
            run_peer(name, Bundle.open(path), options, seed)
        else:
            report = calibrate(path, options.data, options.max_drop, method=name, pictures=options.pictures, seed=seed)
            within = report.within_budget
            if within is False:
                raise SystemExit(f"With seed {seed}, {name} found no graph inside the budget.")
        seconds = time.perf_counter() - started
        loss, loss_map50 = (before - score(path, "int8", options)).tolist()
        figures = {"loss": loss, "loss_map50": loss_map50, "int8_mac_share": int8_mac_share(Bundle.open(path))}
        return {**figures, "seconds": seconds, "seed": seed, "within_budget": within}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="What to calibrate on.")
    parser.add_argument("--score-on", type=Path, help="The dataset to score on, if not DATA.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pictures", type=int, default=64, help="How many set the scales.")
    parser.add_argument("--max-drop", type=float, default=1.0)
    parser.add_argument("--only", nargs="+", choices=[*METHODS, *PEERS], help="Peers, or lookonce's scale methods.")
    parser.add_argument("--modelopt-python", help="The Python of an environment with nvidia-modelopt[onnx].")
    options = parser.parse_args()
    names = options.only or ["auto", *(PEERS if options.modelopt_python else PEERS[:2])]
    if "modelopt" in names and not options.modelopt_python:
        parser.error("modelopt needs --modelopt-python")

    before = score(options.bundle, "fp32", options)
    for name in names:
        draws = [draw(name, seed, before, options) for seed in options.seeds]
        mean = {key: fmean(one[key] for one in draws) for key in ("loss", "loss_map50", "int8_mac_share", "seconds")}
        print(json.dumps({"quantiser": name, "fp32_map50_95": before[0], **mean, "draws": draws}), flush=True)


if __name__ == "__main__":
    main()
