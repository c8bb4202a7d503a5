// float32 and float64 GEMM for CPUs that packs only B. It wins small products, batches of them,
// and those with few columns or a short K, where packing A would cost as much as using it.
//
// A work-item holds its whole share of K for its columns of B. A is read where it lies, in any
// strides, a value at a time, so each register tile is summed in one go and written once.
{% include "gemm/epilogue.h" %}
#define SUMS_SPACE
{% include "gemm/cpu_vectors.h" %}
{% include "gemm/cpu_pack.h" %}

#define EACH_ROW UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i)
#define EACH_SUM EACH_ROW UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) if (j < vectors)
#define STEP(left) { EACH_SUM sums[i][j] += left * b[j]; b += REGISTER_VECTORS; }

// Writes a tile to `corner` if that is given, and otherwise to `edge`. Rows past its `height`
// repeat the last one.
DEVICE void multiply(const Args* args, const int vectors, GLOBAL const INPUT* a, LOCAL const Vector* b, int height, int width, int depth,
                     GLOBAL ACC* corner, Vector* edge) {
    Vector sums[REGISTER_ROWS][REGISTER_VECTORS] = {{0}};
    GLOBAL const INPUT* lines[REGISTER_ROWS];
#if A_K_MAJOR
    EACH_ROW lines[i] = i ? lines[i - 1] + (i < height ? args->a_row : 0) : a;
    ROLLED for (; depth >= 4 && args->a_col == 1; depth -= 4) {
        UNROLLED for (int d = 0; d < 4; ++d) STEP(lines[i][d])
        EACH_ROW lines[i] += 4;
    }
#else
    if (height == REGISTER_ROWS && args->a_row == 1)
        ROLLED for (; depth >= 2; depth -= 2) UNROLLED for (int d = 0; d < 2; ++d, a += args->a_col) {
            PREFETCH(a + 2 * LINE_BYTES / INPUT_BYTES);
            STEP(a[i])
        }
    EACH_ROW lines[i] = i ? lines[i - 1] + (i < height ? args->a_row : 0) : a;
#endif
    ROLLED for (i64 at = 0; depth > 0; --depth, at += args->a_col) STEP(lines[i][at])

    if (!corner) {
        EACH_SUM edge[i * REGISTER_VECTORS + j] = sums[i][j];
    } else if (height == REGISTER_ROWS && width == vectors * LANES) {
        EACH_SUM STORE_VECTOR(sums[i][j], corner + i * args->out_row + j * LANES);
    } else {
        GLOBAL ACC* to[REGISTER_ROWS];
        EACH_ROW to[i] = i ? to[i - 1] + (i < height ? args->out_row : 0) : corner;
        EACH_SUM if (j + 1 < vectors) STORE_VECTOR(sums[i][j], to[i] + j * LANES);
        int done = (vectors - 1) * LANES;
        const int rest = width - done;
{% for part in (16, 8, 4, 2, 1) if part <= lanes %}
        if (rest & {{ part }}) {
{% set digits = "0123456789abcdef" %}
            EACH_ROW {{ "vstore%d(sums[i][vectors - 1].s%s, 0, to[i] + done)" % (part, digits[:part]) if part > 1 else "to[i][done] = sums[i][vectors - 1].s0" }};
            EACH_ROW sums[i][vectors - 1] = sums[i][vectors - 1].s{{ digits[part:lanes] ~ digits[:part] }};
            done += {{ part }};
        }
{% endfor %}
    }
}

KERNEL(1, 1) {
    SHARED ACC panels[HELD];
    BEGIN_KERNEL();
    const bool plain = !args->partial_pitch && !is_fused(args) && args->alpha == 1 && args->out_col == 1;
    EACH_PIECE {
        int rows, cols;
        const Place place = place_of(args, piece, 1, REGISTER_ROWS, PANEL, &rows, &cols);
        const int depth = place.k_end - place.k_begin;
        pack_b(panels, &ELEMENT(INPUT, b, place, place.k_begin, place.col), args->b_col, args->b_row, cols, depth);
        GLOBAL const INPUT* a = &ELEMENT(INPUT, a, place, place.row, place.k_begin);
        GLOBAL ACC* out = &ELEMENT(ACC, out, place, place.row, place.col);
        for (int row = 0; row < rows; row += REGISTER_ROWS, a += REGISTER_ROWS * args->a_row, out += REGISTER_ROWS * args->out_row)
            for (int col = 0; col < cols; col += PANEL) {
                const int height = MIN(rows - row, REGISTER_ROWS), width = MIN(cols - col, PANEL);
                if (args->prefetches) prefetch_tile(out + col + LEAD + (col + LEAD < cols ? 0 : REGISTER_ROWS * args->out_row - cols), args->out_row);
                Vector edge[REGISTER_ROWS * REGISTER_VECTORS];
#define MULTIPLY(vectors) multiply(args, vectors, a, (LOCAL const Vector*)(panels + col * WHOLE_RUNS(depth)), height, width, depth, plain ? out + col : 0, edge)
                {% for vectors in range(register_vectors, 1, -1) %}if (width > {{ vectors - 1 }} * LANES) MULTIPLY({{ vectors }}); else {% endfor %}MULTIPLY(1);
                ROLLED for (int i = 0; !plain && i < height; ++i)
                    deliver_row(args, &place, place.row + row + i, place.col + col, width, (const ACC*)(edge + i * REGISTER_VECTORS));
            }
    }
}
