// Copies and fills, with CUDA's rules for which of them the host waits for.
#include "driver.h"

namespace {

enum class Place { device, pinned, pageable };

struct Side {
    uintptr_t address;
    size_t pitch;
    Place place;
};

size_t extent(size_t pitch, size_t width, size_t height) { return pitch * (height - 1) + width; }

Side locate(uintptr_t address, size_t pitch, size_t width, size_t height, bool must_be_known) {
    const Allocation* allocation = allocation_near(address);
    if (height > 1 && pitch < width) fail(CUDA_ERROR_INVALID_VALUE, "the pitch is under the width");
    if (address && !allocation && !must_be_known) return {address, pitch, Place::pageable};
    std::string problem = range_problem(address, extent(pitch, width, height));
    if (!problem.empty()) fail(CUDA_ERROR_INVALID_VALUE, problem);
    return {address, pitch, allocation->on_host ? Place::pinned : Place::device};
}

// The flags that say which bytes have been written; null where that is not tracked.
uint8_t* access_row(const Side& side, size_t row, size_t width, bool write) {
    if (side.place == Place::pageable) return nullptr;
    uintptr_t address = side.address + row * side.pitch;
    Allocation& allocation = access_range(address, width, write);
    return allocation.written ? allocation.written + (address - allocation.address) : nullptr;
}

void run_copy(const Side& to, const Side& from, size_t width, size_t height) {
    for (size_t row = 0; row < height; row++) {
        const uint8_t* from_written = access_row(from, row, width, false);
        uint8_t* to_written = access_row(to, row, width, true);
        if (from_written && to_written) memmove(to_written, from_written, width);
        memmove((char*)to.address + row * to.pitch, (char*)from.address + row * from.pitch, width);
    }
    if (to.place == Place::device && from.place != Place::device) {
        counters.uploads++;
        counters.bytes_to_device += width * height;
    } else if (to.place != Place::device && from.place == Place::device) {
        counters.downloads++;
        counters.bytes_to_host += width * height;
    }
}

void copy(Side to, Side from, size_t width, size_t height, CUstream stream, bool asynchronous) {
    if (!asynchronous) refuse_during_capture("a blocking copy");
    if (to.place == Place::pageable || from.place == Place::pageable)
        refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a copy of pageable memory");

    // The driver reads pageable memory before it returns, and pinned memory only later.
    std::shared_ptr<std::vector<char>> staged;
    if (from.place == Place::pageable && asynchronous) {
        const char* source = (const char*)from.address;
        staged.reset(new std::vector<char>(source, source + extent(from.pitch, width, height)));
        from.address = (uintptr_t)staged->data();
    }
    bool to_device = to.place == Place::device, from_device = from.place == Place::device;
    const char* name = to_device == from_device ? "a copy" : to_device ? "an upload" : "a download";
    enqueue(stream, name, [to, from, width, height, staged] { run_copy(to, from, width, height); });
    if (to.place == Place::pageable || !(asynchronous || (to_device && from_device))) synchronise(stream);
}

CUresult copy_bytes(uintptr_t to, bool to_known, uintptr_t from, bool from_known, size_t size, CUstream handle,
                    bool asynchronous) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (size == 0) return;
        copy(locate(to, size, size, 1, to_known), locate(from, size, size, 1, from_known), size, 1, stream,
             asynchronous);
    });
}

CUresult copy_rows(const CUDA_MEMCPY2D& rows, CUstream handle, bool asynchronous) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (rows.WidthInBytes == 0 || rows.Height == 0) return;
        auto side = [&](CUmemorytype type, const void* host, CUdeviceptr device, size_t x, size_t y, size_t pitch) {
            uintptr_t base = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
            return locate(base + y * pitch + x, pitch, rows.WidthInBytes, rows.Height, type == CU_MEMORYTYPE_DEVICE);
        };
        copy(side(rows.dstMemoryType, rows.dstHost, rows.dstDevice, rows.dstXInBytes, rows.dstY, rows.dstPitch),
             side(rows.srcMemoryType, rows.srcHost, rows.srcDevice, rows.srcXInBytes, rows.srcY, rows.srcPitch),
             rows.WidthInBytes, rows.Height, stream, asynchronous);
    });
}

// Even without "Async", the host does not wait for a fill of device memory.
template <class T>
CUresult fill(CUdeviceptr address, T value, size_t count, CUstream handle, bool asynchronous) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (count == 0) return;
        size_t size = count * sizeof(T);
        Side side = locate(address, size, size, 1, true);
        if (address % sizeof(T)) fail(CUDA_ERROR_INVALID_VALUE, "misaligned fill");
        enqueue(stream, "a fill", [=] {
            access_range(address, size, true);
            std::fill_n((T*)address, count, value);
        });
        if (!asynchronous && side.place == Place::pinned) synchronise(stream);
    });
}

}  // namespace

#define COPY(NAME, To, TO_KNOWN, From, FROM_KNOWN)                                                   \
    EXPORT CUresult NAME(To to, From from, size_t size) {                                            \
        return copy_bytes((uintptr_t)to, TO_KNOWN, (uintptr_t)from, FROM_KNOWN, size, 0, false);     \
    }                                                                                                \
    EXPORT CUresult NAME##Async(To to, From from, size_t size, CUstream stream) {                    \
        return copy_bytes((uintptr_t)to, TO_KNOWN, (uintptr_t)from, FROM_KNOWN, size, stream, true); \
    }

COPY(cuMemcpy, CUdeviceptr, false, CUdeviceptr, false)
COPY(cuMemcpyHtoD, CUdeviceptr, true, const void*, false)
COPY(cuMemcpyDtoH, void*, false, CUdeviceptr, true)
COPY(cuMemcpyDtoD, CUdeviceptr, true, CUdeviceptr, true)

EXPORT CUresult cuMemcpy2D(const CUDA_MEMCPY2D* rows) { return copy_rows(*rows, 0, false); }

EXPORT CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* rows) { return cuMemcpy2D(rows); }

EXPORT CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* rows, CUstream stream) { return copy_rows(*rows, stream, true); }

#define FILL(NAME, T)                                                                                                  \
    EXPORT CUresult NAME(CUdeviceptr address, T value, size_t count) { return fill(address, value, count, 0, false); } \
    EXPORT CUresult NAME##Async(CUdeviceptr address, T value, size_t count, CUstream stream) {                         \
        return fill(address, value, count, stream, true);                                                              \
    }

FILL(cuMemsetD8, unsigned char)
FILL(cuMemsetD16, unsigned short)
FILL(cuMemsetD32, unsigned)
