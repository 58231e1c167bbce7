// Runs a kernel's threads as fibers: blocks, warps and lanes in shuffled order, each thread until
// it ends or has to wait for others.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <numeric>
#include <utility>

#include "driver.h"

using emu::WarpOperation;

Progress progress;

#pragma GCC visibility push(default)
emu::Index emu_threadIdx, emu_blockIdx, emu_blockDim, emu_gridDim;
#pragma GCC visibility pop

namespace {

constexpr unsigned MAX_THREADS = 1024;

// GCC's own setjmp saves three words and no signal mask: a hundred times quicker than swapcontext.
// Its users are `noipa`, or their callers would assume that some registers survive.
using Jump = void* [5];

struct Fiber {
    Jump start;
    uintptr_t stack;
};

struct Thread {
    Jump resume;
    Fiber* fiber;  // null until the thread starts
    emu::Index index;
    WarpOperation operation;
    unsigned mask, source_lane;
    unsigned long long value, result;
    int barrier_line;
};

// Each is a set of lanes.
struct Warp {
    unsigned all, ready, in_operation, at_barrier;
};

Jump scheduler;
Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / 32];
std::deque<Fiber> fibers;
std::vector<Fiber*> idle_fibers;
const Launch* launch;
emu::Votes votes, barrier_result;
Failure thread_fault;
const void* fault_address;

[[noreturn]] __attribute__((noipa)) void jump(Jump target) { __builtin_longjmp(target, 1); }

__attribute__((noipa)) void switch_to(Jump target, Jump from) {
    if (!__builtin_setjmp(from)) jump(target);
}

void fiber_main() {
    if (!__builtin_setjmp(fibers.back().start)) jump(scheduler);
    launch->function->kernel->run(launch->arguments.data());
    idle_fibers.push_back(threads[progress.thread].fiber);
    jump(scheduler);
}

__attribute__((noipa)) void create_fiber() {
    void* stack =
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    fibers.push_back({{}, (uintptr_t)stack});
    idle_fibers.push_back(&fibers.back());
    ucontext_t context;
    getcontext(&context);
    // Staggered, or the tops of all the stacks would share a few cache lines.
    context.uc_stack = {stack, 0, STACK_BYTES - fibers.size() % 64 * 320};
    makecontext(&context, fiber_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

std::string source_line(const void* address) {
    const CUmod_st& module = *progress.module;
    std::string command =
        format("addr2line -sie '%s' %zx 2>/dev/null", module.path.c_str(), (uintptr_t)address - module.base - 1);
    FILE* output = popen(command.c_str(), "r");
    char line[512];
    std::string place;
    while (fgets(line, sizeof line, output))
        if (place.empty() && strstr(line, ".cu")) place = " at " + std::string(line, strcspn(line, " \n"));
    pclose(output);
    return place;
}

[[noreturn]] void fail_in_block(CUresult code, const std::string& detail) {
    fail(code, detail + format(" of block (%u, %u, %u)", emu_blockIdx.x, emu_blockIdx.y, emu_blockIdx.z));
}

void run_thread(unsigned number) {
    Thread& thread = threads[number];
    void** target = thread.resume;
    if (!thread.fiber) {
        if (idle_fibers.empty()) create_fiber();
        thread.fiber = idle_fibers.back();
        idle_fibers.pop_back();
        target = thread.fiber->start;
    }
    progress.thread = number;
    progress.stack = thread.fiber->stack;
    emu_threadIdx = thread.index;
    switch_to(target, scheduler);
    if (thread_fault.code != CUDA_SUCCESS)
        fail_in_block(thread_fault.code,
                      thread_fault.detail + source_line(fault_address) +
                          format(", in thread (%u, %u, %u)", thread.index.x, thread.index.y, thread.index.z));
}

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

template <class Test>
unsigned lanes_where(unsigned lanes, Test test) {
    unsigned found = 0;
    for_lanes(lanes, [&](unsigned lane) { found |= unsigned(test(lane)) << lane; });
    return found;
}

void exchange(Thread* lanes, unsigned group, WarpOperation operation) {
    unsigned ballot = lanes_where(group, [&](unsigned lane) { return lanes[lane].value != 0; });
    for_lanes(group, [&](unsigned lane) {
        Thread& thread = lanes[lane];
        if (operation == WarpOperation::shuffle) {
            bool present = group >> thread.source_lane & 1;  // undefined on a GPU if not
            thread.result = present ? lanes[thread.source_lane].value : ~0ull;
        } else if (operation == WarpOperation::match) {
            thread.result = lanes_where(group, [&](unsigned other) { return lanes[other].value == thread.value; });
        } else {
            thread.result = ballot;
        }
    });
}

// An operation completes once every lane of its mask that has not exited has reached it.
void complete_warp_operations(unsigned number) {
    Warp& warp = warps[number];
    Thread* lanes = threads + number * 32;
    unsigned alive = warp.in_operation | warp.at_barrier;
    for (unsigned left = warp.in_operation; left;) {
        const Thread& first = lanes[__builtin_ctz(left)];
        unsigned group = lanes_where(left, [&](unsigned lane) {
            return lanes[lane].mask == first.mask && lanes[lane].operation == first.operation;
        });
        left &= ~group;
        if (group != (first.mask & alive)) continue;
        exchange(lanes, group, first.operation);
        warp.ready |= group;
    }
    if (!warp.ready)
        fail_in_block(CUDA_ERROR_LAUNCH_FAILED,
                      format("deadlock: lanes %#x wait in a warp operation for lanes that never "
                             "reach it, in warp %u",
                             warp.in_operation, number));
    warp.in_operation &= ~warp.ready;
    progress.warp_barrier[number] = ++progress.now;
}

// Until each lane has ended or is at a block barrier.
void run_warp(unsigned number) {
    Warp& warp = warps[number];
    while (warp.ready) {
        unsigned ready = std::exchange(warp.ready, 0);
        unsigned lane = random_below(32), stride = 2 * random_below(16) + 1;
        for (int step = 0; step < 32; step++, lane = (lane + stride) % 32)
            if (ready >> lane & 1) run_thread(number * 32 + lane);
        if (warp.in_operation) complete_warp_operations(number);
    }
}

// Whole warps may have ended. Every other thread must be at the same barrier.
void release_barrier(unsigned warp_count) {
    int line = 0;
    for (unsigned number = 0; number < warp_count; number++) {
        Warp& warp = warps[number];
        for_lanes(warp.at_barrier, [&](unsigned lane) {
            int own_line = threads[number * 32 + lane].barrier_line;
            if (line && own_line != line)
                fail_in_block(CUDA_ERROR_LAUNCH_FAILED,
                              format("skipped barrier: lines %d and %d each hold some threads", line, own_line));
            line = own_line;
        });
        if (warp.at_barrier && warp.at_barrier != warp.all)
            fail_in_block(CUDA_ERROR_LAUNCH_FAILED,
                          format("skipped barrier: line %d is never reached by thread %u", line,
                                 number * 32 + __builtin_ctz(warp.all & ~warp.at_barrier)));
        warp.ready = std::exchange(warp.at_barrier, 0);
    }
    barrier_result = votes;
}

void shuffle(std::vector<unsigned>& order) {
    for (size_t index = order.size(); index > 1; index--) std::swap(order[index - 1], order[random_below(index)]);
}

std::vector<unsigned> numbers_below(size_t count) {
    std::vector<unsigned> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

emu::Index unflatten(unsigned number, emu::Index size) {
    return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

void run_block(unsigned thread_count, std::vector<unsigned>& warp_order) {
    for (unsigned number = 0; number < thread_count; number++) threads[number].fiber = nullptr;
    for (unsigned number : warp_order) {
        unsigned all = ~0u >> (32 - std::min(32u, thread_count - number * 32));
        warps[number] = {all, all, 0, 0};
    }
    progress.block_start = progress.now + 1;
    while (true) {
        progress.block_barrier = ++progress.now;
        votes = {};
        shuffle(warp_order);
        for (unsigned number : warp_order) run_warp(number);
        if (votes.all == 0) return;
        release_barrier(warp_order.size());
    }
}

}  // namespace

void run_kernel(const Launch& next) {
    launch = &next;
    progress.module = next.function->module;
    if (!progress.module->loaded) fail(CUDA_ERROR_LAUNCH_FAILED, "its module has been unloaded");
    counters.kernels_run++;
    thread_fault.code = CUDA_SUCCESS;
    idle_fibers.clear();  // a fault leaves some in use
    for (Fiber& fiber : fibers) idle_fibers.push_back(&fiber);

    emu_gridDim = next.grid;
    emu_blockDim = next.block;
    unsigned thread_count = next.block.x * next.block.y * next.block.z;
    for (unsigned number = 0; number < thread_count; number++) threads[number].index = unflatten(number, next.block);
    auto warp_order = numbers_below((thread_count + 31) / 32);
    auto block_order = numbers_below(size_t(next.grid.x) * next.grid.y * next.grid.z);
    shuffle(block_order);
    for (unsigned number : block_order) {
        emu_blockIdx = unflatten(number, next.grid);
        run_block(thread_count, warp_order);
    }
}

void kernel_fault(CUresult code, const std::string& detail, const void* caller) {
    thread_fault = {code, detail};
    fault_address = caller;
    jump(scheduler);
}

emu::Votes emu_barrier(bool vote, int line) {
    Thread& thread = threads[progress.thread];
    thread.barrier_line = line;
    votes.yes += vote;
    votes.all++;
    warps[progress.thread / 32].at_barrier |= 1u << progress.thread % 32;
    switch_to(scheduler, thread.resume);
    return barrier_result;
}

unsigned long long emu_warp(WarpOperation operation, unsigned mask, unsigned long long value, unsigned source_lane) {
    Thread& thread = threads[progress.thread];
    unsigned own_bit = 1u << progress.thread % 32;
    if (!(mask & own_bit))
        kernel_fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a warp operation's mask lacks its own lane",
                     __builtin_return_address(0));
    thread.operation = operation;
    thread.mask = mask;
    thread.value = value;
    thread.source_lane = source_lane;
    warps[progress.thread / 32].in_operation |= own_bit;
    switch_to(scheduler, thread.resume);
    return thread.result;
}
