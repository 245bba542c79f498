// The primitives of a vector. As on the host, arithmetic is in double for both precisions.

// Two products and a sum, never fused, so that a·x − a·x is zero as it is on the host.
__device__ inline T combined(double a, T x, double b, const T* old) {
    return b == 0 ? a * x : __dadd_rn(__dmul_rn(a, x), __dmul_rn(b, *old));
}

KERNEL axpby(u64 len, T* __restrict__ out, double a, const T* __restrict__ x, double b) {
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) out[i] = combined(a, x[i], b, out + i);
}

KERNEL scale(u64 len, T* out, double a) {
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) out[i] = a == 0 ? 0 : a * out[i];
}

KERNEL product(u64 len, T* __restrict__ out, const T* __restrict__ x, const T* __restrict__ y) {
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) out[i] = x[i] * y[i];
}

struct Sum {
    __device__ static double join(double a, double b) { return a + b; }
};

// Magnitudes order as their bits do, with NaN on top, which `fmax` would drop.
struct Largest {
    __device__ static double join(double a, double b) {
        const long long magnitude = 0x7fffffffffffffffLL;
        return __longlong_as_double(max(__double_as_longlong(a) & magnitude, __double_as_longlong(b) & magnitude));
    }
};

// The result is in thread 0.
template <class Op> __device__ double over_block(double x) {
    __shared__ double of_warps[32];
    for (int distance = 16; distance > 0; distance /= 2) x = Op::join(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = x;
    __syncthreads();
    if (threadIdx.x == 0)
        for (u32 warp = 1; warp < blockDim.x / 32; warp++) x = Op::join(x, of_warps[warp]);
    return x;
}

// Kernels run one after another, so all reductions share these.
__device__ volatile double of_blocks[MOST_BLOCKS];
__device__ u32 finished_blocks = 0;

// Whichever block finishes last joins the results of all, in their order.
template <class Op> __device__ void over_grid(double x, double* result) {
    __shared__ bool is_last;
    x = over_block<Op>(x);
    if (threadIdx.x == 0) {
        of_blocks[blockIdx.x] = x;
        __threadfence();
        is_last = atomicInc(&finished_blocks, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    x = 0;
    for (u32 block = threadIdx.x; block < gridDim.x; block += blockDim.x) x = Op::join(x, of_blocks[block]);
    x = over_block<Op>(x);
    if (threadIdx.x == 0) *result = x;
}

KERNEL dot(u64 len, const T* x, const T* y, const T* weights, double* result) {
    double sum = 0;
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) {
        const double left = weights ? (double)x[i] * weights[i] : x[i];
        sum += left * y[i];
    }
    over_grid<Sum>(sum, result);
}

KERNEL axpby_square(u64 len, T* __restrict__ out, double a, const T* __restrict__ x, double b, double* result) {
    double sum = 0;
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) {
        const T entry = combined(a, x[i], b, out + i);
        out[i] = entry;
        sum += (double)entry * entry;
    }
    over_grid<Sum>(sum, result);
}

KERNEL max_abs(u64 len, const T* x, double* result) {
    double most = 0;
#pragma unroll 4
    for (u64 i = thread_index(); i < len; i += thread_count()) most = Largest::join(most, x[i]);
    over_grid<Largest>(most, result);
}
