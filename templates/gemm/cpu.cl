// GEMM for CPUs, in any dtype and strides. One work-item computes a block of the result, whose
// size the host fits to the problem and the threads. It wins all but the thinnest shapes.
//
// For each step of K, the block's part of one operand is packed and held in the L2 cache, and the
// other streams past it a strip at a time. A panel of each meets in REGISTER_ROWS x
// REGISTER_VECTORS vector registers, and that loop also prefetches what is packed next. Holding B
// writes the result along its rows, which suits a short K; holding A asks less of the L2 cache.
// Running sums are kept IN_RESULT where it has their type, and otherwise in TOTALS local values.
{% include "gemm/epilogue.h" %}
#if IN_RESULT
#define SUMS_SPACE GLOBAL
#else
#define SUMS_SPACE LOCAL
#endif
{% include "gemm/cpu_vectors.h" %}
{% include "gemm/cpu_pack.h" %}

// Adds the product of two panels to `corner`, or at first stores it. If it does not all lie within
// `rows` x `cols`, it is left in `edge` instead, and the result is false.
DEVICE bool multiply(const int vectors, LOCAL const Factor* a, LOCAL const Factors* b, int depth, Ahead* strip, Ahead* held,
                     SUMS_SPACE ACC* corner, i64 pitch, int rows, int cols, bool adds, Vector* edge) {
    Factors products[REGISTER_ROWS][REGISTER_VECTORS] = {{0}};
#define EACH_SUM UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j) if (j < vectors)
    // Only whole panels are worth the time to compile unrolled.
    if (vectors == REGISTER_VECTORS)
        ROLLED for (; depth >= RUN; depth -= RUN, a += RUN * REGISTER_ROWS) {
            step_ahead(strip);
            UNROLLED for (int d = 0; d < RUN; ++d, b += REGISTER_VECTORS) {
                if (d == RUN / 2) step_ahead(held);
                EACH_SUM products[i][j] += a[A_INDEX(i, d)] * b[j];
            }
        }
    ROLLED for (; depth > 0; depth -= RUN, a += RUN * REGISTER_ROWS) {
        step_ahead(strip), step_ahead(held);
        LOCAL const Factor* column = a;
        ROLLED for (int left = MIN(depth, RUN); left; --left, column += A_INDEX(0, 1), b += REGISTER_VECTORS)
            EACH_SUM products[i][j] += column[A_INDEX(i, 0)] * b[j];
    }

    Vector sums[REGISTER_ROWS][REGISTER_VECTORS];
    EACH_SUM sums[i][j] = AS_SUMS(products[i][j]);
    if (__builtin_expect(rows >= REGISTER_ROWS && cols >= vectors * LANES, 1)) {
        if (adds) EACH_SUM sums[i][j] += LOAD_VECTOR(corner + i * pitch + j * LANES);
        EACH_SUM STORE_VECTOR(sums[i][j], corner + i * pitch + j * LANES);
        return true;
    }
    EACH_SUM edge[i * REGISTER_VECTORS + j] = sums[i][j];
    return false;
}

DEVICE void add_edge(const Vector* edge, SUMS_SPACE ACC* corner, i64 pitch, int rows, int cols, bool adds) {
    ROLLED for (int i = 0; i < rows; ++i, corner += pitch, edge += REGISTER_VECTORS) {
        int j = 0;
        ROLLED for (; j + LANES <= cols; j += LANES)
            STORE_VECTOR(adds ? LOAD_VECTOR(corner + j) + edge[j / LANES] : edge[j / LANES], corner + j);
        ONE_BY_ONE for (; j < cols; ++j) corner[j] = adds ? corner[j] + ((const ACC*)edge)[j] : ((const ACC*)edge)[j];
    }
}

// Every panel of A by every panel of B, with those of the held operand innermost.
DEVICE void multiply_strip(LOCAL const Factor* a, LOCAL const Factor* b, int rows, int cols, int depth,
                           SUMS_SPACE ACC* totals, i64 pitch, bool adds, Ahead* aheads) {
    Ahead strip = aheads[0], held = aheads[1];
    const i64 padded = WHOLE_RUNS(depth);
    for (i64 outer = 0; outer < (HOLDS_A ? cols : rows); outer += HOLDS_A ? PANEL : REGISTER_ROWS)
        for (i64 inner = 0; inner < (HOLDS_A ? rows : cols); inner += HOLDS_A ? REGISTER_ROWS : PANEL) {
            const i64 row = HOLDS_A ? inner : outer, col = HOLDS_A ? outer : inner;
            SUMS_SPACE ACC* corner = totals + row * pitch + col;
#if IN_RESULT && HOLDS_A
            prefetch_tile(corner, pitch);
            UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i) PREFETCH(corner + i * pitch);
#elif IN_RESULT
            prefetch_tile(corner + LEAD + (col + LEAD < cols ? 0 : REGISTER_ROWS * pitch - cols), pitch);
#endif
            Vector edge[REGISTER_ROWS * REGISTER_VECTORS];
#define MULTIPLY(vectors) multiply(vectors, a + row * padded, (LOCAL const Factors*)(b + col * padded), depth, &strip, &held, corner, pitch, rows - row, cols - col, adds, edge)
            if (!({% for vectors in range(register_vectors, 1, -1) %}cols - col > {{ vectors - 1 }} * LANES ? MULTIPLY({{ vectors }}) : {% endfor %}MULTIPLY(1)))
                add_edge(edge, corner, pitch, MIN(rows - row, REGISTER_ROWS), MIN(cols - col, PANEL), adds);
        }
    aheads[1].at = held.at;
}

// One operand's part of the block.
typedef struct { GLOBAL const INPUT* corner; i64 line_stride, k_stride; int lines; bool k_major; } Side;

DEVICE Ahead ahead_in(Side side, int line, int lines, i64 k, int depth, u32 steps) {
    GLOBAL const INPUT* start = side.corner + line * side.line_stride + k * side.k_stride;
    const int runs = depth <= 0 ? 0 : side.k_major ? lines : depth, length = side.k_major ? depth : lines;
    const i64 pitch = side.k_major ? side.line_stride : side.k_stride;
    return pitch == length ? plan_ahead(start, 0, 1, runs * length * INPUT_BYTES, steps)
                           : plan_ahead(start, pitch * INPUT_BYTES, runs, length * INPUT_BYTES, steps);
}

KERNEL(1, 1) {
    SHARED Factor held_panels[HELD], strip_panels[STRIP * TILE_K];
    SHARED ACC own_totals[IN_RESULT ? 1 : TOTALS];
    BEGIN_KERNEL();
    int rows, cols;
    const Place place = place_of(args, BLOCK_ID, 1, REGISTER_ROWS, PANEL, &rows, &cols);
    const Side a = {&ELEMENT(INPUT, a, place, place.row, 0), args->a_row, args->a_col, rows, A_K_MAJOR};
    const Side b = {&ELEMENT(INPUT, b, place, 0, place.col), args->b_col, args->b_row, cols, B_K_MAJOR};
    const Side held = HOLDS_A ? a : b, streamed = HOLDS_A ? b : a;
#if IN_RESULT
    const i64 pitch = args->partial_pitch ? args->partial_pitch : args->out_row;
    GLOBAL ACC* totals = args->partial_pitch ? partial(args, place.share, place.batch, place.row, place.col)
                                             : &ELEMENT(ACC, out, place, place.row, place.col);
    const bool delivers = !args->partial_pitch && (is_fused(args) || args->alpha != 1);
#else
    const i64 pitch = CEIL_DIV(cols, PANEL) * PANEL;
    LOCAL ACC* totals = own_totals;
    const bool delivers = true;
#endif
    const u32 held_count = CEIL_DIV(held.lines, HOLDS_A ? REGISTER_ROWS : PANEL), streamed_panel = HOLDS_A ? PANEL : REGISTER_ROWS;

    i64 k = place.k_begin;
    do {
        const int depth = MIN(place.k_end - k, args->step), next_depth = MIN(place.k_end - k - depth, args->step);
        const u32 turns = held_count * (depth / RUN);  // of the inner loop, for each streamed panel
        {{ "pack_a" if holds_a else "pack_b" }}(held_panels, held.corner + k * held.k_stride, held.line_stride, held.k_stride, held.lines, depth);
        Ahead aheads[2];
        aheads[1] = ahead_in(held, 0, held.lines, k + depth, next_depth, turns * CEIL_DIV(streamed.lines, streamed_panel));
        for (int first = 0; first < streamed.lines; first += STRIP) {
            const int lines = MIN(streamed.lines - first, STRIP), next = first + STRIP < streamed.lines ? first + STRIP : 0;
            {{ "pack_b" if holds_a else "pack_a" }}(strip_panels, streamed.corner + first * streamed.line_stride + k * streamed.k_stride, streamed.line_stride, streamed.k_stride, lines, depth);
            aheads[0] = ahead_in(streamed, next, MIN(streamed.lines - next, STRIP), next ? k : k + depth, next ? depth : next_depth, turns * CEIL_DIV(lines, streamed_panel));
            const int top = HOLDS_A ? 0 : first, left = HOLDS_A ? first : 0, height = HOLDS_A ? rows : lines, width = HOLDS_A ? lines : cols;
            multiply_strip(HOLDS_A ? held_panels : strip_panels, HOLDS_A ? strip_panels : held_panels, height, width, depth,
                           totals + top * pitch + left, pitch, k > place.k_begin, aheads);
            for (int row = top; delivers && !next_depth && row < top + height; ++row)
                deliver_row(args, &place, place.row + row, place.col + left, width, totals + row * pitch + left);
        }
    } while ((k += args->step) < place.k_end);
}
