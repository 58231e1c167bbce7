// Stream capture, what it forbids, and the replay of what it recorded.
#include <set>

#include "driver.h"

struct Capture {
    std::vector<CUstream> streams;  // the first began it
    CUstreamCaptureMode mode;
    std::thread::id thread;
    std::string invalidated_by;
    std::vector<Work> nodes;
};

struct CUgraph_st {
    CUcontext context;
    std::vector<Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

std::set<std::shared_ptr<Capture>> captures;
std::set<CUgraph> graphs;
std::set<CUgraphExec> executables;

template <class Handle>
Handle find_graph(const std::set<Handle>& known, Handle handle) {
    if (!known.count(handle)) fail(CUDA_ERROR_INVALID_VALUE, "no such graph");
    return handle;
}

void check_valid(const Capture& capture) {
    if (!capture.invalidated_by.empty())
        fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was spoilt by " + capture.invalidated_by);
}

}  // namespace

void refuse_captured(const std::shared_ptr<Capture>& capture, CUresult code, const char* what) {
    if (!capture) return;
    if (capture->invalidated_by.empty()) capture->invalidated_by = what;
    fail(code, format("%s during a capture is not permitted", what));
}

void refuse_during_capture(const char* what) {
    for (const auto& capture : captures) {
        bool own = capture->thread == std::this_thread::get_id();
        if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
            (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && own))
            refuse_captured(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what);
    }
}

void refuse_during_any_capture(CUcontext context, const char* what) {
    for (const auto& capture : captures)
        if (capture->streams[0]->context == context)
            refuse_captured(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what);
}

void capture_work(CUstream stream, Work work) {
    check_valid(*stream->capture);
    tick(stream->capture_clock, stream->index);
    stream->capture->nodes.push_back(std::move(work));
}

// Waiting for a captured event draws the stream into that capture.
void capture_wait(CUstream stream, CUevent event) {
    if (!event->capture) {
        if (event->clock.empty()) return;
        refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "waiting for uncaptured work");
    }
    if (!captures.count(event->capture))
        fail(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture that has ended");
    if (!stream->capture) {
        stream->capture = event->capture;
        stream->capture->streams.push_back(stream);
    } else if (stream->capture != event->capture) {
        refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "waiting for another capture");
    }
    join(stream->capture_clock, event->clock);
}

EXPORT CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (stream == stream->context->legacy_stream)
            fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
        if (stream->capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
        stream->capture.reset(new Capture{{stream}, mode, std::this_thread::get_id()});
        captures.insert(stream->capture);
    });
}

EXPORT CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    return call([&] {
        *graph = nullptr;
        CUstream origin = find_stream(handle);
        std::shared_ptr<Capture> capture = origin->capture;
        if (!capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
        if (origin != capture->streams[0])
            fail(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
        if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id())
            fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");

        Clock joined = origin->capture_clock;
        bool all_joined = true;
        for (CUstream stream : capture->streams) {
            all_joined &= count(joined, stream->index) == count(stream->capture_clock, stream->index);
            stream->capture.reset();
            stream->capture_clock.clear();
        }
        captures.erase(capture);
        check_valid(*capture);
        if (!all_joined) fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined again");
        *graph = new CUgraph_st{origin->context, capture->nodes};
        graphs.insert(*graph);
    });
}

EXPORT CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
    return call([&] {
        const auto& capture = find_stream(handle)->capture;
        *status = !capture                          ? CU_STREAM_CAPTURE_STATUS_NONE
                  : capture->invalidated_by.empty() ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                    : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    });
}

EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    return call([&] {
        current_context();
        *executable = new CUgraphExec_st{*find_graph(graphs, graph)};
        executables.insert(*executable);
    });
}

EXPORT CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
    return call([&] {
        find_graph(executables, executable);
        stream_for_work(stream);
    });
}

EXPORT CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (find_graph(executables, executable)->context != stream->context)
            fail(CUDA_ERROR_INVALID_VALUE, "the graph belongs to another context");
        refuse_captured(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph launch");
        counters.graph_launches++;
        for (const Work& node : executable->nodes) {
            if (node.event) record_event(node.event, stream);
            else enqueue(stream, node.name, node.run);
        }
    });
}

EXPORT CUresult cuGraphDestroy(CUgraph graph) {
    return call([&] {
        graphs.erase(find_graph(graphs, graph));
        delete graph;
    });
}

EXPORT CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call([&] {
        executables.erase(find_graph(executables, executable));
        delete executable;
    });
}
