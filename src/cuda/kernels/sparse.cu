// Products with a sparse matrix in compressed rows, whose indices rise along a row and may repeat.
//
// A team of `lanes` neighbouring threads, a power of two, works along a row.

// y ← A·x + keep·y. An entry is read once, so it is marked to leave the cache first, and x stays there.
KERNEL apply(u64 rows, const u32* starts, const u32* indices, const S* values, u32 lanes, const T* __restrict__ x,
             double keep, T* y) {
    const u32 shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    const u64 row = thread_index() >> shift;
    T sum = 0;
    if (row < rows) {
        const u32 end = starts[row + 1];
        // Four loads of each kind are in flight before the first is used.
        for (u32 first = starts[row] + lane; first < end; first += 4 * lanes) {
            u32 index[4];
            T value[4];
#pragma unroll
            for (u32 k = 0; k < 4; k++) {
                const u32 at = first + k * lanes;
                index[k] = at < end ? __ldcs(indices + at) : 0;
                value[k] = at < end ? __ldcs(values + at) : 0;
            }
#pragma unroll
            for (u32 k = 0; k < 4; k++) sum += value[k] * (first + k * lanes < end ? x[index[k]] : 0);
        }
    }
    sum = team_sum(sum, lanes);
    if (row < rows && lane == 0) blend(y, row, sum, keep);
}

// The same from the sums of the pieces that the rows were cut into.
KERNEL add_pieces(u64 rows, const u32* first_pieces, const T* sums, double keep, T* y) {
    const u64 row = thread_index();
    if (row >= rows) return;
    double sum = 0;
#pragma unroll 4
    for (u32 piece = first_pieces[row]; piece < first_pieces[row + 1]; piece++) sum += sums[piece];
    blend(y, row, sum, keep);
}

// The diagonal of A·D·Aᵀ. Entries that repeat a position add up before they are squared.
KERNEL row_squares(u64 rows, const u32* starts, const u32* indices, const S* values, u32 lanes, const T* weights,
                   double* out) {
    const u64 row = thread_index() / lanes;
    double sum = 0;
    if (row < rows) {
        const u32 start = starts[row], end = starts[row + 1];
        for (u32 at = start + threadIdx.x % lanes; at < end; at += lanes) {
            const u32 index = indices[at];
            if (at > start && indices[at - 1] == index) continue;
            double entry = values[at];
            for (u32 same = at + 1; same < end && indices[same] == index; same++) entry += values[same];
            sum += (weights ? weights[index] * entry : entry) * entry;
        }
    }
    sum = team_sum(sum, lanes);
    if (row < rows && threadIdx.x % lanes == 0) out[row] = sum;
}

template <class F>
__device__ void times_dense(u64 rows, const u32* starts, const u32* indices, const S* values, u32 lanes, u64 cols,
                            u64 stride, const F* factor, u64 out_stride, T* out) {
    const u64 row = thread_index() / lanes;
    if (row >= rows) return;
    for (u64 j = threadIdx.x % lanes; j < cols; j += lanes) {
        T sum = 0;
#pragma unroll 4
        for (u32 at = starts[row]; at < starts[row + 1]; at++) sum += (T)values[at] * (T)factor[indices[at] * stride + j];
        out[row * out_stride + j] = sum;
    }
}

// out ← A·factor, for dense matrices that are stored by rows. A `narrow` factor holds floats.
KERNEL times(u64 rows, const u32* starts, const u32* indices, const S* values, u32 lanes, u64 cols, u64 stride,
             const void* factor, u32 narrow, u64 out_stride, T* out) {
    if (narrow) times_dense(rows, starts, indices, values, lanes, cols, stride, (const float*)factor, out_stride, out);
    else times_dense(rows, starts, indices, values, lanes, cols, stride, (const T*)factor, out_stride, out);
}
