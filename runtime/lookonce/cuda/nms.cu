// From decode.cu's candidates to the kept boxes in the frame's pixels: exact greedy NMS. Reference: postprocess.py.
//
// A block takes one picture. It works through the candidates best first, a chunk of up to NMS_THREADS at a
// time, one to a thread: select the chunk, sort it, suppress. It stops at max_detections, so of a long list
// only the head is ever sorted.
#include "parameters.cuh"

constexpr int WARPS = NMS_THREADS / 32;

// A floor with between NMS_THREADS / 2 and NMS_THREADS of the keys in (floor, high]. More than NMS_THREADS
// keys must lie in [low, high]. Takes whole bins of a histogram, and looks closer at a bin that is too full.
__device__ __forceinline__ Key chunk_floor(const Key* __restrict__ keys, int total, Key low, Key high) {
    __shared__ int bins[NMS_THREADS];
    __shared__ int warp_sums[WARPS];
    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;

    for (int taken = 0;;) {
        const int shift = max(0, 64 - __clzll(high - low) - (__ffs(NMS_THREADS) - 1));
        bins[thread] = 0;
        __syncthreads();
#pragma unroll 8
        for (int i = thread; i < total; i += NMS_THREADS) {
            const Key key = keys[i];
            if (key >= low && key <= high) atomicAdd(&bins[(high - key) >> shift], 1);
        }
        __syncthreads();
        int through = warp_running_sum(bins[thread], lane);
        if (lane == 31) warp_sums[warp] = through;
        __syncthreads();
        for (int w = 0; w < warp; ++w) through += warp_sums[w];
        bins[thread] = through;
        const int whole_bins = __syncthreads_count(taken + through <= NMS_THREADS);

        if (whole_bins) taken += bins[whole_bins - 1];
        high -= (Key)whole_bins << shift;
        if (taken >= NMS_THREADS / 2) return high;
        const Key span = ((Key)1 << shift) - 1;
        if (high - low > span) low = high - span;
        __syncthreads();
    }
}

// Gives each of the first `count` threads one of the keys in (floor, high], and the others 0.
__device__ __forceinline__ Key gather(const Key* __restrict__ keys, int total, Key floor, Key high, Key* chunk,
                                      int& count) {
    __shared__ int filled;
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
#pragma unroll 8
    for (int i = threadIdx.x; i < total; i += NMS_THREADS) {
        const Key key = keys[i];
        if (key > floor && key <= high) chunk[atomicAdd(&filled, 1)] = key;
    }
    __syncthreads();
    count = filled;
    return (int)threadIdx.x < count ? chunk[threadIdx.x] : 0;
}

// Bitonic sort of the first `count` threads' keys, largest first. Within a warp, keys move by shuffles.
__device__ __forceinline__ Key sort_descending(Key key, int count, Key* chunk) {
    const int thread = threadIdx.x;
    const int size = count <= 1 ? 1 : 1 << (32 - __clz(count - 1));
    const bool takes_part = (thread & ~31) < size;
    for (int run = 2; run <= size; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            Key other;
            if (distance >= 32) {
                chunk[thread] = key;
                __syncthreads();
                other = chunk[thread ^ distance];
                __syncthreads();
            } else if (takes_part) {
                other = __shfl_xor_sync(WHOLE_WARP, key, distance);
            } else {
                break;
            }
            const bool wants_larger = ((thread & distance) == 0) == ((thread & run) == 0);
            if ((other > key) == wants_larger) key = other;
        }
    }
    return key;
}

__device__ __forceinline__ bool overlaps(float4 a, float4 b, float limit) {
    const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    if (!(width > 0 && height > 0)) return false;
    const float shared = width * height;
    return shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared) > limit;
}

__device__ __forceinline__ float to_frame(float value, float offset, float gain, float limit) {
    return fminf(fmaxf((value - offset) * gain, 0.f), limit);
}

// `kept_*` is scratch. `found_*` is the result, in mapped host memory, so only kept boxes cross the bus.
// Each has `capacity` places a picture.
extern "C" __global__ void __launch_bounds__(NMS_THREADS, 1)
    nms(const Settings* __restrict__ settings, const Picture* __restrict__ pictures, const Key* __restrict__ keys,
        int* __restrict__ counts, const float4* __restrict__ boxes, float4* kept_boxes, int* kept_groups,
        float4* __restrict__ found_boxes, float* __restrict__ found_scores, long long* __restrict__ found_classes,
        int* __restrict__ found_counts, int picture_bytes, int num_boxes, int num_classes, int capacity) {
    __shared__ Key chunk[NMS_THREADS];
    __shared__ float4 chunk_boxes[NMS_THREADS];
    __shared__ int chunk_groups[NMS_THREADS];
    __shared__ unsigned warp_kept[WARPS];
    __shared__ Key last_key;

    const int image = blockIdx.x, thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    const Settings wanted = *settings;
    if (image >= wanted.pictures) return;
    const size_t first_place = (size_t)image * capacity;
    keys += (size_t)image * num_boxes * num_classes;
    boxes += (size_t)image * num_boxes;
    kept_boxes += first_place;
    kept_groups += first_place;

    const int total = counts[image], considered = min(total, capacity);
    const bool suppresses = wanted.iou <= 1.f;
    const unsigned lanes_below = (1u << lane) - 1;
    Key high = INFINITE_KEY;
    int kept = 0;

    for (int seen = 0; seen < considered && kept < wanted.max_detections;) {
        int count = total;
        Key key;
        if (total <= NMS_THREADS) {
            key = thread < total ? keys[thread] : 0;
        } else {
            const Key low = make_key(fabsf(wanted.lowest_threshold), -1);
            const Key floor = total - seen > NMS_THREADS ? chunk_floor(keys, total, low, high) : 0;
            key = gather(keys, total, floor, high, chunk, count);
        }
        key = sort_descending(key, count, chunk);
        count = min(count, considered - seen);
        seen += count;

        bool alive = thread < count;
        float4 box = make_float4(0, 0, 0, 0);
        const unsigned box_id = key_index(key) / num_classes;
        const int class_id = key_index(key) - box_id * num_classes;
        const int group = wanted.agnostic ? 0 : class_id;  // boxes suppress only within a group
        if (alive) box = boxes[box_id];
        chunk_boxes[thread] = box;
        chunk_groups[thread] = group;
        if (thread == count - 1) last_key = key;
        __syncthreads();
        high = last_key - 1;

        // Against what earlier chunks kept; then note which better boxes of this warp would suppress this one.
        unsigned threats = 0;
        if (suppresses) {
            for (int k = 0; k < kept && alive; ++k)
                alive = !(kept_groups[k] == group && overlaps(kept_boxes[k], box, wanted.iou));
            for (int other = 0; other < lane && alive; ++other) {
                const int at = warp * 32 + other;
                if (chunk_groups[at] == group && overlaps(chunk_boxes[at], box, wanted.iou)) threats |= 1u << other;
            }
        }

        // Warp by warp: settle its 32 boxes, then let every later thread test itself against those kept.
        for (int turn = 0; turn * 32 < count && kept < wanted.max_detections; ++turn) {
            if (warp == turn) {
                // Lane 0 is right at once and each round puts one more right, so the fixed point is the greedy
                // answer: a suppressed box suppresses nothing. It usually takes two or three rounds.
                unsigned survivors = __ballot_sync(WHOLE_WARP, alive), before;
                do {
                    before = survivors;
                    survivors = __ballot_sync(WHOLE_WARP, alive && !(threats & before));
                } while (survivors != before);
                alive = survivors >> lane & 1;
                if (lane == 0) warp_kept[turn] = survivors;
            }
            __syncthreads();
            const unsigned survivors = warp_kept[turn];
            if (warp > turn && suppresses) {
                for (unsigned rest = survivors; rest && alive; rest &= rest - 1) {
                    const int at = turn * 32 + __ffs(rest) - 1;
                    alive = !(chunk_groups[at] == group && overlaps(chunk_boxes[at], box, wanted.iou));
                }
            }
            const int place = kept + __popc(survivors & lanes_below);
            if (warp == turn && alive && place < wanted.max_detections) {
                const Picture& at = *picture_at(pictures, picture_bytes, image);
                kept_boxes[place] = box;
                kept_groups[place] = group;
                found_boxes[first_place + place] = make_float4(to_frame(box.x, at.offset_x, at.gain_x, at.frame_width),
                                                               to_frame(box.y, at.offset_y, at.gain_y, at.frame_height),
                                                               to_frame(box.z, at.offset_x, at.gain_x, at.frame_width),
                                                               to_frame(box.w, at.offset_y, at.gain_y, at.frame_height));
                found_scores[first_place + place] = key_score(key);
                found_classes[first_place + place] = class_id;
            }
            kept += __popc(survivors);
        }
        __syncthreads();
    }

    if (thread == 0) {
        found_counts[image] = min(kept, wanted.max_detections);
        counts[image] = 0;  // ready for the next frame, with no memset in the graph
    }
}
