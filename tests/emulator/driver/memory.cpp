// Device and pinned memory. No address is ever used twice and a gap follows each allocation, so
// any stray pointer can be traced to the allocation that it missed.
#include <sys/mman.h>

#include "driver.h"

namespace {

constexpr size_t ARENA_BYTES = size_t(1) << 38;
constexpr size_t CHUNK_BYTES = 1 << 16;
constexpr size_t HISTORY_LENGTH = 32;

void* reserve(void* address, size_t size, int protection) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap(address, size, protection, flags, -1, 0);
}

const uintptr_t arena = (uintptr_t)reserve(nullptr, ARENA_BYTES, PROT_NONE);
Allocation** const chunk_owners =
    (Allocation**)reserve(nullptr, ARENA_BYTES / CHUNK_BYTES * sizeof(Allocation*), PROT_READ | PROT_WRITE);
size_t chunks_used = 0;
std::deque<Allocation> allocations;
std::vector<Allocation*> touched;

uintptr_t allocate(size_t size, bool on_host, unsigned flags) {
    CUcontext context = current_context();
    report_fault();
    refuse_during_capture("allocating memory");
    if (size == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
    size_t chunks = size / CHUNK_BYTES + 3;
    if (counters.live_bytes + size > total_memory_bytes() || (chunks_used + chunks) * CHUNK_BYTES > ARENA_BYTES)
        fail(CUDA_ERROR_OUT_OF_MEMORY, format("no room for %zu bytes", size));

    uintptr_t address = arena + (chunks_used + 1) * CHUNK_BYTES;
    if (mprotect((void*)address, size, PROT_READ | PROT_WRITE) != 0)
        fail(CUDA_ERROR_OUT_OF_MEMORY, format("the host has no room for %zu bytes", size));
    memset((void*)address, POISON, size);
    allocations.push_back({address, size, context, on_host, flags});
    if (!on_host) allocations.back().written = (uint8_t*)calloc(size, 1);
    std::fill_n(chunk_owners + chunks_used, chunks, &allocations.back());
    chunks_used += chunks;
    counters.allocations++;
    counters.live_allocations++;
    counters.live_bytes += size;
    return address;
}

void release(Allocation& allocation) {
    reserve((void*)allocation.address, allocation.size, PROT_NONE);
    free(allocation.written);
    allocation.live = false;
    allocation.history.clear();
    counters.live_allocations--;
    counters.live_bytes -= allocation.size;
}

void free_memory(uintptr_t address, bool on_host) {
    Allocation* allocation = allocation_near(address);
    if (!allocation || allocation->address != address || !allocation->live || allocation->on_host != on_host)
        fail(CUDA_ERROR_INVALID_VALUE, "freeing what is not allocated");
    refuse_during_capture("freeing memory");
    synchronise_context(allocation->context);
    if (allocation->live) release(*allocation);
}

Allocation& live_allocation(uintptr_t address) {
    std::string problem = range_problem(address, 1);
    if (!problem.empty()) fail(CUDA_ERROR_INVALID_VALUE, problem);
    return *allocation_near(address);
}

void check_against_history(Allocation& allocation, Span span, bool write, const Work& work) {
    if (span.end == 0) return;
    auto& history = allocation.history;
    for (const PastAccess& past : history) {
        bool overlap = past.span.begin < span.end && span.begin < past.span.end;
        if (!overlap || !(write || past.write) || count(work.clock, past.stream) >= past.position) continue;
        record_fault(
            {CUDA_ERROR_LAUNCH_FAILED, format("race between streams: %s %s memory that %s %s on another stream, "
                                              "and no event or synchronise orders them",
                                              work.name.c_str(), write ? "writes" : "reads", past.name.c_str(),
                                              past.write ? "writes" : "reads")});
    }
    auto superseded = [&](const PastAccess& past) {
        return past.stream == work.stream && past.write == write && span.begin <= past.span.begin &&
               past.span.end <= span.end;
    };
    history.erase(std::remove_if(history.begin(), history.end(), superseded), history.end());
    if (history.size() == HISTORY_LENGTH) history.erase(history.begin());
    history.push_back({span, write, work.stream, work.clock[work.stream], work.name});
}

}  // namespace

Allocation* allocation_near(uintptr_t address) {
    return address - arena < ARENA_BYTES ? chunk_owners[(address - arena) / CHUNK_BYTES] : nullptr;
}

// Empty if the GPU may use the whole range.
std::string range_problem(uintptr_t address, size_t size) {
    const Allocation* allocation = allocation_near(address);
    if (!allocation) return format("out of bounds: %#zx is neither device nor pinned memory", address);
    if (!allocation->live) return format("use after free of an allocation of %zu bytes", allocation->size);
    size_t offset = address - allocation->address;
    if (offset >= allocation->size || size > allocation->size - offset)
        return format("out of bounds: %zu bytes at offset %td of an allocation of %zu bytes", size, ptrdiff_t(offset),
                      allocation->size);
    return "";
}

void note_access(Allocation& allocation, size_t offset, size_t size, bool write) {
    if (!allocation.touched) touched.push_back(&allocation);
    allocation.touched = true;
    Span& span = write ? allocation.write_span : allocation.read_span;
    span.begin = std::min(span.begin, offset);
    span.end = std::max(span.end, offset + size);
}

// Checks and notes a range that the running work uses.
Allocation& access_range(uintptr_t address, size_t size, bool write) {
    std::string problem = range_problem(address, size);
    if (!problem.empty()) fail(CUDA_ERROR_ILLEGAL_ADDRESS, problem);
    Allocation& allocation = *allocation_near(address);
    size_t offset = address - allocation.address;
    note_access(allocation, offset, size, write);
    if (write && allocation.written) memset(allocation.written + offset, 1, size);
    return allocation;
}

void check_stream_races(const Work& work) {
    for (Allocation* allocation : touched) {
        check_against_history(*allocation, allocation->read_span, false, work);
        check_against_history(*allocation, allocation->write_span, true, work);
        allocation->touched = false;
        allocation->read_span = allocation->write_span = Span();
    }
    touched.clear();
}

void release_memory(CUcontext context) {
    for (Allocation& allocation : allocations)
        if (allocation.live && allocation.context == context) release(allocation);
}

EXPORT CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
    return call([&] { *address = allocate(size, false, 0); });
}

EXPORT CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned) {
    *pitch = (width + 511) / 512 * 512;
    return cuMemAlloc(address, *pitch * height);
}

EXPORT CUresult cuMemHostAlloc(void** address, size_t size, unsigned flags) {
    return call([&] { *address = (void*)allocate(size, true, flags); });
}

EXPORT CUresult cuMemAllocHost(void** address, size_t size) { return cuMemHostAlloc(address, size, 0); }

EXPORT CUresult cuMemFree(CUdeviceptr address) {
    return call([&] { free_memory(address, false); });
}

EXPORT CUresult cuMemFreeHost(void* address) {
    return call([&] { free_memory((uintptr_t)address, true); });
}

EXPORT CUresult cuMemHostGetDevicePointer(CUdeviceptr* device_address, void* address, unsigned) {
    return call([&] {
        current_context();
        if (!live_allocation((uintptr_t)address).on_host) fail(CUDA_ERROR_INVALID_VALUE, "not pinned memory");
        *device_address = (CUdeviceptr)address;
    });
}

EXPORT CUresult cuMemHostGetFlags(unsigned* flags, void* address) {
    return call([&] { *flags = live_allocation((uintptr_t)address).flags; });
}

EXPORT CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
    return call([&] {
        current_context();
        *total_bytes = total_memory_bytes();
        *free_bytes = *total_bytes - std::min<size_t>(*total_bytes, counters.live_bytes);
    });
}

EXPORT CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
    return call([&] {
        current_context();
        const Allocation& allocation = live_allocation(address);
        if (base) *base = allocation.address;
        if (size) *size = allocation.size;
    });
}

EXPORT CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
    return call([&] {
        const Allocation& allocation = live_allocation(address);
        auto give = [&](auto value) { memcpy(out, &value, sizeof value); };
        switch (attribute) {
            case CU_POINTER_ATTRIBUTE_CONTEXT: return give(allocation.context);
            case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(allocation.context->device);
            case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(address);
            case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(false);
            case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(allocation.address);
            case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(allocation.size);
            case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
                return give(allocation.on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
            case CU_POINTER_ATTRIBUTE_HOST_POINTER:
                if (allocation.on_host) return give(address);
                fail(CUDA_ERROR_INVALID_VALUE, "device memory has no host pointer");
            default: fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks this pointer attribute");
        }
    });
}
