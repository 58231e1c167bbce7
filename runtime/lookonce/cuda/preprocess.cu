// From a frame in any PixelFormat to the network's planar input, in one pass. Reference: preprocess.py.
//
// A thread makes one input pixel. The host has worked out the geometry as Taps, so there is no division
// here, and a tap of no weight is not read: 1080p to 640 reads one frame pixel for each that it writes.
#include "parameters.cuh"

struct Color {
    int channel[3];  // B, G, R
};

__device__ __forceinline__ int to_level(float value) { return min(max(__float2int_rn(value), 0), 255); }

template <int FORMAT>
__device__ __forceinline__ Color read_pixel(const Picture& picture, int row, int column) {
    const auto byte = [&](int offset) -> int { return __ldg(picture.pixels + offset); };
    const int line = row * picture.row_stride, pixel = line + column * picture.pixel_stride;
    const int first = byte(pixel);
    if (FORMAT == GRAY) return {{first, first, first}};
    if (FORMAT == BGR) return {{first, byte(pixel + picture.channel_stride), byte(pixel + 2 * picture.channel_stride)}};

    // Two pixels side by side share a U, stored with the even one, and a V, stored with the odd one.
    const int chroma =
        FORMAT == NV12 ? (picture.chroma_row + (row >> 1)) * picture.row_stride : line + picture.channel_stride;
    const int pair = chroma + (column & ~1) * picture.pixel_stride;
    const float luma = fmaxf(first - picture.black, 0.f) * picture.luma_gain;
    const float u = byte(pair) - 128, v = byte(pair + picture.pixel_stride) - 128;
    return {{to_level(luma + picture.blue_from_u * u),
             to_level(luma + picture.green_from_u * u + picture.green_from_v * v),
             to_level(luma + picture.red_from_v * v)}};
}

// The shifts in these two are those of OpenCV's fixed-point bilinear resize, so both give the same grey levels.
template <int FORMAT>
__device__ __forceinline__ Color blend_along_row(const Picture& picture, int row, const Tap& across) {
    Color left = read_pixel<FORMAT>(picture, row, across.first);
    const Color right = across.second_weight ? read_pixel<FORMAT>(picture, row, across.second) : Color{};
#pragma unroll
    for (int c = 0; c < 3; ++c)
        left.channel[c] = (left.channel[c] * across.first_weight + right.channel[c] * across.second_weight) >> 4;
    return left;
}

template <int FORMAT>
__device__ __forceinline__ Color blend(const Picture& picture, const Tap& down, const Tap& across) {
    Color upper = blend_along_row<FORMAT>(picture, down.first, across);
    const Color lower = down.second_weight ? blend_along_row<FORMAT>(picture, down.second, across) : Color{};
#pragma unroll
    for (int c = 0; c < 3; ++c)
        upper.channel[c] =
            ((upper.channel[c] * down.first_weight >> 16) + (lower.channel[c] * down.second_weight >> 16) + 2) >> 2;
    return upper;
}

template <typename T>
__device__ __forceinline__ void preprocess(const Settings* __restrict__ settings, const Picture* __restrict__ pictures,
                                           T* __restrict__ input, int picture_bytes, int height, int width, int rgb,
                                           int pad_value, float scale) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int image = blockIdx.z;
    if (x >= width || y >= height || (image > 0 && image >= settings->pictures)) return;

    const Picture& picture = *picture_at(pictures, picture_bytes, image);
    const Tap* taps = (const Tap*)(&picture + 1);
    const Tap down = taps[y], across = taps[height + x];
    const int format = picture.format;
    Color color = {{pad_value, pad_value, pad_value}};
    if (down.first >= 0 && across.first >= 0) {
        if (format == BGR || format == BGRX) color = blend<BGR>(picture, down, across);
        else if (format == GRAY) color = blend<GRAY>(picture, down, across);
        else if (format == NV12) color = blend<NV12>(picture, down, across);
        else color = blend<YUYV>(picture, down, across);
    }

    const size_t plane = (size_t)height * width;
    T* out = input + image * 3 * plane + y * width + x;
    out[0] = T((rgb ? color.channel[2] : color.channel[0]) * scale);
    out[plane] = T(color.channel[1] * scale);
    out[2 * plane] = T((rgb ? color.channel[0] : color.channel[2]) * scale);
}

#define PREPROCESS_KERNEL(name, T)                                                                                 \
    extern "C" __global__ void name(const Settings* __restrict__ settings, const Picture* __restrict__ pictures,   \
                                    T* __restrict__ input, int picture_bytes, int height, int width, int rgb,      \
                                    int pad_value, float scale) {                                                  \
        preprocess(settings, pictures, input, picture_bytes, height, width, rgb, pad_value, scale);                \
    }

PREPROCESS_KERNEL(preprocess_float32, float)
PREPROCESS_KERNEL(preprocess_float16, __half)
