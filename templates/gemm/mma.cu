// GEMM on tensor cores with mma.sync, for 16-bit floats, split float32 and float64.
//
// All threads copy STAGES - 1 steps ahead with cp.async. Warps divide the tile along M and N, and
// for small tiles also along K. It needs one launch at any alignment, so on Hopper it wins small
// ragged problems and batches of them; on other GPUs it is the main kernel.
{% include "common/ptx.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/finish.cuh" %}
{% include "gemm/line_loader.cuh" %}
{% include "gemm/mma_atoms.cuh" %}
{% include "gemm/tile_store.cuh" %}
#if __CUDA_ARCH__ >= 900
{% include "common/hopper.cuh" %}
{% include "gemm/cluster_sum.cuh" %}
#endif

constexpr int FRAGMENTS_M = TILE_M / WARPS_M / 16, FRAGMENTS_N = TILE_N / WARPS_N / 16;
constexpr int SUM_PITCH = TILE_N + 8;
using ALoader = LineLoader<A_K_MAJOR, TILE_M, A_PITCH>;
using BLoader = LineLoader<B_K_MAJOR, TILE_N, B_PITCH>;
constexpr int STAGE_BYTES = ALoader::BYTES + BLoader::BYTES;

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(16) char shared[];
    UNPACK_ARGS();
    if (THREAD_ID == 0) prefetch_operands(args);
    const Place place = locate(args, BLOCK_ID, 8);
    const int lane = THREAD_ID % 32, warp = THREAD_ID / 32;
    const int warp_row = warp % WARPS_M * (TILE_M / WARPS_M);
    const int warp_col = warp / WARPS_M % WARPS_N * (TILE_N / WARPS_N);
    const int warp_k = warp / (WARPS_M * WARPS_N);
    ALoader a(&ELEMENT(INPUT, a, place, place.row, place.k_begin), A_K_MAJOR ? args->a_row : args->a_col, args->m - place.row);
    BLoader b(&ELEMENT(INPUT, b, place, place.k_begin, place.col), B_K_MAJOR ? args->b_col : args->b_row, args->n - place.col);
    const bool a_aligned = args->a_aligned, b_aligned = args->b_aligned;
    const int steps = CEIL_DIV(place.k_end - place.k_begin, TILE_K);
    i64 k_unfetched = place.k_end - place.k_begin;
    auto fetch = [&](int stage) {
        if (k_unfetched > 0) {
            a.fetch(shared + stage * STAGE_BYTES, k_unfetched, a_aligned);
            b.fetch(shared + stage * STAGE_BYTES + ALoader::BYTES, k_unfetched, b_aligned);
        }
        k_unfetched -= TILE_K;
        if (k_unfetched <= 0) admit_next_kernel();  // its prefetch then fills the gap between the two
        commit_copies();
    };
    await_prior_kernels(false);

    ROLLED for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage);
    ACC sums[FRAGMENTS_M][FRAGMENTS_N][2][4] = {};
    ROLLED for (int step = 0, stage = 0; step < steps; ++step) {
        char* a_tile = shared + stage * STAGE_BYTES;
        char* b_tile = a_tile + ALoader::BYTES;
        await_copies<STAGES - 2>();
        if (!a_aligned) a.realign(a_tile);
        if (!b_aligned) b.realign(b_tile);
        __syncthreads();
        UNROLLED for (int turn = 0; turn < TILE_K / ATOM_K / WARPS_K; ++turn) {
            const int k = (turn * WARPS_K + warp_k) * ATOM_K;
            Fragment right[FRAGMENTS_N];
            UNROLLED for (int j = 0; j < FRAGMENTS_N; ++j)
                load_fragment<true, B_K_MAJOR, B_PITCH>(right[j], b_tile, warp_col + 16 * j, k, lane);
            UNROLLED for (int i = 0; i < FRAGMENTS_M; ++i) {
                Fragment left;
                load_fragment<false, A_K_MAJOR, A_PITCH>(left, a_tile, warp_row + 16 * i, k, lane);
                UNROLLED for (int j = 0; j < 2 * FRAGMENTS_N; ++j) multiply(sums[i][j / 2][j % 2], left, right[j / 2], j % 2);
            }
            // Issued here, the copies' address arithmetic overlaps the tensor cores' work.
            if (turn == 0) fetch(stage ? stage - 1 : STAGES - 1);
        }
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

#if REPAIRS
    UNROLLED for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N * 8; ++i) ((ACC*)sums)[i] *= SPLIT_UNSCALE;
#endif
#if __CUDA_ARCH__ >= 900
    if (cluster_size() > 1) {
        const ClusterSum<WARPS_K, THREADS / 32> sum(args, place, shared + SHARED_BYTES - 16, warp_row + lane / (2 * FRAGMENTS_N) * 16, warp_col + lane % (2 * FRAGMENTS_N) * 8, warp_k);
        sum.open(THREAD_ID);
        cluster_wait();
        UNROLLED for (int i = 0; i < FRAGMENTS_M; ++i)
            if (sum.exists(warp_row + 16 * i)) UNROLLED for (int j = 0; j < 2 * FRAGMENTS_N; ++j) sum.send(2 * FRAGMENTS_N * i + j, sums[i][j / 2][j % 2]);
        return sum.finish(args, place, warp);
    }
#endif
    __syncthreads();
    ACC* tile = (ACC*)shared;
    UNROLLED for (int i = 0; i < 2 * FRAGMENTS_M; ++i)
        UNROLLED for (int j = 0; j < 2 * FRAGMENTS_N; ++j) {
            const ACC* pair = &sums[i / 2][j / 2][j % 2][i % 2 * 2];
            const int row = warp_k * TILE_M + warp_row + 8 * i + lane / 4, col = warp_col + 8 * j + lane % 4 * 2;
            *(Pack<ACC, 2>*)&tile[row * SUM_PITCH + col] = {pair[0], pair[1]};
        }
    if (WARPS_K > 1) {
        __syncthreads();
        UNROLLED for (int index = THREAD_ID; index < TILE_M * TILE_N; index += THREADS) {
            ACC* sum = &tile[index / TILE_N * SUM_PITCH + index % TILE_N];
            UNROLLED for (int plane = 1; plane < WARPS_K; ++plane) *sum += sum[plane * TILE_M * SUM_PITCH];
        }
    }
    __syncthreads();
    store_tile<TILE_N, SUM_PITCH, THREADS>(args, place, tile, place.row, place.col, MIN(args->m - place.row, TILE_M), THREAD_ID);
}
