// GEMM by plain multiply-adds, for any GPU, dtype and strides.
//
// A block stages TILE_K columns of A and rows of B in shared memory, widened and K-outermost, and
// fetches the next ones into registers while it multiplies. A thread owns THREAD_ROWS x
// THREAD_COLS sums, in runs of up to four neighbours so that it reads shared memory in vectors.
// It serves GPUs without tensor cores, OpenCL, and operands with no contiguous axis.
{% include "gemm/epilogue.h" %}

#define A_PITCH (TILE_M + 4)
#define B_PITCH (TILE_N + 4)
#define STAGE (TILE_K * (A_PITCH + B_PITCH))
#define A_LOADS (TILE_M * TILE_K / THREADS)
#define B_LOADS (TILE_N * TILE_K / THREADS)

// Neighbouring threads load neighbouring addresses: a thread's i-th element is at these offsets.
#define LOAD_LINE(k_major, extent, i) \
    (k_major ? THREAD_ID / TILE_K + (i) * (THREADS / TILE_K) : THREAD_ID % extent)
#define LOAD_K(k_major, extent, i) \
    (k_major ? THREAD_ID % TILE_K : THREAD_ID / extent + (i) * (THREADS / extent))
#define LOAD_STEP(k_major, extent, line_stride, k_stride) \
    (k_major ? THREADS / TILE_K * (line_stride) : THREADS / extent * (k_stride))
#define OWNED(count, threads, thread, i) \
    (((i) / MIN(count, 4) * threads + (thread)) * MIN(count, 4) + (i) % MIN(count, 4))

#define FETCH(values, loads, pointer, step, k_major, extent, lines_left)                         \
    UNROLLED for (int i = 0; i < loads; ++i) {                                                   \
        const bool inside = LOAD_LINE(k_major, extent, i) < lines_left && LOAD_K(k_major, extent, i) < k_here; \
        values[i] = inside ? pointer[i * step] : 0;                                              \
    }
#define STASH(values, loads, tile, pitch, k_major, extent)                                       \
    UNROLLED for (int i = 0; i < loads; ++i)                                                     \
        (tile)[LOAD_K(k_major, extent, i) * pitch + LOAD_LINE(k_major, extent, i)] = WIDEN(INPUT, values[i]);

KERNEL(THREADS, RESIDENT) {
    SHARED ACC shared[MAX(2 * STAGE, THREADS_M * TILE_N)];
    UNPACK_ARGS();
    if (THREAD_ID == 0) prefetch_operands(args);
    const Place place = locate(args, BLOCK_ID, 8);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    const int thread_m = THREAD_ID / THREADS_N, thread_n = THREAD_ID % THREADS_N;
    GLOBAL const INPUT* a = &ELEMENT(INPUT, a, place, place.row + LOAD_LINE(A_K_MAJOR, TILE_M, 0),
                                     place.k_begin + LOAD_K(A_K_MAJOR, TILE_M, 0));
    GLOBAL const INPUT* b = &ELEMENT(INPUT, b, place, place.k_begin + LOAD_K(B_K_MAJOR, TILE_N, 0),
                                     place.col + LOAD_LINE(B_K_MAJOR, TILE_N, 0));
    const i64 a_step = LOAD_STEP(A_K_MAJOR, TILE_M, args->a_row, args->a_col);
    const i64 b_step = LOAD_STEP(B_K_MAJOR, TILE_N, args->b_col, args->b_row);
    await_prior_kernels();

    ACC sums[THREAD_ROWS][THREAD_COLS] = {{0}};
    INPUT a_next[A_LOADS], b_next[B_LOADS];
    int stage = 0;
    // Each turn fetches one step and multiplies the step before it.
    ROLLED for (i64 k = place.k_begin; k < place.k_end + TILE_K; k += TILE_K, stage ^= 1) {
        const int k_here = MIN(place.k_end - k, TILE_K);
        FETCH(a_next, A_LOADS, a, a_step, A_K_MAJOR, TILE_M, rows)
        FETCH(b_next, B_LOADS, b, b_step, B_K_MAJOR, TILE_N, cols)
        a += TILE_K * args->a_col;
        b += TILE_K * args->b_row;
        if (k > place.k_begin) {
            LOCAL const ACC* a_tile = shared + (stage ^ 1) * STAGE;
            LOCAL const ACC* b_tile = a_tile + TILE_K * A_PITCH;
            UNROLLED for (int depth = 0; depth < TILE_K; ++depth) {
                ACC left[THREAD_ROWS], right[THREAD_COLS];
                UNROLLED for (int i = 0; i < THREAD_ROWS; ++i)
                    left[i] = a_tile[depth * A_PITCH + OWNED(THREAD_ROWS, THREADS_M, thread_m, i)];
                UNROLLED for (int j = 0; j < THREAD_COLS; ++j)
                    right[j] = b_tile[depth * B_PITCH + OWNED(THREAD_COLS, THREADS_N, thread_n, j)];
                UNROLLED for (int i = 0; i < THREAD_ROWS; ++i)
                    UNROLLED for (int j = 0; j < THREAD_COLS; ++j) sums[i][j] += left[i] * right[j];
            }
        }
        STASH(a_next, A_LOADS, shared + stage * STAGE, A_PITCH, A_K_MAJOR, TILE_M)
        STASH(b_next, B_LOADS, shared + stage * STAGE + TILE_K * A_PITCH, B_PITCH, B_K_MAJOR, TILE_N)
        BARRIER();
    }

    // One row of each thread at a time passes through shared memory, so that stores coalesce and
    // the epilogue is compiled once.
    const bool plain = !args->partial_pitch && !is_fused(args);
    const int own_col = THREAD_ID % TILE_N;
    GLOBAL OUTPUT* out = &ELEMENT(OUTPUT, out, place, place.row, place.col + own_col);
    ROLLED for (int turn = 0; turn < THREAD_ROWS; ++turn) {
        UNROLLED for (int i = 0; i < THREAD_ROWS; ++i)
            UNROLLED for (int j = 0; j < THREAD_COLS; ++j)
                if (i == turn) shared[thread_m * TILE_N + OWNED(THREAD_COLS, THREADS_N, thread_n, j)] = sums[i][j];
        BARRIER();
        if (plain) UNROLLED for (int i = 0; i < THREAD_COLS; ++i) {
            const int index = THREAD_ID + i * THREADS, row = OWNED(THREAD_ROWS, THREADS_M, (u32)index / TILE_N, turn);
            if (row < rows && own_col < cols) out[row * args->out_row] = NARROW(OUTPUT, (ACC)args->alpha * shared[index]);
        } else ROLLED for (int index = THREAD_ID; index < THREADS_M * TILE_N; index += THREADS) {
            const int row = OWNED(THREAD_ROWS, THREADS_M, index / TILE_N, turn), col = index % TILE_N;
            if (row < rows && col < cols) deliver(args, place, place.row + row, place.col + col, shared[index]);
        }
        BARRIER();
    }
}
