// u ← A·v − αu and z ← Aᵀ·D·u, with one read of a dense A.
//
// A team of LANES threads holds a row in registers, PACKS loads of 16 bytes to a thread, beside its
// columns of v and z. It asks for the next row before it works on this one, so memory is never idle.

constexpr u32 WIDTH = 16 / sizeof(S);
constexpr u32 TEAMS = THREADS / LANES;

struct alignas(16) Pack {
    S entries[WIDTH];
};

struct Row {
    Pack packs[PACKS];
    T old;
    T weight;
};

// Each block leaves its own z in `parts`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
fused(u64 rows, u64 cols, u64 stride, const S* __restrict__ a, const T* __restrict__ v, double alpha, T* u,
      const T* __restrict__ weights, T* __restrict__ parts) {
    __shared__ T of_warps[2][THREADS / 32], of_teams[THREADS];
    const u32 lane = threadIdx.x % LANES, team = threadIdx.x / LANES;
    const auto column = [=](u32 k) { return (k * LANES + lane) * WIDTH; };
    const auto load = [=](u64 i) {
        Row row = {};
        if (i >= rows) return row;
#pragma unroll
        for (u32 k = 0; k < PACKS; k++)
            if (column(k) < cols) row.packs[k] = *(const Pack*)(a + i * stride + column(k));
        if (lane == 0 && alpha != 0) row.old = u[i];
        row.weight = weights ? weights[i] : 1;
        return row;
    };

    T own_v[PACKS][WIDTH], own_z[PACKS][WIDTH] = {};
#pragma unroll
    for (u32 k = 0; k < PACKS; k++)
#pragma unroll
        for (u32 w = 0; w < WIDTH; w++) own_v[k][w] = column(k) + w < cols ? v[column(k) + w] : 0;

    const u64 step = (u64)gridDim.x * TEAMS;
    Row next = load((u64)blockIdx.x * TEAMS + team);
    u32 turn = 0;
    for (u64 first = (u64)blockIdx.x * TEAMS; first < rows; first += step, turn ^= 1) {
        const u64 i = first + team;
        const Row row = next;
        next = load(i + step);
        T sum = 0;
#pragma unroll
        for (u32 k = 0; k < PACKS; k++)
#pragma unroll
            for (u32 w = 0; w < WIDTH; w++) sum += row.packs[k].entries[w] * own_v[k][w];
        sum = team_sum(sum - (T)alpha * row.old, LANES < 32 ? LANES : 32);
        if constexpr (LANES > 32) {
            // Two buffers in turn need one barrier for each row.
            constexpr u32 WARPS = (LANES + 31) / 32;
            if (lane % 32 == 0) of_warps[turn][threadIdx.x / 32] = sum;
            __syncthreads();
            sum = team_sum(of_warps[turn][team * WARPS + lane % WARPS], WARPS);
        }
        if (i >= rows) continue;
        if (lane == 0) u[i] = sum;
        const T weighted = row.weight * sum;
#pragma unroll
        for (u32 k = 0; k < PACKS; k++)
#pragma unroll
            for (u32 w = 0; w < WIDTH; w++) own_z[k][w] += row.packs[k].entries[w] * weighted;
    }

#pragma unroll
    for (u32 k = 0; k < PACKS; k++)
#pragma unroll
        for (u32 w = 0; w < WIDTH; w++) {
            of_teams[threadIdx.x] = own_z[k][w];
            for (u32 half = THREADS / 2; half >= LANES; half /= 2) {
                __syncthreads();
                if (threadIdx.x < half) of_teams[threadIdx.x] += of_teams[threadIdx.x + half];
            }
            if (team == 0 && column(k) + w < cols) parts[blockIdx.x * cols + column(k) + w] = of_teams[lane];
            __syncthreads();
        }
}
