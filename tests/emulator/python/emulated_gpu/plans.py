"""Watch TensorRT's real parser and builder, and remember which network each plan came from."""

import json
import weakref
from pathlib import Path

from emulated_gpu import cache


def recall(plan):
    """What was noted when this plan was built; None if it was not built under the emulator."""
    note = cache.folder("plans") / f"{cache.digest(bytes(plan))}.json"
    return json.loads(note.read_text()) if note.exists() else None


def remember(plan, model, network, profiles):
    model_path = cache.folder("plans") / f"{cache.digest(model)}.onnx"
    if not model_path.exists():
        cache.store(model_path, model)
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    outputs = [network.get_output(index) for index in range(network.num_outputs)]
    tensors = {
        tensor.name: {
            "mode": "INPUT" if tensor.is_network_input else "OUTPUT",
            "dtype": tensor.dtype.name,
            "shape": list(tensor.shape),
        }
        for tensor in inputs + outputs
    }
    for tensor in inputs:  # its least, best and greatest shape
        shapes = profiles[0].get_shape(tensor.name) if -1 in tensor.shape else [tensor.shape] * 3
        tensors[tensor.name]["profile"] = [list(shape) for shape in shapes]
    note = json.dumps({"model": str(model_path), "tensors": tensors})
    cache.store(cache.folder("plans") / f"{cache.digest(bytes(plan))}.json", note.encode())


def after(owner, method):
    """Make the decorated function see each call of a method: its result, then its arguments."""
    original = getattr(owner, method)

    def install(watcher):
        def watched(*arguments, **keywords):
            result = original(*arguments, **keywords)
            watcher(result, *arguments, **keywords)
            return result

        setattr(owner, method, watched)

    return install


def watch_builder(trt):
    networks = weakref.WeakKeyDictionary()  # by parser
    models = weakref.WeakKeyDictionary()  # by network
    profiles = weakref.WeakKeyDictionary()  # by builder configuration

    @after(trt.OnnxParser, "__init__")
    def _(_result, parser, network, logger):
        networks[parser] = weakref.ref(network)

    @after(trt.OnnxParser, "parse")
    def _(_result, parser, model, path=None):
        models[networks[parser]()] = bytes(model)

    @after(trt.OnnxParser, "parse_from_file")
    def _(parsed, parser, model):
        if parsed:
            models[networks[parser]()] = Path(model).read_bytes()

    @after(trt.IBuilderConfig, "add_optimization_profile")
    def _(_result, config, profile):
        profiles.setdefault(config, []).append(profile)

    @after(trt.Builder, "build_serialized_network")
    def _(plan, _builder, network, config):
        if plan is not None and network in models:
            remember(plan, models[network], network, profiles.get(config))
