// Packs a block's rows of A, which arrive as values, into shared memory. A lane makes a byte at a
// time, and a warp has two stretches of each of its rows in flight.
{% include "xnor/negative.h" %}

DEVICE void pack_rows(const Args* args, i64 first_row, u8* bytes) {
    constexpr int WARPS = THREADS / 32, ROWS = TILE_M / WARPS;
    struct __align__(16) Eight { RAW at[8]; };
    const int warp = THREAD_ID / 32, filled = args->length / 8, pitch = 16 * args->chunks;
    const Eight* rows[ROWS];
    UNROLLED for (int i = 0; i < ROWS; ++i) rows[i] = (const Eight*)((const RAW*)args->a + MIN(first_row + warp * ROWS + i, args->m - 1) * args->a_row);
    ROLLED for (int first = THREAD_ID % 32; first < pitch; first += 64) {
        Eight values[2 * ROWS];
        UNROLLED for (int i = 0; i < 2 * ROWS; ++i) values[i] = rows[i / 2][min(first + i % 2 * 32, filled - 1)];
        UNROLLED for (int i = 0; i < 2 * ROWS; ++i) {
            const int at = first + i % 2 * 32;
            u32 byte = 0;
            UNROLLED for (int e = 0; e < 8; ++e)
                if (NEGATIVE(values[i].at[e])) byte |= 1u << e;
            if (at < pitch) bytes[(warp * ROWS + i / 2) * pitch + at] = at < filled ? byte : 0;
        }
    }
    __syncthreads();
}
