// Streams and events. Work runs as late as CUDA allows: only when the host waits for it, and
// then only what that wait depends on, on the waiting thread.
#include <chrono>
#include <map>
#include <set>

#include "driver.h"

const Work* running_work = nullptr;

namespace {

std::vector<CUstream> streams;
std::set<CUevent> events;
Clock host_clock;  // all that the host has waited for

CUstream new_stream(CUcontext context, bool blocking) {
    streams.push_back(new CUstream_st{streams.size(), context, blocking});
    return streams.back();
}

CUstream legacy_stream(CUcontext context) {
    if (!context->legacy_stream) context->legacy_stream = new_stream(context, true);
    return context->legacy_stream;
}

// The legacy stream and the blocking streams wait for each other.
void order_with_legacy(CUstream stream) {
    if (!stream->blocking) return;
    CUstream legacy = legacy_stream(stream->context);
    join(stream->clock, legacy->clock);
    if (stream != legacy) return;
    for (CUstream other : streams) {
        if (!other->blocking || other->context != stream->context) continue;
        refuse_captured(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "using the default stream");
        join(stream->clock, other->clock);
    }
}

void execute(const Work& work) {
    if (faulted()) return;
    running_work = &work;
    try {
        work.run();
    } catch (const Failure& failure) {
        record_fault({failure.code, work.name + ": " + failure.detail});
    }
    check_stream_races(work);
    running_work = nullptr;
}

void run_until(const Clock& clock) {
    size_t first = random_below(clock.size());
    for (size_t step = 0; step < clock.size(); step++) {
        CUstream stream = streams[(first + step) % clock.size()];
        while (stream->finished < clock[stream->index]) {
            Work work = std::move(stream->queue.front());
            stream->queue.pop_front();
            stream->finished++;
            run_until(work.clock);
            execute(work);
        }
    }
}

void wait_on_host(Clock clock) {
    // Python's collector can free something while the network's stand-in runs.
    if (running_work) return;
    run_until(clock);
    join(host_clock, clock);
}

bool reached(const Clock& clock) {
    for (size_t index = 0; index < clock.size(); index++)
        if (streams[index]->finished < clock[index]) return false;
    return true;
}

// Unfinished work is "not ready" once, so that both of a caller's branches run and polling ends.
void poll(const Clock& clock, bool& polled) {
    refuse_during_capture("a query");
    if (!reached(clock) && !polled) {
        polled = true;
        fail(CUDA_ERROR_NOT_READY, "the work has not run yet");
    }
    polled = false;
    wait_on_host(clock);
    report_fault();
}

CUevent find_event(CUevent event) {
    if (!events.count(event)) fail(CUDA_ERROR_INVALID_HANDLE, "no such event");
    return event;
}

CUevent uncaptured(CUevent event) {
    refuse_captured(find_event(event)->capture, CUDA_ERROR_CAPTURED_EVENT, "waiting for an event that was recorded");
    return event;
}

double now_ms() {
    auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace

void join(Clock& clock, const Clock& other) {
    if (clock.size() < other.size()) clock.resize(other.size());
    for (size_t index = 0; index < other.size(); index++) clock[index] = std::max(clock[index], other[index]);
}

void tick(Clock& clock, size_t stream) {
    if (clock.size() <= stream) clock.resize(stream + 1);
    clock[stream]++;
}

uint64_t count(const Clock& clock, size_t stream) { return stream < clock.size() ? clock[stream] : 0; }

CUstream find_stream(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY) return legacy_stream(current_context());
    if (handle == CU_STREAM_PER_THREAD) {
        thread_local std::map<CUcontext, CUstream> own_streams;
        CUstream& own = own_streams[current_context()];
        return own ? own : own = new_stream(current_context(), true);
    }
    if (std::find(streams.begin(), streams.end(), handle) == streams.end() || handle->destroyed)
        fail(CUDA_ERROR_INVALID_HANDLE, "no such stream");
    return handle;
}

CUstream stream_for_work(CUstream handle) {
    CUcontext context = current_context();
    report_fault();
    CUstream stream = find_stream(handle);
    if (stream->context != context) fail(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
    return stream;
}

void enqueue(CUstream stream, const std::string& name, std::function<void()> run) {
    if (stream->capture) return capture_work(stream, {name, std::move(run)});
    order_with_legacy(stream);
    join(stream->clock, host_clock);
    tick(stream->clock, stream->index);
    stream->queue.push_back({name, std::move(run), stream->index, stream->clock});
    if (enabled("EMULATOR_EAGER") && !running_work) run_until(Clock(stream->clock));
}

void record_event(CUevent event, CUstream stream) {
    find_event(event)->capture = stream->capture;
    event->polled = false;
    if (stream->capture) {
        event->clock = stream->capture_clock;
        return;
    }
    auto time_ms = event->time_ms = std::make_shared<double>();
    enqueue(stream, "an event", [time_ms] { *time_ms = now_ms(); });
    event->clock = stream->clock;
}

void synchronise(CUstream stream) {
    refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "synchronising a stream");
    refuse_during_capture("synchronising a stream");
    counters.synchronisations++;
    order_with_legacy(stream);
    wait_on_host(stream->clock);
    report_fault();
}

void synchronise_context(CUcontext context) {
    Clock everything;
    for (CUstream stream : streams)
        if (stream->context == context) join(everything, stream->clock);
    wait_on_host(everything);
}

// For tests that go on after a fault. Work still queued behind it is dropped.
EXPORT CUresult emuClearFault() {
    return call([&] {
        if (!faulted()) return;
        for (CUstream stream : streams) wait_on_host(stream->clock);
        clear_fault();
    });
}

EXPORT CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call([&] { *stream = new_stream(current_context(), !(flags & CU_STREAM_NON_BLOCKING)); });
}

EXPORT CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
    return cuStreamCreate(stream, flags);
}

EXPORT CUresult cuStreamDestroy(CUstream stream) {
    return call([&] { find_stream(stream)->destroyed = true; });
}

EXPORT CUresult cuStreamSynchronize(CUstream stream) {
    return call([&] { synchronise(find_stream(stream)); });
}

EXPORT CUresult cuStreamQuery(CUstream handle) {
    return call([&] {
        CUstream stream = find_stream(handle);
        refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream query");
        poll(stream->clock, stream->polled);
    });
}

EXPORT CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (find_event(event)->capture || stream->capture) return capture_wait(stream, event);
        join(stream->clock, event->clock);
    });
}

EXPORT CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return call([&] {
        *event = new CUevent_st{current_context(), !(flags & CU_EVENT_DISABLE_TIMING)};
        events.insert(*event);
    });
}

EXPORT CUresult cuEventDestroy(CUevent event) {
    return call([&] {
        events.erase(find_event(event));
        delete event;
    });
}

EXPORT CUresult cuEventRecordWithFlags(CUevent event, CUstream handle, unsigned flags) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (find_event(event)->context != stream->context)
            fail(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
        if (!(flags & CU_EVENT_RECORD_EXTERNAL)) return record_event(event, stream);
        if (!stream->capture) fail(CUDA_ERROR_ILLEGAL_STATE, "an external record outside a capture");
        Work node;
        node.event = event;
        capture_work(stream, node);
    });
}

EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) { return cuEventRecordWithFlags(event, stream, 0); }

EXPORT CUresult cuEventSynchronize(CUevent event) {
    return call([&] {
        uncaptured(event);
        refuse_during_capture("synchronising an event");
        counters.synchronisations++;
        wait_on_host(event->clock);
        report_fault();
    });
}

EXPORT CUresult cuEventQuery(CUevent event) {
    return call([&] {
        uncaptured(event);
        poll(event->clock, event->polled);
    });
}

EXPORT CUresult cuEventElapsedTime(float* elapsed_ms, CUevent start, CUevent end) {
    return call([&] {
        for (CUevent event : {start, end}) {
            if (!uncaptured(event)->timed || !event->time_ms)
                fail(CUDA_ERROR_INVALID_HANDLE, "the event has no timing or was never recorded");
            if (!reached(event->clock)) fail(CUDA_ERROR_NOT_READY, "the event has not happened");
        }
        *elapsed_ms = *end->time_ms - *start->time_ms;
    });
}
