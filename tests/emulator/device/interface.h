// What a kernel compiled for the host and the emulated driver know of each other.
#pragma once

namespace emu {

struct Index {
    unsigned x, y, z;
};

struct Parameter {
    unsigned size, alignment;
};

struct Kernel {
    const char* name;  // null ends a module's list
    void (*run)(const char* arguments);
    const Parameter* parameters;  // a size of zero ends them
    unsigned max_threads;
};

enum class WarpOperation { sync, ballot, shuffle, match };

struct Votes {
    unsigned yes, all;
};

constexpr unsigned SHARED_SLOT_BYTES = 1 << 16;

}  // namespace emu

#pragma GCC visibility push(default)
extern "C" {
emu::Votes emu_barrier(bool vote, int line);
unsigned long long emu_warp(emu::WarpOperation operation, unsigned mask, unsigned long long value,
                            unsigned source_lane);
void emu_atomic(void* address, unsigned size);
[[noreturn]] void emu_trap(const char* reason);
}
#pragma GCC visibility pop
