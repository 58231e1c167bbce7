// Each kernel is right when `broken` is 0, and makes one classic mistake when it is 1.
// When right, it leaves out[i] = in[COUNT - 1 - i]. It runs as one block of COUNT threads.
#define COUNT 128
#define PAIR(NAME) extern "C" __global__ void __launch_bounds__(COUNT) NAME(const int* in, int* out, int broken)
#define OWN threadIdx.x
#define MIRROR (COUNT - 1 - threadIdx.x)

PAIR(missing_barrier) {
    __shared__ int tile[COUNT];
    tile[OWN] = 0;
    __syncthreads();
    tile[OWN] = in[OWN];
    if (!broken) __syncthreads();
    out[OWN] = tile[MIRROR];
}

PAIR(missing_warp_barrier) {
    __shared__ int tile[COUNT];
    tile[OWN] = 0;
    __syncthreads();
    tile[OWN ^ 1] = in[MIRROR ^ 1];
    if (!broken) __syncwarp();
    out[OWN] = tile[OWN];
}

PAIR(skipped_barrier) {
    out[OWN] = in[MIRROR];
    if (broken && OWN == 5) return;
    __syncthreads();
}

PAIR(divergent_barrier) {
    if (OWN < 32 && broken) __syncthreads();
    out[OWN] = in[MIRROR];
    __syncthreads();
}

PAIR(skipped_shuffle) {
    if (!broken || OWN != 5) out[OWN] = __shfl_xor_sync(~0u, in[MIRROR ^ 1], 1);
    __syncthreads();
}

PAIR(write_out_of_bounds) { out[OWN + broken] = in[MIRROR]; }

PAIR(read_out_of_bounds) { out[OWN] = in[int(MIRROR) - broken]; }

PAIR(shared_out_of_bounds) {
    __shared__ int tile[COUNT], neighbour[COUNT];
    int* place = broken ? tile + 1 : neighbour;
    place[OWN] = in[MIRROR];
    out[OWN] = place[OWN];
}

PAIR(local_out_of_bounds) {
    int values[2] = {0, in[MIRROR]};
    out[OWN] = values[1 + broken];
}

PAIR(uninitialised_read) {
    if (!broken) out[OWN] = 0;
    atomicAdd(&out[OWN], in[MIRROR]);
}

PAIR(uninitialised_shared_read) {
    __shared__ int tile[COUNT];
    if (!broken) tile[OWN] = 0;
    out[OWN] = tile[OWN] + in[MIRROR];
}

PAIR(misaligned_read) {
    int4 first = *(const int4*)(in + broken);
    out[OWN] = MIRROR == 0 ? first.x : in[MIRROR];
}

PAIR(division_by_zero) { out[OWN] = in[MIRROR] / (in[1] - broken); }
