// From the network's output to a list of candidates, in no order. Reference: postprocess.py.
//
// A block takes 32 boxes, and SLICES threads share each box's classes. Every score is read once; only a box
// with a score above its threshold is decoded, and a block that has any makes one atomic add. The list has
// room for every score, so nothing is lost here: nms.cu takes the best.
#include "parameters.cuh"

constexpr int SLICES = DECODE_THREADS / 32;

// One box's values, wherever the layout puts them.
template <typename T>
struct BoxValues {
    const T* box;
    const T* classes;
    int step;
    bool linear;  // YOLOv1's scores have no sigmoid: unclamped, two negative factors would make a positive score

    __device__ __forceinline__ BoxValues(const Head& head, const T* output, int box_id)
        : step(head.value_step), linear(head.layout == CELLS) {
        if (linear) {
            const T* cell = output + box_id / head.boxes_per_cell * head.box_step;
            box = cell + box_id % head.boxes_per_cell * 5;
            classes = cell + head.boxes_per_cell * 5;
        } else {
            box = output + box_id * head.box_step;
            classes = box + (4 + head.objectness) * step;
        }
    }

    __device__ __forceinline__ float value(int index) const { return float(box[index * step]); }
    __device__ __forceinline__ float factor(float raw) const {
        return linear ? (isfinite(raw) ? fminf(fmaxf(raw, 0.f), 1.f) : 0.f) : raw;
    }
    __device__ __forceinline__ float class_score(int class_id) const { return factor(float(classes[class_id * step])); }
};

__device__ __forceinline__ bool all_finite(float4 v) {
    return isfinite(v.x) && isfinite(v.y) && isfinite(v.z) && isfinite(v.w);
}

// xyxy in the input's pixels.
__device__ __forceinline__ float4 decode_box(const Head& head, const Level* levels, float4 raw, int box_id) {
    if (head.box_coding == XYXY) return raw;
    float x = raw.x, y = raw.y, width = raw.z, height = raw.w;
    if (head.box_coding == STRIDE_EXP) {
        int index = head.levels - 1;
        while (box_id < levels[index].first_box) --index;
        const Level level = levels[index];
        const int cell = box_id - level.first_box;
        x = (x + cell % level.columns) * level.stride;
        y = (y + cell / level.columns) * level.stride;
        width = expf(width) * level.stride;
        height = expf(height) * level.stride;
    } else if (head.box_coding == CELL_SQRT) {
        const int cell = box_id / head.boxes_per_cell;
        x = (x + cell % head.grid) * (head.input_width / head.grid);
        y = (y + cell / head.grid) * (head.input_height / head.grid);
        width = width * width * head.input_width;
        height = height * height * head.input_height;
    }
    return make_float4(x - width * 0.5f, y - height * 0.5f, x + width * 0.5f, y + height * 0.5f);
}

__device__ __forceinline__ bool is_above(float score, float threshold) { return score > threshold && isfinite(score); }

template <typename T>
__device__ __forceinline__ void decode(const Settings* __restrict__ settings, const Head* __restrict__ described,
                                       const T* __restrict__ output, Key* __restrict__ keys, int* __restrict__ counts,
                                       float4* __restrict__ boxes) {
    // Rows of 33, so that neither way of dealing out threads meets a bank conflict.
    __shared__ Key slice_best[SLICES][33];
    __shared__ int slice_count[SLICES][33];
    __shared__ int box_start[32];

    const int image = blockIdx.y;
    if (image > 0 && image >= settings->pictures) return;
    const Head head = *described;
    const float* thresholds = (const float*)(settings + 1);
    const float lowest = settings->lowest_threshold;
    const bool multi_label = settings->multi_label && head.layout != LABELLED;
    output += (size_t)image * head.values;
    keys += (size_t)image * head.num_boxes * head.num_classes;

    // Neighbouring threads read neighbouring addresses: boxes in COLUMNS, one box's classes otherwise.
    const int thread = threadIdx.x;
    const int local = head.layout == COLUMNS ? thread % 32 : thread / SLICES;
    const int slice = head.layout == COLUMNS ? thread / 32 : thread % SLICES;
    const int box_id = blockIdx.x * 32 + local, first_index = box_id * head.num_classes;
    const BoxValues<T> values(head, output, min(box_id, head.num_boxes - 1));

    Key best = 0;
    int count = 0;
    const float objectness = head.objectness ? values.factor(values.value(4)) : 1.f;
    if (box_id < head.num_boxes && head.layout == LABELLED) {
        const float score = values.value(4), label = values.value(5);
        if (slice == 0 && is_above(score, lowest) && label >= 0 && label < head.num_classes)
            best = make_key(score, first_index + (int)label);
    } else if (box_id < head.num_boxes && (!head.objectness || objectness > lowest)) {
        // Reading a group before looking at any of it keeps its loads in flight together.
        constexpr int GROUP = 10;
        for (int start = slice; start < head.num_classes; start += GROUP * SLICES) {
            T raw[GROUP];
#pragma unroll
            for (int i = 0; i < GROUP; ++i) {
                const int class_id = start + i * SLICES;
                raw[i] = class_id < head.num_classes ? values.classes[class_id * values.step] : T(0.f);
            }
#pragma unroll
            for (int i = 0; i < GROUP; ++i) {
                const int class_id = start + i * SLICES;
                const float score = values.factor(float(raw[i])) * objectness;
                if (!is_above(score, lowest)) continue;
                const Key key = make_key(score, first_index + class_id);
                if (key > best) best = key;
                if (multi_label) count += score > thresholds[class_id];
            }
        }
    }
    slice_best[slice][local] = best;
    slice_count[slice][local] = count;
    if (!__syncthreads_or(best != 0)) return;

    // The first warp, a lane a box, decodes the boxes that have candidates and reserves their places.
    if (thread < 32) {
        const int own_box = blockIdx.x * 32 + thread;
        Key own_best = 0;
        int own_count = 0;
#pragma unroll
        for (int s = 0; s < SLICES; ++s) {
            if (slice_best[s][thread] > own_best) own_best = slice_best[s][thread];
            own_count += slice_count[s][thread];
        }
        if (!multi_label && own_best)
            own_count = key_score(own_best) > thresholds[key_index(own_best) - own_box * head.num_classes];
        if (own_count) {
            const BoxValues<T> own(head, output, own_box);
            const float4 raw = make_float4(own.value(0), own.value(1), own.value(2), own.value(3));
            const float4 xyxy = decode_box(head, (const Level*)(described + 1), raw, own_box);
            if (all_finite(raw) && all_finite(xyxy)) boxes[(size_t)image * head.num_boxes + own_box] = xyxy;
            else own_count = 0;
        }
        const int through = warp_running_sum(own_count, thread);
        int start = thread == 31 && through ? atomicAdd(counts + image, through) : 0;
        start = __shfl_sync(WHOLE_WARP, start, 31) + through - own_count;
        if (own_count && !multi_label) keys[start] = own_best;
        box_start[thread] = own_count ? start : -1;
    }
    if (!multi_label) return;

    __syncthreads();
    int place = box_start[local];
    if (count == 0 || place < 0) return;
    for (int s = 0; s < slice; ++s) place += slice_count[s][local];
    for (int class_id = slice; class_id < head.num_classes; class_id += SLICES) {
        const float score = values.class_score(class_id) * objectness;
        if (is_above(score, thresholds[class_id])) keys[place++] = make_key(score, first_index + class_id);
    }
}

#define DECODE_KERNEL(name, T)                                                                                \
    extern "C" __global__ void __launch_bounds__(DECODE_THREADS, 1024 / DECODE_THREADS)                      \
        name(const Settings* __restrict__ settings, const Head* __restrict__ head, const T* __restrict__ output, \
             Key* __restrict__ keys, int* __restrict__ counts, float4* __restrict__ boxes) {                  \
        decode(settings, head, output, keys, counts, boxes);                                                  \
    }

DECODE_KERNEL(decode_float32, float)
DECODE_KERNEL(decode_float16, __half)
