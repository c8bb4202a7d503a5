// GEMM straight from global memory, with no staging, for any GPU, dtype and strides. It starts
// sooner than any other kernel and wastes nothing on padding, so it wins tiny problems, matrix-
// vector products, very short K and batches of very small matrices.
//
// A block's threads form a box of LANES_BATCH x LANES_M x LANES_N x LANES_K. A thread keeps
// THREAD_ROWS x THREAD_COLS sums, and has DEPTH loads of each row and column in flight.
{% include "gemm/epilogue.h" %}

// Neighbouring threads run along the contiguous axis of the operand that the block reads most of.
#define K_FIRST (LANES_N >= LANES_M ? B_K_MAJOR : A_K_MAJOR)
#define M_FIRST (LANES_M > LANES_N && !A_K_MAJOR && LANES_K > 1)
#define LANES_MN (LANES_M * LANES_N)
#define K_GAP (K_FIRST ? 1 : LANES_MN)
#define SUMS (THREAD_ROWS * THREAD_COLS)

KERNEL(THREADS, RESIDENT) {
    SHARED ACC shared[SUMS * THREADS];
    UNPACK_ARGS();
    if (THREAD_ID == 0) prefetch_operands(args);
    const int in_box = THREAD_ID % (LANES_MN * LANES_K);
    const int lane_k = in_box / K_GAP % LANES_K, lane_mn = K_FIRST ? in_box / LANES_K : in_box % LANES_MN;
    Place place = locate(args, BLOCK_ID, 1);
    bool in_batch = true;
#if LANES_BATCH > 1
    const i64 batch = place.batch * LANES_BATCH + THREAD_ID / (LANES_MN * LANES_K);
    const Place own = batch_place(args, MIN(batch, args->batches - 1));
    in_batch = batch < args->batches;
    place.batch = own.batch, place.outer = own.outer, place.inner = own.inner;
#endif
    const i64 row = place.row + (M_FIRST ? lane_mn % LANES_M : lane_mn / LANES_N);
    const i64 col = place.col + (M_FIRST ? lane_mn / LANES_M : lane_mn % LANES_N);
    // Threads past an edge repeat its last row or column, which costs less than a test.
    GLOBAL const INPUT* a[THREAD_ROWS];
    GLOBAL const INPUT* b[THREAD_COLS];
    UNROLLED for (int i = 0; i < THREAD_ROWS; ++i) a[i] = &ELEMENT(INPUT, a, place, MIN(row + i * LANES_M, args->m - 1), place.k_begin + lane_k);
    UNROLLED for (int j = 0; j < THREAD_COLS; ++j) b[j] = &ELEMENT(INPUT, b, place, place.k_begin + lane_k, MIN(col + j * LANES_N, args->n - 1));
    const i64 a_step = LANES_K * args->a_col, b_step = LANES_K * args->b_row;
    await_prior_kernels();

    ACC sums[SUMS] = {0};
    ROLLED for (i64 k_left = place.k_end - place.k_begin - lane_k; k_left > 0; k_left -= TILE_K) {
        const int here = MIN(k_left, TILE_K);
        INPUT left[DEPTH][THREAD_ROWS], right[DEPTH][THREAD_COLS];
        UNROLLED for (int d = 0; d < DEPTH; ++d) {
            UNROLLED for (int i = 0; i < THREAD_ROWS; ++i) left[d][i] = d * LANES_K < here ? *a[i] : 0, a[i] += a_step;
            UNROLLED for (int j = 0; j < THREAD_COLS; ++j) right[d][j] = d * LANES_K < here ? *b[j] : 0, b[j] += b_step;
        }
        // Adding each step as a whole keeps long sums accurate.
        UNROLLED for (int s = 0; s < SUMS; ++s) {
            ACC step = 0;
            UNROLLED for (int d = 0; d < DEPTH; ++d) step += WIDEN(INPUT, left[d][s / THREAD_COLS]) * WIDEN(INPUT, right[d][s % THREAD_COLS]);
            sums[s] += step;
        }
    }

#if LANES_K == 1
    if (!args->partial_pitch && !is_fused(args)) {
        GLOBAL OUTPUT* out = &ELEMENT(OUTPUT, out, place, row, col);
        const int rows = in_batch ? MIN(args->m - row, TILE_M) : 0, cols = MIN(args->n - col, TILE_N);
        UNROLLED for (int s = 0; s < SUMS; ++s) {
            const int r = s / THREAD_COLS * LANES_M, c = s % THREAD_COLS * LANES_N;
            if (r < rows && c < cols) out[r * args->out_row + c * args->out_col] = NARROW(OUTPUT, (ACC)args->alpha * sums[s]);
        }
        return;
    }
#endif
    // Lanes along K add up: first by shuffles, where they share a warp, then in shared memory.
#define SHUFFLED (CUDA && K_FIRST ? MIN(LANES_K, 32) : 1)
    UNROLLED for (int s = 0; s < SUMS; ++s) {
#if CUDA
        UNROLLED for (int gap = 1; gap < SHUFFLED; gap *= 2) sums[s] += __shfl_xor_sync(~0u, sums[s], gap);
#endif
        shared[s * THREADS + THREAD_ID] = sums[s];
    }
#if LANES_K > 1
    BARRIER();
#endif
    ROLLED for (int s = lane_k; s < SUMS; s += LANES_K) {
        ACC quarters[4] = {0};
        UNROLLED for (int other = 0; other < LANES_K / SHUFFLED; ++other)
            quarters[other % 4] += shared[s * THREADS + THREAD_ID + (other * SHUFFLED - lane_k) * K_GAP];
        const i64 r = row + s / THREAD_COLS * LANES_M, c = col + s % THREAD_COLS * LANES_N;
        if (in_batch && r < args->m && c < args->n) deliver(args, place, r, c, (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]));
    }
}
