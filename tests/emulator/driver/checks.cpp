// Checks each load and store of a kernel. g++'s sanitizer options make the compiled kernel call
// the functions below; the sanitizers' own libraries are not used.
#include "driver.h"

#define CALLER __builtin_return_address(0)
#define INLINE inline __attribute__((always_inline))

namespace {

using Use = SharedVariable::Use;

// Whether nothing orders an earlier use by another thread before the running thread.
INLINE bool unordered(Use use) {
    if (use.time < progress.block_barrier || use.thread == progress.thread) return false;
    unsigned warp = progress.thread / 32;
    return use.thread / 32 != warp || use.time >= progress.warp_barrier[warp];
}

[[noreturn]] void shared_race(const SharedVariable& variable, size_t offset, bool write, Use other,
                              const void* caller) {
    kernel_fault(
        CUDA_ERROR_LAUNCH_FAILED,
        format("missing barrier: thread %u %s byte %zu of __shared__ %s, which is then %s", unsigned(other.thread),
               write ? "read" : "wrote", offset, variable.name.c_str(), write ? "written" : "read"),
        caller);
}

// Two writes are no fault in themselves: many threads may raise one flag.
void check_shared(SharedVariable& variable, uintptr_t address, size_t offset, size_t size, bool write, bool atomic,
                  const void* caller) {
    if (offset + size > variable.size)
        kernel_fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                     format("out of bounds: %zu bytes at offset %zu of __shared__ %s (%zu bytes)", size, offset,
                            variable.name.c_str(), variable.size),
                     caller);
    if (variable.poisoned_at != progress.block_start) {
        variable.poisoned_at = progress.block_start;
        memset((void*)(address - offset), POISON, variable.size);
        variable.reads.resize(variable.size);
        variable.writes.resize(variable.size);
    }
    Use now{progress.now, progress.thread, atomic};
    bool any_written = false;
    for (size_t byte = offset; byte < offset + size; byte++) {
        Use &last_read = variable.reads[byte], &last_write = variable.writes[byte];
        Use other = write ? last_read : last_write;
        if (unordered(other) && !(atomic && other.atomic)) shared_race(variable, byte, write, other, caller);
        any_written |= last_write.time >= progress.block_start;
        if (write) last_write = now;
        else if (!unordered(last_read)) last_read = now;
    }
    if (!write && !any_written)
        kernel_fault(CUDA_ERROR_LAUNCH_FAILED,
                     format("uninitialised read or missing barrier: nothing has written byte %zu "
                            "of __shared__ %s",
                            offset, variable.name.c_str()),
                     caller);
}

[[noreturn]] __attribute__((noinline)) void bad_address(uintptr_t address, size_t size, bool write,
                                                        const void* caller) {
    kernel_fault(CUDA_ERROR_ILLEGAL_ADDRESS, (write ? "write " : "read ") + range_problem(address, size), caller);
}

[[noreturn]] __attribute__((noinline)) void unwritten(const Allocation& allocation, size_t offset, const void* caller) {
    kernel_fault(CUDA_ERROR_LAUNCH_FAILED,
                 format("uninitialised read: nothing has written byte %zu of an allocation of %zu "
                        "bytes (or the write is on a stream that was not waited for)",
                        offset, allocation.size),
                 caller);
}

// A read counts as uninitialised only if all of it is, so structs may have padding.
INLINE void check_global(Allocation& allocation, uintptr_t address, size_t size, bool write, const void* caller) {
    size_t offset = address - allocation.address;
    if (!allocation.live || offset >= allocation.size || size > allocation.size - offset)
        bad_address(address, size, write, caller);
    note_access(allocation, offset, size, write);
    if (allocation.on_host) {
        (write ? counters.mapped_bytes_written : counters.mapped_bytes_read) += size;
    } else if (write) {
        memset(allocation.written + offset, 1, size);
    } else if (!allocation.written[offset] && !memchr(allocation.written + offset, 1, size)) {
        unwritten(allocation, offset, caller);
    }
}

INLINE void check(const void* pointer, size_t size, bool write, bool atomic, const void* caller) {
    uintptr_t address = (uintptr_t)pointer;
    if (address - progress.stack < STACK_BYTES || size == 0) return;
    if (Allocation* allocation = allocation_near(address))
        return check_global(*allocation, address, size, write, caller);

    CUmod_st& module = *progress.module;
    size_t offset = address - module.base;
    if (offset >= module.image_bytes) bad_address(address, size, write, caller);
    SharedVariable& variable = module.shared[offset / emu::SHARED_SLOT_BYTES];
    if (variable.size)  // else a constant or a __device__ variable
        check_shared(variable, address, offset % emu::SHARED_SLOT_BYTES, size, write, atomic, caller);
}

}  // namespace

#define ACCESS(NAME, SIZE, WRITE, ATOMIC) \
    EXPORT void __tsan_##NAME##SIZE(void* address) { check(address, SIZE, WRITE, ATOMIC, CALLER); }
#define ACCESSES(SIZE)                       \
    ACCESS(read, SIZE, false, false)         \
    ACCESS(write, SIZE, true, false)         \
    ACCESS(volatile_read, SIZE, false, true) \
    ACCESS(volatile_write, SIZE, true, true)

ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

EXPORT void __tsan_init() {}

EXPORT void __tsan_read_range(void* address, size_t size) { check(address, size, false, false, CALLER); }

EXPORT void __tsan_write_range(void* address, size_t size) { check(address, size, true, false, CALLER); }

EXPORT void* __wrap_memcpy(void* to, const void* from, size_t size) {
    check(from, size, false, false, CALLER);
    check(to, size, true, false, CALLER);
    return memcpy(to, from, size);
}

EXPORT void* __wrap_memset(void* to, int value, size_t size) {
    check(to, size, true, false, CALLER);
    return memset(to, value, size);
}

EXPORT void __ubsan_handle_type_mismatch_v1(void*, void* address) {
    kernel_fault(CUDA_ERROR_MISALIGNED_ADDRESS, format("misaligned access to %p", address), CALLER);
}

EXPORT void __ubsan_handle_out_of_bounds(void*, size_t index) {
    kernel_fault(CUDA_ERROR_ILLEGAL_ADDRESS, format("out of bounds: array index %d", int(index)), CALLER);
}

// These two would give another value on the host than on a GPU.
EXPORT void __ubsan_handle_divrem_overflow(void*, size_t, size_t) {
    kernel_fault(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero", CALLER);
}

EXPORT void __ubsan_handle_shift_out_of_bounds(void*, size_t, size_t bits) {
    kernel_fault(CUDA_ERROR_LAUNCH_FAILED, format("undefined shift by %d bits", int(bits)), CALLER);
}

void emu_atomic(void* address, unsigned size) {
    if ((uintptr_t)address % size) kernel_fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned atomic", CALLER);
    check(address, size, false, true, CALLER);
    check(address, size, true, true, CALLER);
}

void emu_trap(const char* reason) { kernel_fault(CUDA_ERROR_ASSERT, reason, CALLER); }
