"""Put the stand-in for execution into TensorRT when, and only if, a program imports it."""

import importlib.machinery
import sys


class TensorRTFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in ("tensorrt", "tensorrt_rtx"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return None
        run_module = spec.loader.exec_module

        def run_and_patch(module):
            from emulated_gpu import engines, plans

            run_module(module)
            plans.watch_builder(module)
            engines.replace_runtime(module)

        spec.loader.exec_module = run_and_patch
        return spec


sys.meta_path.insert(0, TensorRTFinder)
