// A stable radix sort of positions by their keys, a byte at a time. An absent `order` is 0, 1, 2, ….
//
// In both halves of a pass a block is one warp, and takes `share` neighbouring positions.

__device__ inline u32 position(const u32* order, u64 k) { return order ? order[k] : k; }

// counts[digit][block] ← how often the block meets that digit.
KERNEL count_digits(u64 len, u64 share, const u32* keys, const u32* order, u32 shift, u32* counts) {
    __shared__ u32 own[256];
    for (u32 digit = threadIdx.x; digit < 256; digit += 32) own[digit] = 0;
    __syncwarp();
    const u64 end = min(len, (blockIdx.x + 1) * share);
#pragma unroll 4
    for (u64 k = blockIdx.x * share + threadIdx.x; k < end; k += 32)
        atomicAdd(own + (keys[position(order, k)] >> shift & 255), 1);
    __syncwarp();
    for (u32 digit = threadIdx.x; digit < 256; digit += 32) counts[digit * gridDim.x + blockIdx.x] = own[digit];
}

// `places` are the running sums of those counts.
KERNEL place_by_digit(u64 len, u64 share, const u32* keys, const u32* order, u32 shift, const u32* places, u32* sorted) {
    __shared__ u32 next[256];
    for (u32 digit = threadIdx.x; digit < 256; digit += 32) next[digit] = places[digit * gridDim.x + blockIdx.x];
    const u64 end = min(len, (blockIdx.x + 1) * share);
    for (u64 first = blockIdx.x * share; first < end; first += 32) {
        const bool exists = first + threadIdx.x < end;
        const u32 own = exists ? position(order, first + threadIdx.x) : 0;
        const u32 digit = exists ? keys[own] >> shift & 255 : 256;
        const u32 alike = __match_any_sync(WHOLE_WARP, digit);
        const u32 rank = __popc(alike & ((1u << threadIdx.x) - 1));
        __syncwarp();
        if (exists) sorted[next[digit] + rank] = own;
        __syncwarp();
        if (exists && rank == 0) next[digit] += __popc(alike);
    }
}

// starts[key] ← how many of the sorted keys are below it.
KERNEL find_starts(u64 count, u64 len, const u32* keys, const u32* order, u32* starts) {
    const u64 key = thread_index();
    if (key >= count) return;
    u64 low = 0, high = len;
    while (low < high) {
        const u64 middle = (low + high) / 2;
        if (keys[order[middle]] < key) low = middle + 1;
        else high = middle;
    }
    starts[key] = low;
}

KERNEL permute(u64 len, const u32* order, const u32* indices, const S* values, u32* out_indices, S* out_values) {
    const u64 k = thread_index();
    if (k >= len) return;
    out_indices[k] = indices[order[k]];
    out_values[k] = values[order[k]];
}
