// A block's threads write a tile of dot products from shared memory, as numbers or as signs.
#define DOT_PITCH (TILE_N + 1)

DEVICE void store_tile(const Args* args, Place place, LOCAL const i32* dots) {
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
#if PACKED
    for (int index = THREAD_ID; index < TILE_M * CEIL_DIV(cols, 32); index += THREADS) {
        const int row = index % TILE_M, col = index / TILE_M * 32;
        if (row >= rows) continue;
        u32 bits = 0;
        UNROLLED for (int i = 0; i < MIN(32, TILE_N); ++i)
            bits |= (u32)(dots[row * DOT_PITCH + col + i] < threshold_of(args, place.col + col + i)) << i;
        store_word(args, place.row + row, place.col + col, bits);
    }
#else
    const bool by_rows = args->out_col == 1;
    for (int index = THREAD_ID; index < TILE_M * TILE_N; index += THREADS) {
        const int row = by_rows ? index / TILE_N : index % TILE_M, col = by_rows ? index % TILE_N : index / TILE_M;
        if (row < rows && col < cols) *result_at(args, place.row + row, place.col + col, place.share) = dots[row * DOT_PITCH + col];
    }
#endif
}
