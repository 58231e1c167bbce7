// The driver's half of the stand-in for TensorRT: a Python callback as a piece of stream work.
#include "driver.h"

struct Tensor {
    uintptr_t address;
    size_t size;
    size_t write;
};

// `uncapturable` says why this run cannot be captured, or is null. The callback returns 0 if it ran.
EXPORT CUresult emuEnqueueNetwork(CUstream handle, int (*callback)(size_t), size_t ticket, const Tensor* first,
                                  size_t count, const char* uncapturable) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (uncapturable) refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, uncapturable);
        enqueue(stream, "the network", [=, tensors = std::vector<Tensor>(first, first + count)] {
            for (const Tensor& tensor : tensors) {
                const Allocation& memory = access_range(tensor.address, tensor.size, tensor.write);
                if (!memory.written) continue;
                const uint8_t* written = memory.written + (tensor.address - memory.address);
                if (auto gap = (const uint8_t*)memchr(written, 0, tensor.size))
                    fail(CUDA_ERROR_LAUNCH_FAILED,
                         format("uninitialised read: nothing has written byte %td of its input", gap - written));
            }
            counters.network_runs++;
            if (callback(ticket) != 0) fail(CUDA_ERROR_LAUNCH_FAILED, "ONNX Runtime failed");
        });
    });
}
