// What the host tells the kernels, in device memory, since a captured graph freezes arguments.
// parameters.py packs these structs: change both together.
#pragma once
#include <cuda_fp16.h>

enum PixelFormat { BGR, BGRX, GRAY, NV12, YUYV };
enum Layout { COLUMNS, ROWS, LABELLED, CELLS };
enum BoxCoding { CXCYWH, XYXY, STRIDE_EXP, CELL_SQRT };

// The two frame rows (or columns) behind one row (or column) of the input. The weights add up to 2048.
struct __align__(16) Tap {
    int first, second;  // first < 0: padding
    int first_weight, second_weight;
};

// One frame of the batch. In memory, a Tap for each input row and then for each input column follows it.
struct __align__(16) Picture {
    const unsigned char* pixels;
    int row_stride, pixel_stride, channel_stride;  // bytes, of either sign
    int format;
    int chroma_row;  // NV12: where the UV rows start
    float black, luma_gain, blue_from_u, green_from_u, green_from_v, red_from_v;  // NV12 and YUYV
    float offset_x, offset_y, gain_x, gain_y, frame_width, frame_height;  // from input pixels to the frame's
};

// What to keep. In memory, a score threshold for each class follows it.
struct Settings {
    int pictures;  // how much of the batch is in use
    int max_detections;
    int multi_label;
    int agnostic;
    float iou;  // infinite for end-to-end heads, which have no NMS
    float lowest_threshold;
};

// The output tensor. In memory, a Level for each stride follows it.
struct Head {
    int layout, box_coding, objectness;
    int num_boxes, num_classes;
    int values;                   // of one picture
    int box_step, value_step;     // between boxes (CELLS: between cells), and between one box's values
    int grid, boxes_per_cell;     // CELLS
    float input_width, input_height;
    int levels;
};

struct Level {
    int first_box, columns;
    float stride;
};

// A candidate: its score's bits, then ~(box × classes + class). Scores are positive, so a larger key is a
// better score or, of equal scores, an earlier index. Keys are unique, so arrival order never matters.
typedef unsigned long long Key;

constexpr Key INFINITE_KEY = 0x7f800000ull << 32;  // above every candidate
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ __forceinline__ Key make_key(float score, int index) {
    return (Key)__float_as_uint(score) << 32 | ~(unsigned)index;
}
__device__ __forceinline__ float key_score(Key key) { return __uint_as_float((unsigned)(key >> 32)); }
__device__ __forceinline__ unsigned key_index(Key key) { return ~(unsigned)key; }

__device__ __forceinline__ const Picture* picture_at(const Picture* pictures, int picture_bytes, int image) {
    return (const Picture*)((const char*)pictures + (size_t)image * picture_bytes);
}

// The sum of `value` over this lane and the lanes below it.
__device__ __forceinline__ int warp_running_sum(int value, int lane) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int below = __shfl_up_sync(WHOLE_WARP, value, distance);
        if (lane >= distance) value += below;
    }
    return value;
}
