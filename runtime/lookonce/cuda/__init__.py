"""The CUDA path: pycuda, TensorRT and our own kernels. Nothing here imports onnxruntime."""
