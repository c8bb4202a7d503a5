// XNOR products and convolutions by population count, for any GPU.
//
// A block stages STEP chunks of its rows and columns in shared memory, and each thread keeps
// ROWS x COLS sums, interleaved with its neighbours'. It takes every problem, and wins the large
// ones where there are no 1-bit tensor cores.
{% include "xnor/problem.h" %}
{% include "xnor/tile_store.h" %}

#define STEP (TILE_K / 128)
#define PITCH (STEP + 1)
#define LINES (THREADS / STEP)  // rows or columns that one round of loads covers

KERNEL(THREADS, 1) {
    SHARED uint4 tiles[MAX((TILE_M + TILE_N) * PITCH, CEIL_DIV(TILE_M * DOT_PITCH, 4))];
    SHARED u8 counted[TILE_M * STEP];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    LOCAL uint4 *a_tile = tiles, *b_tile = tiles + TILE_M * PITCH;
    const int line = THREAD_ID / STEP, lane = THREAD_ID % STEP;
    const int row = THREAD_ID / THREADS_N, col = THREAD_ID % THREADS_N;
    Row sources[CEIL_DIV(TILE_M, LINES)];
    UNROLLED for (int i = 0; i < CEIL_DIV(TILE_M, LINES); ++i) sources[i] = row_of(args, place.row + line + i * LINES);

    u32 sums[ROWS][COLS] = {{0}};
    for (int chunk = place.begin; chunk < place.end; chunk += STEP) {
        const int depth = MIN(place.end - chunk, STEP);
        const Tap tap = tap_of(args, chunk + lane);
        UNROLLED for (int i = 0; i < CEIL_DIV(TILE_M, LINES); ++i) {
            const int at = line + i * LINES;
            if (at >= TILE_M || lane >= depth) continue;
            const bool live = inside(args, sources[i], tap);
            a_tile[at * PITCH + lane] = live ? chunk_of(args, sources[i], tap) : ZERO_CHUNK;
            if (CONV) counted[at * STEP + lane] = live;
        }
        for (int at = line; at < TILE_N && lane < depth; at += LINES)
            b_tile[at * PITCH + lane] = column_of(args, place.col + at)[chunk + lane];
        BARRIER();
        for (int d = 0; d < depth; ++d) {
            uint4 right[COLS];
            UNROLLED for (int j = 0; j < COLS; ++j) right[j] = b_tile[(col + j * THREADS_N) * PITCH + d];
            UNROLLED for (int i = 0; i < ROWS; ++i) {
                const uint4 left = a_tile[(row + i * THREADS_M) * PITCH + d];
                const u32 weight = CONV ? counted[(row + i * THREADS_M) * STEP + d] : 1;
                UNROLLED for (int j = 0; j < COLS; ++j) sums[i][j] += weight * differences(left, right[j]);
            }
        }
        BARRIER();
    }

    LOCAL i32* dots = (LOCAL i32*)tiles;
    UNROLLED for (int i = 0; i < ROWS; ++i) {
        const u32 signs = signs_in(args, row_of(args, place.row + row + i * THREADS_M), place.share);
        UNROLLED for (int j = 0; j < COLS; ++j)
            dots[(row + i * THREADS_M) * DOT_PITCH + col + j * THREADS_N] = signs - 2 * sums[i][j];
    }
    BARRIER();
    store_tile(args, place, dots);
}
