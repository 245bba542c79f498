// Products with a dense matrix that is stored by rows, `stride` entries apart.
//
// A team of `lanes` neighbouring threads, a power of two, works along a row. Blocks have 256 threads.

// y ← A·x, for the columns that blockIdx.y names. Each such range has its own y.
KERNEL apply(u64 rows, u64 cols, u64 stride, const S* a, const T* x, u32 lanes, u64 width, T* y) {
    const u64 row = thread_index() / lanes;
    const u32 lane = threadIdx.x % lanes;
    const u64 end = min(cols, (blockIdx.y + 1) * width);
    T sum = 0;
    if (row < rows) {
#pragma unroll 8
        for (u64 j = blockIdx.y * width + lane; j < end; j += lanes) sum += a[row * stride + j] * x[j];
    }
    sum = team_sum(sum, lanes);
    if (row < rows && lane == 0) y[blockIdx.y * rows + row] = sum;
}

// Sums `term(i, aᵢⱼ)` down each column, over the rows that blockIdx.y names. Each such range has its own output.
template <class A, class Term>
__device__ void down_columns(u64 rows, u64 cols, u64 stride, const S* a, u32 lanes, u64 height, A* out, Term term) {
    __shared__ A sums[256];
    const u64 j = (u64)blockIdx.x * lanes + threadIdx.x % lanes;
    const u64 end = min(rows, (blockIdx.y + 1) * height);
    const u32 teams = blockDim.x / lanes;
    A sum = 0;
    if (j < cols) {
#pragma unroll 8
        for (u64 i = blockIdx.y * height + threadIdx.x / lanes; i < end; i += teams) sum += term(i, a[i * stride + j]);
    }
    sums[threadIdx.x] = sum;
    for (u32 half = blockDim.x / 2; half >= lanes; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x < lanes && j < cols) out[blockIdx.y * cols + j] = sums[threadIdx.x];
}

KERNEL apply_transpose(u64 rows, u64 cols, u64 stride, const S* a, const T* y, u32 lanes, u64 height, T* x) {
    down_columns(rows, cols, stride, a, lanes, height, x, [=](u64 i, T entry) { return entry * y[i]; });
}

KERNEL column_squares(u64 rows, u64 cols, u64 stride, const S* a, const T* weights, u32 lanes, u64 height, double* out) {
    const auto term = [=](u64 i, double entry) { return (weights ? weights[i] * entry : entry) * entry; };
    down_columns(rows, cols, stride, a, lanes, height, out, term);
}

// The sum of `count` vectors that lie end to end.
template <class A> __device__ void add_up(u64 len, u64 count, const A* parts, u32 lanes, A* out) {
    const u64 j = thread_index() / lanes;
    double sum = 0;
    if (j < len) {
#pragma unroll 4
        for (u64 part = threadIdx.x % lanes; part < count; part += lanes) sum += parts[part * len + j];
    }
    sum = team_sum(sum, lanes);
    if (j < len && threadIdx.x % lanes == 0) out[j] = sum;
}

KERNEL add_parts(u64 len, u64 count, const T* parts, u32 lanes, T* out) { add_up(len, count, parts, lanes, out); }

KERNEL add_wide_parts(u64 len, u64 count, const double* parts, u32 lanes, double* out) {
    add_up(len, count, parts, lanes, out);
}

// A 64 × 64 tile of AᵀDA on or below the diagonal, by columns, over the rows that blockIdx.z names.
// Each thread holds 4 × 4 of it, and 16 rows at a time pass through shared memory.
KERNEL gram(u64 rows, u64 cols, u64 stride, const S* a, const T* weights, u64 height, double* out) {
    if (blockIdx.x < blockIdx.y) return;
    __shared__ double left[16][64], right[16][64];
    const u64 first_p = blockIdx.x * 64ull, first_q = blockIdx.y * 64ull;
    const u64 end = min(rows, (blockIdx.z + 1) * height);
    const u32 own_p = threadIdx.x % 16, own_q = threadIdx.x / 16;
    double sums[4][4] = {};
    for (u64 first = blockIdx.z * height; first < end; first += 16) {
#pragma unroll
        for (u32 pass = 0; pass < 4; pass++) {
            const u32 k = 4 * pass + threadIdx.x / 64, j = threadIdx.x % 64;
            const u64 i = first + k;
            const double weight = weights && i < end ? weights[i] : 1;
            left[k][j] = i < end && first_p + j < cols ? weight * a[i * stride + first_p + j] : 0;
            right[k][j] = i < end && first_q + j < cols ? a[i * stride + first_q + j] : 0;
        }
        __syncthreads();
#pragma unroll
        for (u32 k = 0; k < 16; k++)
#pragma unroll
            for (u32 p = 0; p < 4; p++)
#pragma unroll
                for (u32 q = 0; q < 4; q++) sums[p][q] += left[k][own_p + 16 * p] * right[k][own_q + 16 * q];
        __syncthreads();
    }
#pragma unroll
    for (u32 p = 0; p < 4; p++)
#pragma unroll
        for (u32 q = 0; q < 4; q++) {
            const u64 i = first_p + own_p + 16 * p, j = first_q + own_q + 16 * q;
            if (j <= i && i < cols) out[(blockIdx.z * cols + j) * cols + i] = sums[p][q];
        }
}
