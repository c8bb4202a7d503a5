// XNOR products with few rows, few columns or a deep K, by population count, for any GPU.
//
// THREADS_K neighbours stream along K straight from global memory, each with ROWS x COLS sums,
// which meet in shared memory at the end. A deep K is also split between blocks.
{% include "xnor/problem.h" %}
{% include "xnor/tile_store.h" %}

KERNEL(THREADS, 1) {
    SHARED u32 shares[TILE_M * TILE_N * (THREADS_K + 1)];
    SHARED i32 dots[TILE_M * DOT_PITCH];
    UNPACK_ARGS();
    prefetch_operands(args);
    const Place place = locate(args, BLOCK_ID);
    const int lane = THREAD_ID % THREADS_K, team = THREAD_ID / THREADS_K;
    const int row = team / THREADS_N * ROWS, col = team % THREADS_N * COLS;
    GLOBAL const uint4* columns[COLS];
    Row rows[ROWS];
    UNROLLED for (int i = 0; i < ROWS; ++i) rows[i] = row_of(args, place.row + row + i);
    UNROLLED for (int j = 0; j < COLS; ++j) columns[j] = column_of(args, place.col + col + j);
    await_prior_kernels();

    u32 sums[ROWS][COLS] = {{0}};
    _Pragma("unroll 2") for (int chunk = place.begin + lane; chunk < place.end; chunk += THREADS_K) {
        uint4 right[COLS];
        UNROLLED for (int j = 0; j < COLS; ++j) right[j] = columns[j][chunk];
        UNROLLED for (int i = 0; i < ROWS; ++i) {
            const uint4 left = chunk_of(args, rows[i], tap_of(args, chunk));
            UNROLLED for (int j = 0; j < COLS; ++j) sums[i][j] += differences(left, right[j]);
        }
    }
    UNROLLED for (int i = 0; i < ROWS; ++i)
        UNROLLED for (int j = 0; j < COLS; ++j) shares[((row + i) * TILE_N + col + j) * (THREADS_K + 1) + lane] = sums[i][j];
    BARRIER();
    for (int index = THREAD_ID; index < TILE_M * TILE_N; index += THREADS) {
        u32 sum = 0;
        for (int i = 0; i < THREADS_K; ++i) sum += shares[index * (THREADS_K + 1) + i];
        dots[index / TILE_N * DOT_PITCH + index % TILE_N] = signs_in(args, rows[0], place.share) - 2 * sum;
    }
    BARRIER();
    store_tile(args, place, dots);
}
