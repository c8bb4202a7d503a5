// A GPU thread's VALUES columns of a row: PIECES runs of VECTOR elements, evenly spaced.
typedef ACC Real;
{% include "layer_norm/moments.h" %}
{% include "common/block_reduce.h" %}

#define PIECES (VALUES / VECTOR)
#if CUDA
#define ALIGNED(bytes) __align__(bytes)
#else
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

#if ITEMSIZE == 2 && VECTOR > 1
// Kept as whole words, or the compiler would give each 16-bit value a register.
typedef struct ALIGNED(VECTOR * 2) { u32 at[VECTOR / 2]; } Piece;
#define GET(piece, j) WIDEN(STORED, (u16)((piece).at[(j) / 2] >> (j) % 2 * 16))
#define PUT(piece, j, value) \
    (piece).at[(j) / 2] = ((j) % 2 ? (piece).at[(j) / 2] : 0) | (u32)NARROW(STORED, value) << (j) % 2 * 16
#else
typedef struct ALIGNED(VECTOR * ITEMSIZE) { STORED at[VECTOR]; } Piece;
#define GET(piece, j) WIDEN(STORED, (piece).at[j])
#define PUT(piece, j, value) (piece).at[j] = NARROW(STORED, value)
#endif

// TEAM threads of a block share a row. `left` counts the columns from a thread's first one to the
// row's end, and the first SURE_VALUES values lie inside every row that the kernel is given.
#define TEAM (1 << TEAM_LOG2)
#define EACH_PIECE UNROLLED for (int i = 0; i < PIECES; ++i)
#define EACH_VALUE UNROLLED for (int j = 0; j < VECTOR; ++j)
#define INSIDE(left) ((i + 1) * VECTOR <= SURE_VALUES || i * TEAM * VECTOR < (left))
#define PIECE_AT(space, first) ((space Piece*)(first))[i * TEAM]

DEVICE Piece filled(ACC value) {
    Piece piece;
    EACH_VALUE PUT(piece, j, value);
    return piece;
}

#define LOAD_PIECES(to, space, first, left, present, otherwise)          \
    EACH_PIECE {                                                         \
        to[i] = filled(otherwise);                                       \
        if ((present) && INSIDE(left)) to[i] = PIECE_AT(space, first);   \
    }

// The sum is rounded, so that the result is the norm of the sum that the caller gets back.
DEVICE void add_residual(Piece* x, const Piece* residual) {
    EACH_PIECE {
        Piece sum;
        EACH_VALUE PUT(sum, j, GET(x[i], j) + GET(residual[i], j));
        x[i] = sum;
    }
}

DEVICE ACC total_of(const Piece* x) {
    ACC total = 0;
    EACH_PIECE {
        ACC part = GET(x[i], 0);
        EACH_VALUE if (j) part += GET(x[i], j);
        total = i ? total + part : part;
    }
    return total;
}

DEVICE Sums sums_about(const Args* args, ACC pivot, const Piece* x, const Piece* grad, const Piece* weight, int left) {
    Sums sums = {0};
    EACH_PIECE if (INSIDE(left)) EACH_VALUE {
        const ACC deviation = GET(x[i], j) - pivot;
        sums.deviations += deviation, sums.squares += deviation * deviation;
#if BACKWARD
        const ACC g = GET(grad[i], j) * GET(weight[i], j);
        sums.grads += g, sums.products += g * deviation;
#endif
    }
    return sums;
}

DEFINE_GROUP_REDUCE(group_total, ACC, ADD)
#if CUDA
DEVICE Sums operator+(Sums a, Sums b) { return add_sums(a, b); }
DEFINE_GROUP_REDUCE(group_sums, Sums, ADD)
#else
DEFINE_GROUP_REDUCE(group_sums, Sums, add_sums)
#endif

// Merges the parts held by `lanes` threads: first a pivot is agreed on, then all sum about it.
DEVICE Moments group_merge(Moments part, int lanes, LOCAL Sums* exchange) {
    Sums totals = {part.count * part.pivot, part.count};
    totals = group_sums(totals, lanes, exchange);
    Moments whole = {totals.squares, totals.deviations / totals.squares};
    whole.sums = group_sums(about(part, whole.pivot), lanes, exchange);
    return whole;
}

// Asks for the `columns` of a team to be brought into the last-level cache.
DEVICE void prefetch_columns(GLOBAL STORED* first, int columns, int team, int values) {
#if CUDA
    const int step = MIN(32 / ITEMSIZE, values);
    UNROLLED for (int i = 0; i < CEIL_DIV(values, step); ++i) {
        const int column = (i * team + (THREAD_ID & (team - 1))) * step;
        if (column < columns) prefetch_line(first + column);
    }
#endif
}
