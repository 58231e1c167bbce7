// What the built-in functions give, for comparison with NumPy.
#include <cuda_fp16.h>

// One block of 16 × 8 threads, of which the last warp leaves at once. Each row has 96 values.
extern "C" __global__ void intrinsics(long long* rows) {
    int thread = threadIdx.x + 16 * threadIdx.y;
    if (thread >= 96) return;
    __shared__ unsigned long long largest;
    if (thread == 0) largest = 0;
    long long* out = rows + thread;
    out[96 * 0] = __syncthreads_count(thread % 3 == 0);
    atomicMax(&largest, (unsigned long long)thread << 40);
    out[96 * 1] = __syncthreads_or(thread == 70);
    out[96 * 2] = largest;
    out[96 * 3] = __ballot_sync(~0u, thread % 3 == 0);
    out[96 * 4] = __shfl_sync(~0u, (long long)thread << 33, 3, 8);
    out[96 * 5] = __shfl_up_sync(~0u, thread, 2);
    out[96 * 6] = __shfl_down_sync(~0u, float(thread), 5, 16);
    out[96 * 7] = __shfl_xor_sync(thread % 32 < 16 ? 0xFFFF : 0xFFFF0000, thread, 9);
    out[96 * 8] = __clz(thread) + 100 * __ffs(thread) + 10000 * __popc(thread);
    out[96 * 9] = __float2int_rn(thread + 0.5f);
    out[96 * 10] = __half2float(__float2half(2001.0f + thread));
}

extern "C" __global__ void arrival_order(int* count, int* order) {
    order[atomicAdd(count, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}
