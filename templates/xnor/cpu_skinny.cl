// XNOR products for CPUs with few rows or few columns. Vectors run along K, so nothing is
// transposed and each operand is read straight from memory, for eight results at a time.
{% include "xnor/cpu_counts.h" %}
{% from "common/cpu.j2" import define_across %}
typedef Words Vector;
{{ define_across("uint", lanes) }}

#define COLUMNS (8 / REGISTER_ROWS)
#define LINES MAX(COLUMNS, REGISTER_ROWS)
#define CHUNKS (LANES / 4)  // in a vector
#define VECTORS_A_BYTE 28  // whose counts, with three chunks more, fit in one
#define EACH_SUM UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) UNROLLED for (int j = 0; j < COLUMNS; ++j)
#define DIFFERENT(at) (VLOAD(0, (GLOBAL const u32*)(a[i] + (at))) ^ VLOAD(0, (GLOBAL const u32*)(b[j] + (at))))

KERNEL(1, 1) {
    SHARED u32 totals[REGISTER_ROWS * TILE_N];
    SHARED i32 thresholds[TILE_N];
    BEGIN_KERNEL();
    const Place place = locate(args, BLOCK_ID);
    const int rows = MIN(args->m - place.row, TILE_M), cols = MIN(args->n - place.col, TILE_N);
    for (int col = 0; PACKED && col < CEIL_DIV(cols, 32) * 32; ++col) thresholds[col] = threshold_of(args, place.col + col);
    u32 signs[REGISTER_ROWS];
    UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) signs[i] = args->length;
    for (int row = 0; row < rows; row += REGISTER_ROWS) {
        GLOBAL const uint4 *a[REGISTER_ROWS], *b[COLUMNS];
        UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) a[i] = (GLOBAL const uint4*)args->a + row_of(args, place.row + row + i).origin;
        for (int col = 0; col < cols; col += COLUMNS) {
            UNROLLED for (int j = 0; j < COLUMNS; ++j) b[j] = column_of(args, place.col + col + j);
            Words sums[8] = {0};
            for (i64 at = 0; at < args->chunks;) {
                Words bytes[8] = {0};
                const i64 end = MIN(at + VECTORS_A_BYTE * CHUNKS, args->chunks);
                ROLLED for (; at + CHUNKS <= end; at += CHUNKS) {
                    // Lines side by side defeat the hardware's prefetcher, so later ones are touched in order.
                    UNROLLED for (int j = 0; j < LINES * CHUNKS; j += LINE_BYTES / 16)
                        PREFETCH((COLUMNS > 1 ? b[0] : a[0]) + LINES * at + j + MAX(LINES * args->chunks, 128));
                    EACH_SUM bytes[i * COLUMNS + j] += ones_in_bytes(DIFFERENT(at));
                }
                ROLLED for (; at < end; ++at)
                    EACH_SUM bytes[i * COLUMNS + j] += ones_in_bytes((Words)(a[i][at] ^ b[j][at]{{ ", (uint4)0" * (lanes // 4 - 1) }}));
                UNROLLED for (int i = 0; i < 8; ++i) {
                    const Words halves = (bytes[i] & 0xff00ffu) + (bytes[i] >> 8 & 0xff00ffu);
                    sums[i] += (halves & 0xffffu) + (halves >> 16);
                }
            }
            const uint8 folded = across(sums);
            EACH_SUM totals[i * TILE_N + col + j] = ((const u32*)&folded)[i * COLUMNS + j];
        }
        store_rows(args, place.row + row, place.col, 0, MIN(rows - row, REGISTER_ROWS), cols, totals, TILE_N, signs, thresholds);
    }
}
