// GEMM for CPUs that keeps its running sums in the result itself, so a block may be any height.
// It wins wherever there are many rows or a long K.
//
// For each step of K, a work-item packs TILE_K x TILE_N of B, which stays in the L2 cache, and
// streams A past it STRIP rows at a time. While it multiplies, it prefetches what it packs next.
{% include "gemm/epilogue.h" %}
{% include "gemm/cpu_panel.h" %}

#define A_ROW (A_K_MAJOR ? TILE_K : 1)
#define A_COL (A_K_MAJOR ? 1 : STRIP)
#define LINE (64 / INPUT_BYTES)

#if PREFETCHES && defined(__clang__)
#define PREFETCH(address) __builtin_prefetch((const char*)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif

// Cache lines still to prefetch, from `runs` runs of `length` values.
typedef struct { GLOBAL const INPUT* run; i64 pitch; int runs, length; } Ahead;

DEVICE void prefetch_runs(Ahead* ahead, int count) {
    for (; count > 0 && ahead->runs > 0; --count, --ahead->runs, ahead->run += ahead->pitch)
        ROLLED for (int i = 0; i < ahead->length + LINE - 1; i += LINE) PREFETCH(ahead->run + MIN(i, ahead->length - 1));
}

DEVICE Ahead ahead_of(GLOBAL const INPUT* corner, bool k_major, i64 line_stride, i64 k_stride, int lines, int depth) {
    const Ahead ahead = {corner, k_major ? line_stride : k_stride, MIN(lines, depth) <= 0 ? 0 : k_major ? lines : depth, k_major ? depth : lines};
    return ahead;
}

DEVICE void pack_b(LOCAL ACC* to, GLOBAL const INPUT* b, i64 pitch, int depth, int cols) {
    // Leftovers in the last panel may be subnormal, which is slow.
    if (cols % PANEL) for (int i = 0; i < depth * REGISTER_VECTORS; ++i) ((LOCAL Vector*)(to + cols / PANEL * PANEL * TILE_K))[i] = 0;
#if B_K_MAJOR
    for (int col = 0; col < cols; ++col)
        _Pragma("unroll 8") for (int d = 0; d < depth; ++d) to[(col / PANEL * TILE_K + d) * PANEL + col % PANEL] = b[col * pitch + d];
#else
    for (int d = 0; d < depth; ++d) {
        int col = 0;
        for (; col + PANEL <= cols; col += PANEL) pack_run(to + col * TILE_K + d * PANEL, b + d * pitch + col, PANEL);
        pack_run(to + col * TILE_K + d * PANEL, b + d * pitch + col, cols - col);
    }
#endif
}

DEVICE void pack_a(LOCAL ACC* to, GLOBAL const INPUT* a, i64 pitch, int depth, int rows) {
    if (rows % REGISTER_ROWS) for (int i = 0; i < STRIP * TILE_K / LANES; ++i) ((LOCAL Vector*)to)[i] = 0;
    for (int run = 0; run < (A_K_MAJOR ? rows : depth); ++run)
        pack_run(to + run * (A_K_MAJOR ? TILE_K : STRIP), a + run * pitch, A_K_MAJOR ? depth : rows);
}

KERNEL(1, 1) {
    SHARED ACC a_strip[STRIP * TILE_K], b_block[TILE_K * TILE_N], edge[PANEL];
    BEGIN_KERNEL();
    Place place = locate(args, BLOCK_ID, 4);
    const int rows = even_out(&place.row, args->m, args->tiles_m, TILE_M, REGISTER_ROWS);
    const int cols = even_out(&place.col, args->n, args->tiles_n, TILE_N, PANEL);
    const i64 pitch = args->partial_pitch ? args->partial_pitch : args->out_row;
    GLOBAL ACC* totals = args->partial_pitch ? partial(args, place.share, place.batch, place.row, place.col)
                                             : &ELEMENT(ACC, out, place, place.row, place.col);
    const bool finishes = !args->partial_pitch && (is_fused(args) || args->alpha != 1);
    const int panels = CEIL_DIV(cols, PANEL);

    for (i64 k = place.k_begin; k < place.k_end; k += TILE_K) {
        const int depth = MIN(place.k_end - k, TILE_K), next_depth = MIN(place.k_end - k - depth, TILE_K);
        const bool adds = k > place.k_begin;
        pack_b(b_block, &ELEMENT(INPUT, b, place, k, place.col), B_K_MAJOR ? args->b_col : args->b_row, depth, cols);
        Ahead next_b = ahead_of(&ELEMENT(INPUT, b, place, k + depth, place.col), B_K_MAJOR, args->b_col, args->b_row, cols, next_depth);
        const int b_runs = CEIL_DIV(next_b.runs, panels * CEIL_DIV(rows, REGISTER_ROWS));
        for (int top = 0; top < rows; top += STRIP) {
            const int height = MIN(rows - top, STRIP), next_top = top + STRIP < rows ? top + STRIP : 0;
            pack_a(a_strip, &ELEMENT(INPUT, a, place, place.row + top, k), A_K_MAJOR ? args->a_row : args->a_col, depth, height);
            Ahead next_a = ahead_of(&ELEMENT(INPUT, a, place, place.row + next_top, next_top ? k : k + depth), A_K_MAJOR,
                                    args->a_row, args->a_col, MIN(rows - next_top, STRIP), next_top ? depth : next_depth);
            const int a_runs = CEIL_DIV(next_a.runs, panels * CEIL_DIV(height, REGISTER_ROWS));
            for (int row = 0; row < height; row += REGISTER_ROWS)
                for (int col = 0; col < cols; col += PANEL) {
                    GLOBAL ACC* corner = totals + (top + row) * pitch + col;
                    prefetch_runs(&next_a, a_runs);
                    prefetch_runs(&next_b, b_runs);
                    UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) PREFETCH(corner + MIN(i, height - row - 1) * pitch + MIN(PANEL, cols - col) - 1);
                    const Sums sums = multiply_panel(a_strip + row * A_ROW, A_ROW, A_COL, b_block + col * TILE_K, depth);
                    UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) {
                        if (row + i >= height) continue;
                        GLOBAL ACC* line = corner + i * pitch;
                        UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) {
                            if (col + PANEL > cols) ((LOCAL Vector*)edge)[j] = sums.at[i][j];
                            else STORE_VECTOR(adds ? LOAD_VECTOR(line + j * LANES) + sums.at[i][j] : sums.at[i][j], line + j * LANES);
                        }
                        if (col + PANEL > cols) ROLLED for (int j = 0; j < cols - col; ++j) line[j] = adds ? line[j] + edge[j] : edge[j];
                    }
                }
            if (finishes && !next_depth)
                for (int row = top; row < top + height; ++row)
                    for (int col = 0; col < cols; ++col) store_result(args, place, place.row + row, place.col + col, totals[row * pitch + col]);
        }
    }
}
