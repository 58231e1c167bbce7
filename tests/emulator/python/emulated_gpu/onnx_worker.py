"""Run ONNX graphs in a process of their own.

The program under test therefore never has onnxruntime among its modules unless it imported it.
"""

import atexit
import functools
import os
import pickle
import subprocess
import sys
import threading

_turn = threading.Lock()


@functools.cache
def _worker():
    command = [sys.executable, "-m", "emulated_gpu.onnx_worker"]
    # In a session of its own, so that Ctrl-C reaches the program alone.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    atexit.register(_stop, process)
    return process


def _stop(process):
    _worker.cache_clear()
    with process:
        process.kill()


def run(model_path, inputs):
    """The graph's outputs, by name."""
    with _turn:
        process = _worker()
        pickle.dump((model_path, inputs), process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        outputs = pickle.load(process.stdout)
    if isinstance(outputs, str):
        raise RuntimeError(outputs)
    return outputs


@functools.lru_cache(maxsize=8)
def _session(model_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Q/DQ as it is written: the fused integer kernels saturate on some processors.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])


def _serve():
    while sys.stdin.buffer.peek(1):
        model_path, inputs = pickle.load(sys.stdin.buffer)
        try:
            session = _session(model_path)
            names = [output.name for output in session.get_outputs()]
            reply = dict(zip(names, session.run(names, inputs), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no other base
            reply = str(error)
        pickle.dump(reply, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
