// What every file here begins with. `T` is the type of the vectors, and `S` that of a matrix's entries.
//
// No kernel adds floating-point numbers atomically: each sum has one order, so every run gives the same bits.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define WHOLE_WARP 0xffffffffu

__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

// The sum over a team of neighbouring `lanes`, a power of two up to 32. The whole warp must call it.
template <class A> __device__ inline A team_sum(A x, u32 lanes) {
    for (u32 distance = lanes / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(WHOLE_WARP, x, distance);
    return x;
}

// out[i] ← sum + keep·out[i]. With keep = 0 the old entry is ignored, even NaN.
__device__ inline void blend(T* out, u64 i, T sum, double keep) {
    out[i] = keep == 0 ? sum : sum + (T)keep * out[i];
}
