// GEMM for CPUs with few rows, down to one. B is read once, straight from memory and along its
// contiguous axis, so this runs at memory speed where packing B would double the work. For few
// columns the host transposes the problem. A ragged end is one more vector, which overlaps the one
// before it.
{% include "gemm/epilogue.h" %}
#define SUMS_SPACE LOCAL
{% include "gemm/cpu_vectors.h" %}
{% from "common/cpu.j2" import define_across %}
{% set scalar = {"f32": "float", "f64": "double", "i32": "int"}[acc] %}

// The lanes of the last vector of `count` values that no earlier vector covers.
DEVICE Factors fresh(Factors value, int count) {
    return (Factors)({{ range(lanes) | join(", ") }}) >= (Factors)(Factor)(-count & (LANES - 1)) ? value : (Factors)0;
}

DEVICE void add_scalars(LOCAL ACC* totals, LOCAL const Factor* a, GLOBAL const INPUT* b, i64 k_stride, i64 col_stride, int rows, int cols, int depth) {
    for (int row = 0; row < rows; ++row)
        for (int col = 0; col < cols; ++col) {
            Factor sums[4] = {0};
            int d = 0;
            ROLLED for (; d + 4 <= depth; d += 4)
                UNROLLED for (int e = 0; e < 4; ++e) sums[e] += a[row * A_PITCH + d + e] * load_1(b + (d + e) * k_stride + col * col_stride);
            ROLLED for (; d < depth; ++d) sums[0] += a[row * A_PITCH + d] * load_1(b + d * k_stride + col * col_stride);
            totals[row * TILE_N + col] += ((ACC)sums[0] + (ACC)sums[1]) + ((ACC)sums[2] + (ACC)sums[3]);
        }
}

#if B_K_MAJOR
// Inner products, REGISTER_ROWS x COLUMNS at a time.
#define COLUMNS (8 / REGISTER_ROWS)
#define EACH_SUM UNROLLED for (int j = 0; j < COLUMNS; ++j) UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i)
{{ define_across(scalar, lanes) }}

DEVICE void add_step(LOCAL ACC* totals, LOCAL const Factor* a, GLOBAL const INPUT* b, i64 pitch, int rows, int cols, int depth) {
    if (depth < LANES) return add_scalars(totals, a, b, 1, pitch, rows, cols, depth);
    for (int col = 0; col < cols; col += COLUMNS) {
        GLOBAL const INPUT* lines[COLUMNS];
        UNROLLED for (int j = 0; j < COLUMNS; ++j) lines[j] = b + MIN(col + j, cols - 1) * pitch;
        for (int row = 0; row < rows; row += REGISTER_ROWS) {
            LOCAL const Factor* left = a + row * A_PITCH;
            Factors sums[REGISTER_ROWS * COLUMNS] = {0};
            const i64 last = depth - LANES;
            ROLLED for (i64 d = 0; d < last; d += LANES) {
                if (REGISTER_ROWS > 1) UNROLLED for (int j = 0; j < COLUMNS; ++j) PREFETCH(lines[j] + d + COLUMNS * pitch);
                EACH_SUM sums[i * COLUMNS + j] += LOAD_VECTOR(left + i * A_PITCH + d) * load_wide(lines[j] + d);
            }
            EACH_SUM sums[i * COLUMNS + j] += fresh(LOAD_VECTOR(left + i * A_PITCH + last), depth) * fresh(load_wide(lines[j] + last), depth);
            Vector wide[8];
            UNROLLED for (int i = 0; i < 8; ++i) wide[i] = AS_SUMS(sums[i]);
            const {{ scalar }}8 folded = across(wide);
            EACH_SUM totals[(row + i) * TILE_N + col + j] += ((const ACC*)&folded)[i * COLUMNS + j];
        }
    }
}
#else
// Adds `count` rows of B, times their columns of A, to one vector of every row's totals.
DEVICE void add_rows(LOCAL ACC* totals, LOCAL const Factor* a, GLOBAL const INPUT* b, i64 pitch, int rows, const int count) {
    Factors right[8];
    UNROLLED for (int e = 0; e < 8; ++e) if (e < count) right[e] = load_wide(b + e * pitch);
    ROLLED for (int row = 0; row < MIN(rows, TILE_M); ++row) {
        Factors halves[2] = {0};
        UNROLLED for (int e = 0; e < 8; ++e) if (e < count) halves[e % 2] += a[row * A_PITCH + e] * right[e];
        *(LOCAL Vector*)(totals + row * TILE_N) += AS_SUMS(halves[0] + halves[1]);
    }
}

DEVICE void add_step(LOCAL ACC* totals, LOCAL const Factor* a, GLOBAL const INPUT* b, i64 pitch, int rows, int cols, int depth) {
    int d = 0;
    if (cols < LANES) {
        // A vector runs on into later rows of B, so the last of those go one by one.
        for (; pitch > 0 && d + 8 + LANES <= depth; d += 8) add_rows(totals, a + d, b + d * pitch, pitch, rows, 8);
        return add_scalars(totals, a + d, b + d * pitch, pitch, 1, rows, cols, depth - d);
    }
    for (; d + 8 <= depth; d += 8)
        for (int col = 0; col < cols; col += LANES) {
            // Short runs defeat the hardware's prefetcher.
            if (TILE_M > 1 || cols * INPUT_BYTES < 4096) UNROLLED for (int e = 0; e < 8; ++e) PREFETCH(b + (d + e + 8) * pitch + col);
            add_rows(totals + col, a + d, b + d * pitch + MIN(col, cols - LANES), pitch, rows, 8);
        }
    for (; d < depth; ++d)
        for (int col = 0; col < cols; col += LANES) add_rows(totals + col, a + d, b + d * pitch + MIN(col, cols - LANES), pitch, rows, 1);
}
#endif

DEVICE void multiply_piece(const Args* args, u32 piece, LOCAL Factor* a_rows, LOCAL ACC* totals) {
    int rows, cols;
    const Place place = place_of(args, piece, 1 << 10, 1, 16, &rows, &cols);
    const int padded_rows = CEIL_DIV(rows, REGISTER_ROWS) * REGISTER_ROWS;
    for (int row = 0; row < padded_rows; ++row)
        for (int col = 0; col < CEIL_DIV(cols, 16) * 16; col += LANES) *(LOCAL Vector*)(totals + row * TILE_N + col) = 0;
    for (i64 k = place.k_begin; k < place.k_end; k += TILE_K) {
        const int depth = MIN(place.k_end - k, TILE_K);
        for (int row = 0; row < padded_rows; ++row) {
            GLOBAL const INPUT* from = &ELEMENT(INPUT, a, place, place.row + MIN(row, rows - 1), k);
            int d = 0;
            if (args->a_col == 1) ROLLED for (; d + LANES <= depth; d += LANES) STORE_VECTOR(load_wide(from + d), a_rows + row * A_PITCH + d);
            ONE_BY_ONE for (; d < depth; ++d) a_rows[row * A_PITCH + d] = load_1(from + d * args->a_col);
        }
        add_step(totals, a_rows, &ELEMENT(INPUT, b, place, k, place.col), B_K_MAJOR ? args->b_col : args->b_row, rows, cols, depth);
    }
    for (int row = 0; row < rows; ++row) {
        LOCAL ACC* sums = totals + row * TILE_N;
        if (!B_K_MAJOR && cols > LANES && cols % LANES) STORE_VECTOR(LOAD_VECTOR(sums + (cols & -LANES)), sums + cols - LANES);
        deliver_row(args, &place, place.row + row, place.col, cols, sums);
    }
}

KERNEL(1, 1) {
    SHARED Factor a_rows[TILE_M * A_PITCH];
    SHARED ACC totals[TILE_M * TILE_N];
    BEGIN_KERNEL();
    EACH_PIECE multiply_piece(args, piece, a_rows, totals);
}
