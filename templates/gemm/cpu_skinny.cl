// GEMM for CPUs with few rows, down to one. B is read once, straight from memory and along its
// contiguous axis, so this runs at memory speed where packing B would double the work. For few
// columns the host transposes the problem.
{% include "gemm/epilogue.h" %}
{% include "gemm/cpu_panel.h" %}

#if B_K_MAJOR
// Inner products, REGISTER_ROWS x COLUMNS at a time.
#define COLUMNS (8 / REGISTER_ROWS)
DEVICE void add_step(LOCAL ACC* totals, LOCAL const ACC* a, GLOBAL const INPUT* b, i64 pitch, int rows, int cols, int depth) {
    for (int col = 0; col < cols; col += COLUMNS)
        for (int row = 0; row < rows; row += REGISTER_ROWS) {
            GLOBAL const INPUT* lines[COLUMNS];
            UNROLLED for (int j = 0; j < COLUMNS; ++j) lines[j] = b + MIN(col + j, cols - 1) * pitch;
            Vector sums[REGISTER_ROWS][COLUMNS] = {{0}};
            int d = 0;
            for (; d + LANES <= depth; d += LANES)
                UNROLLED for (int j = 0; j < COLUMNS; ++j)
                    UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i)
                        sums[i][j] += *(LOCAL const Vector*)(a + (row + i) * TILE_K + d) * load_wide(lines[j] + d);
            UNROLLED for (int j = 0; j < COLUMNS; ++j)
                UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) {
                    ACC sum = sum_of_lanes(sums[i][j]);
                    ROLLED for (int e = d; e < depth; ++e) sum += a[(row + i) * TILE_K + e] * WIDEN(INPUT, lines[j][e]);
                    totals[(row + i) * TILE_N + col + j] += sum;
                }
        }
}
#else
// Multiples of eight rows of B at a time.
DEVICE void add_step(LOCAL ACC* totals, LOCAL const ACC* a, GLOBAL const INPUT* b, i64 pitch, int rows, int cols, int depth) {
    const int whole_cols = cols / LANES * LANES, whole_depth = depth / 8 * 8;
    for (int d = 0; d < whole_depth; d += 8)
        for (int col = 0; col < whole_cols; col += LANES) {
            Vector right[8];
            UNROLLED for (int e = 0; e < 8; ++e) right[e] = load_wide(b + (d + e) * pitch + col);
            for (int row = 0; row < MIN(rows, TILE_M); ++row) {
                Vector halves[2] = {0};
                UNROLLED for (int e = 0; e < 8; ++e) halves[e % 2] += a[row * TILE_K + d + e] * right[e];
                *(LOCAL Vector*)(totals + row * TILE_N + col) += halves[0] + halves[1];
            }
        }
    for (int row = 0; row < rows; ++row) {
        for (int d = whole_depth; d < depth; ++d)
            for (int col = 0; col < whole_cols; col += LANES)
                *(LOCAL Vector*)(totals + row * TILE_N + col) += a[row * TILE_K + d] * load_wide(b + d * pitch + col);
        for (int col = whole_cols; col < cols; ++col) {
            ACC sum = 0;
            for (int d = 0; d < depth; ++d) sum += a[row * TILE_K + d] * WIDEN(INPUT, b[d * pitch + col]);
            totals[row * TILE_N + col] += sum;
        }
    }
}
#endif

KERNEL(1, 1) {
    SHARED ACC a_rows[TILE_M * TILE_K], totals[TILE_M * TILE_N];
    BEGIN_KERNEL();
    Place place = locate(args, BLOCK_ID, 1 << 10);
    const int rows = MIN(args->m - place.row, TILE_M), cols = even_out(&place.col, args->n, args->tiles_n, TILE_N, 16);
    const int padded_rows = CEIL_DIV(rows, REGISTER_ROWS) * REGISTER_ROWS;
    for (int row = 0; row < padded_rows; ++row)
        for (int col = 0; col < CEIL_DIV(cols, 16) * 16; ++col) totals[row * TILE_N + col] = 0;
    for (i64 k = place.k_begin; k < place.k_end; k += TILE_K) {
        const int depth = MIN(place.k_end - k, TILE_K);
        for (int row = 0; row < padded_rows; ++row) {
            GLOBAL const INPUT* from = &ELEMENT(INPUT, a, place, place.row + MIN(row, rows - 1), k);
            if (args->a_col == 1) pack_run(a_rows + row * TILE_K, from, depth);
            else for (int d = 0; d < depth; ++d) a_rows[row * TILE_K + d] = WIDEN(INPUT, from[d * args->a_col]);
        }
        add_step(totals, a_rows, &ELEMENT(INPUT, b, place, k, place.col), B_K_MAJOR ? args->b_col : args->b_row, rows, cols, depth);
    }
    for (int row = 0; row < rows; ++row)
        for (int col = 0; col < cols; ++col) deliver(args, place, place.row + row, place.col + col, totals[row * TILE_N + col]);
}
