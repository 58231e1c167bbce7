// What the parts of the emulated libcuda.so.1 share. docs/emulator.md has the overview.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "../device/interface.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// ---- calls.cpp: what every driver call goes through

struct Failure {
    CUresult code;
    std::string detail;
};

// The order is that of Counters in emulated_gpu/__init__.py.
struct Counters {
    uint64_t allocations, live_allocations, live_bytes;
    uint64_t graph_launches, kernel_launches, kernels_run, network_runs, synchronisations;
    uint64_t uploads, bytes_to_device, downloads, bytes_to_host;
    uint64_t mapped_bytes_read, mapped_bytes_written;
};
extern Counters counters;

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void fail(CUresult code, const std::string& detail);
CUresult call(const std::function<void()>& body);
const char* setting(const char* name, const char* fallback);
bool enabled(const char* name);
uint32_t random_below(uint32_t limit);

// A fault in queued work is sticky, as on a GPU: every later call reports it.
void record_fault(const Failure& failure);
void report_fault();
void clear_fault();
bool faulted();

// ---- devices.cpp

struct CUctx_st {
    int device = 0;
    int references = 0;
    CUstream legacy_stream = nullptr;
};

CUcontext current_context();
int compute_capability();  // 87 for 8.7
size_t total_memory_bytes();

// ---- streams.cpp

// For each stream, by its index, how many pieces of its work come before some moment.
using Clock = std::vector<uint64_t>;

struct Work {
    std::string name;
    std::function<void()> run;
    size_t stream = 0;
    Clock clock;              // counts this piece too
    CUevent event = nullptr;  // in a graph: record this event instead
};

struct Capture;

struct CUstream_st {
    size_t index;
    CUcontext context;
    bool blocking;  // ordered with the legacy default stream
    bool destroyed = false;
    bool polled = false;
    std::deque<Work> queue;
    uint64_t finished = 0;
    Clock clock;
    std::shared_ptr<Capture> capture;
    Clock capture_clock;
};

struct CUevent_st {
    CUcontext context;
    bool timed;
    bool polled = false;
    Clock clock;  // empty until it is recorded
    std::shared_ptr<double> time_ms;
    std::shared_ptr<Capture> capture;
};

extern const Work* running_work;

void join(Clock& clock, const Clock& other);
void tick(Clock& clock, size_t stream);
uint64_t count(const Clock& clock, size_t stream);
CUstream find_stream(CUstream handle);
CUstream stream_for_work(CUstream handle);
void enqueue(CUstream stream, const std::string& name, std::function<void()> run);
void record_event(CUevent event, CUstream stream);
void synchronise(CUstream stream);
void synchronise_context(CUcontext context);

// ---- graphs.cpp

void capture_work(CUstream stream, Work work);
void capture_wait(CUstream stream, CUevent event);
void refuse_captured(const std::shared_ptr<Capture>& capture, CUresult code, const char* what);
void refuse_during_capture(const char* what);
void refuse_during_any_capture(CUcontext context, const char* what);

// ---- memory.cpp

struct Span {
    size_t begin = SIZE_MAX, end = 0;
};

struct PastAccess {
    Span span;
    bool write;
    size_t stream;
    uint64_t position;
    std::string name;
};

struct Allocation {
    uintptr_t address;
    size_t size;
    CUcontext context;
    bool on_host;
    unsigned flags;
    bool live = true;
    uint8_t* written = nullptr;  // a flag for each byte of device memory
    bool touched = false;        // by the running work, in these spans:
    Span read_span, write_span;
    std::vector<PastAccess> history;
};

constexpr uint8_t POISON = 0xFF;  // NaN as a float or half, -1 as an integer

Allocation* allocation_near(uintptr_t address);
std::string range_problem(uintptr_t address, size_t size);
void note_access(Allocation& allocation, size_t offset, size_t size, bool write);
Allocation& access_range(uintptr_t address, size_t size, bool write);
void check_stream_races(const Work& work);
void release_memory(CUcontext context);

// ---- modules.cpp

// Each __shared__ variable has a slot to itself, so that an overrun lands in a gap.
struct SharedVariable {
    struct Use {
        uint64_t time : 52, thread : 11, atomic : 1;
    };
    std::string name;
    size_t size = 0;
    uint64_t poisoned_at = 0;
    std::vector<Use> reads, writes;  // of each byte
};

struct CUfunc_st {
    CUmodule module;
    const emu::Kernel* kernel;
};

struct CUmod_st {
    CUcontext context;
    bool loaded = true;
    std::string path;
    uintptr_t base;
    size_t image_bytes = 0;
    std::vector<SharedVariable> shared;  // by slot
    std::vector<CUfunc_st> functions;
};

// ---- threads.cpp and checks.cpp: running a kernel

struct Launch {
    CUfunction function;
    emu::Index grid, block;
    std::vector<char> arguments;
};

// Where the running kernel is. Time moves on at each block's start, barrier and warp operation.
struct Progress {
    CUmodule module;
    unsigned thread;
    uintptr_t stack;
    uint64_t now = 1, block_start, block_barrier, warp_barrier[32];
};
extern Progress progress;

constexpr size_t STACK_BYTES = 128 << 10;

void run_kernel(const Launch& launch);
[[noreturn]] void kernel_fault(CUresult code, const std::string& detail, const void* caller);
