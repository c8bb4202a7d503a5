// GEMM for CPUs, in any dtype and strides. One work-item computes a block of the result.
//
// For each step of K it packs the block's rows of A, then one narrow panel of B at a time, and
// multiplies them in a REGISTER_ROWS x REGISTER_VECTORS tile of vector registers.
{% include "gemm/epilogue.h" %}
{% include "gemm/cpu_panel.h" %}

// Widens a rows x cols piece into `to`, with the contiguous axis of the source innermost.
#define PACK(to, pitch, from, rows, cols, row_stride, col_stride)                               \
    if (col_stride == 1) {                                                                      \
        for (int i = 0; i < rows; ++i) pack_run(to + i * pitch, from + i * row_stride, cols);   \
    } else {                                                                                    \
        for (int j = 0; j < cols; ++j)                                                          \
            for (int i = 0; i < rows; ++i)                                                      \
                to[i * pitch + j] = WIDEN(INPUT, from[i * row_stride + j * col_stride]);        \
    }

KERNEL(1, 1) {
    SHARED ACC a_block[TILE_M * TILE_K], b_panel[TILE_K * PANEL], totals[TILE_M * TILE_N];
    BEGIN_KERNEL();
    Place place = locate(args, BLOCK_ID, 4);
    const int rows = even_out(&place.row, args->m, args->tiles_m, TILE_M, REGISTER_ROWS);
    const int cols = even_out(&place.col, args->n, args->tiles_n, TILE_N, PANEL);
    i64 k = place.k_begin;
    do {
        const int depth = MIN(place.k_end - k, TILE_K);
        GLOBAL const INPUT* a = &ELEMENT(INPUT, a, place, place.row, k);
        PACK(a_block, TILE_K, a, rows, depth, args->a_row, args->a_col)
        // Leftovers from other problems may be subnormal, which is slow.
        for (int i = rows * TILE_K; i < CEIL_DIV(rows, REGISTER_ROWS) * REGISTER_ROWS * TILE_K; ++i) a_block[i] = 0;
        for (int col = 0; col < cols; col += PANEL) {
            GLOBAL const INPUT* b = &ELEMENT(INPUT, b, place, k, place.col + col);
            if (cols - col >= PANEL) {
                PACK(b_panel, PANEL, b, depth, PANEL, args->b_row, args->b_col)
            } else {
                for (int i = 0; i < depth * PANEL; ++i) b_panel[i] = 0;
                PACK(b_panel, PANEL, b, depth, (cols - col), args->b_row, args->b_col)
            }
            for (int row = 0; row < rows; row += REGISTER_ROWS) {
                const Sums sums = multiply_panel(a_block + row * TILE_K, TILE_K, 1, b_panel, depth);
                UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) {
                    LOCAL Vector* total = (LOCAL Vector*)(totals + (row + i) * TILE_N + col);
                    UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j)
                        total[j] = k == place.k_begin ? sums.at[i][j] : total[j] + sums.at[i][j];
                }
            }
        }
    } while ((k += TILE_K) < place.k_end);

    for (int row = 0; row < rows; ++row) {
        LOCAL const ACC* total = totals + row * TILE_N;
        if (args->out_col == 1 && !args->partial_pitch && !is_fused(args)) {
            GLOBAL OUTPUT* out = &ELEMENT(OUTPUT, out, place, place.row + row, place.col);
            for (int col = 0; col < cols; ++col) out[col] = NARROW(OUTPUT, (ACC)args->alpha * total[col]);
        } else {
            for (int col = 0; col < cols; ++col) deliver(args, place, place.row + row, place.col + col, total[col]);
        }
    }
}
