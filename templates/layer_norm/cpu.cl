// Norms for CPUs, forward and backward. One work-item takes a run of rows, a batch at a time.
//
// A row is read in vectors of LANES columns, never more than it has: a ragged end is one more
// vector that ends with the row and overlaps the one before. The statistics of a batch are
// vectors with a lane for each row, so narrow rows share their sums, square roots and divisions.
// Wide rows are summed in chunks. A few very wide rows are cut into shares, and launched twice:
// to measure, then to apply. A result too large for the cache is written past it.
{% set scalar = "double" if acc == "f64" else "float" %}
{% include "layer_norm/cpu_vectors.h" %}
typedef {{ scalar }}8 Real;
{% include "layer_norm/moments.h" %}
{% from "common/cpu.j2" import define_across %}

#define BATCH 8
#define SETS (BACKWARD ? 2 : 4)  // of sums, so that additions overlap
#define CHUNK (128 * LANES)
#define BATCH_ELEMENTS 4096  // at most, so that a batch stays in the cache until it is written
#define OF_ROW(real, i) ((const ACC*)&(real))[i]
// Narrow rows take no loops: a short batch repeats its last row.
#if NARROW_ROWS
#define EACH_ROW UNROLLED for (int i = 0; i < BATCH; ++i)
#define ROW (top + MIN(i, rows - 1))
#else
#define EACH_ROW for (int i = 0; i < rows; ++i)
#define ROW (top + i)
#endif

{{ define_across(scalar, lanes) }}
// Zeroes the lanes of the last vector of `count` columns that the one before it covers too.
DEVICE Vector fresh(Vector value, i64 count) {
    return (Vector)({{ range(lanes) | join(", ") }}) >= (Vector)(ACC)(int)(-count & (LANES - 1)) ? value : (Vector)0;
}

#define PARAMETER(name, column, otherwise) \
    (args->has_##name ? load((GLOBAL STORED*)args->name + (column)) : (Vector)otherwise)
// With a residual, later passes read the rounded sum that the first one stored.
#define VALUES_OF(row) (ADDS && !BACKWARD ? ROW_OF(sum, row) : ROW_OF(x, row))

DEVICE Vector first_read(const Args* args, i64 row, i64 column) {
    if (ADDS && !BACKWARD)
        store(ROW_OF(sum, row) + column, load(ROW_OF(x, row) + column) + load(ROW_OF(addend, row) + column));
    return load(VALUES_OF(row) + column);
}

// These two take at least LANES columns.
DEVICE Sums sums_about(const Args* args, i64 top, int rows, i64 first, int count, Real pivots) {
    Vector each[4][BATCH] = {0};
    EACH_ROW {
        const ACC pivot = OF_ROW(pivots, i);
        Vector sums[SETS][4] = {0};
#define TAKE(set, column, mask) {                                                               \
        const Vector deviation = mask(first_read(args, ROW, column) - pivot, count);            \
        sums[set][0] += deviation, sums[set][1] += deviation * deviation;                       \
        if (BACKWARD) {                                                                         \
            const Vector g = mask(load(ROW_OF(grad, ROW) + (column)) * PARAMETER(weight, column, 1), count); \
            sums[set][2] += g, sums[set][3] += g * deviation;                                   \
        }                                                                                       \
    }
#define WHOLE(value, count) (value)
        const i64 last = first + count - LANES;
        i64 column = first;
        ROLLED for (; !NARROW_ROWS && column + (SETS - 1) * LANES < last; column += SETS * LANES)
            UNROLLED for (int set = 0; set < SETS; ++set) TAKE(set, column + set * LANES, WHOLE)
        UNROLLED for (int set = 0; set < (NARROW_ROWS ? 1 : SETS - 1); ++set)
            if (column + set * LANES < last) TAKE(set, column + set * LANES, WHOLE)
        TAKE(NARROW_ROWS ? 0 : SETS - 1, last, fresh)
        UNROLLED for (int gap = NARROW_ROWS ? 0 : SETS / 2; gap; gap /= 2)
            UNROLLED for (int j = 0; j < 4 * gap; ++j) sums[j / 4][j % 4] += sums[j / 4 + gap][j % 4];
        UNROLLED for (int j = 0; j < 4; ++j) each[j][i] = sums[0][j];
    }
    Sums sums = {across(each[0]), across(each[1])};
#if BACKWARD
    sums.grads = across(each[2]), sums.products = across(each[3]);
#endif
    return sums;
}

// The mean of one vector is nearly always pivot enough, which saves a pass. Where it is further
// than a standard deviation from the chunk's mean, the sums are taken again about that mean.
DEVICE Moments measure_chunk(const Args* args, i64 top, int rows, i64 first, int count) {
    Moments chunk = {(Real)count, (Real)0};
    if (args->centred) {
        Vector heads[BATCH] = {0};
        EACH_ROW heads[i] = first_read(args, ROW, first);
        chunk.pivot = across(heads) * (1 / (ACC)LANES);
    }
    ROLLED for (int turn = 0;; ++turn) {
        const Sums sums = chunk.sums = sums_about(args, top, rows, first, count, chunk.pivot);
        if (NARROW_ROWS || turn || !args->centred) return chunk;
        const Real offset = sums.deviations / chunk.count;
        if (!any(2 * offset * sums.deviations > sums.squares)) return chunk;
        chunk.pivot += offset;
    }
}

DEVICE Moments measure(const Args* args, i64 top, int rows, i64 first, i64 end) {
    Moments moments;
    i64 column = first;
    do {
        const int count = NARROW_ROWS || end - column < 2 * CHUNK ? end - column : CHUNK;
        const Moments chunk = measure_chunk(args, top, rows, column, count);
        moments = column == first ? chunk : merge(moments, chunk);
        column += count;
    } while (!NARROW_ROWS && column < end);
    return moments;
}

DEVICE Vector normalised(const Args* args, i64 row, i64 column, const Statistics* found, int i) {
    return (load(VALUES_OF(row) + column) - OF_ROW(found->pivot, i)) * OF_ROW(found->scale, i) + OF_ROW(found->shift, i);
}

DEVICE Vector result(const Args* args, i64 row, i64 column, const Statistics* found, int i) {
    const Vector y = normalised(args, row, column, found, i), weight = PARAMETER(weight, column, 1);
    if (!BACKWARD) return y * weight + PARAMETER(bias, column, 0);
    const Vector g = load(ROW_OF(grad, row) + column) * weight;
    const Vector dx = g * OF_ROW(found->scale, i) + (y * OF_ROW(found->slope, i) + OF_ROW(found->intercept, i));
    return ADDS ? dx + load(ROW_OF(addend, row) + column) : dx;
}

#define LINE MAX(LINE_BYTES / ITEMSIZE, 2 * LANES)
// The vectors at the ends are read first and written last, since `out` may be an input. Those
// between are aligned. Meanwhile the row `next` comes into the cache.
DEVICE void write_row(const Args* args, i64 row, i64 next, i64 first, i64 end, const Statistics* found, int i) {
    GLOBAL STORED* out = ROW_OF(out, row);
    const Vector head = result(args, row, first, found, i), tail = result(args, row, end - LANES, found, i);
    i64 column = first + 1 + UNTIL_ALIGNED(out + first + 1, LANES);
    ROLLED for (; !NARROW_ROWS && column + LINE < end; column += LINE) {
        UNROLLED for (int j = 0; j < LINE; j += LINE_BYTES / ITEMSIZE) {
            PREFETCH(ROW_OF(x, next) + column + j);
            if (BACKWARD) PREFETCH(ROW_OF(grad, next) + column + j);
            if (ADDS) PREFETCH(ROW_OF(addend, next) + column + j);
        }
        UNROLLED for (int j = 0; j < LINE; j += LANES) store(out + column + j, result(args, row, column + j, found, i));
    }
    ONE_BY_ONE for (; !NARROW_ROWS && column + LANES < end; column += LANES) store(out + column, result(args, row, column, found, i));
    store(out + first, head);
    store(out + end - LANES, tail);
}

#define STREAMS (!BACKWARD && !ADDS && !NARROW_ROWS && ITEMSIZE >= 4)
#if STREAMS
DEVICE bool streams(const Args* args) {
    const bool large = args->rows * args->width * ITEMSIZE >= STREAMED_BYTES && args->width >= 64;
    return large && args->shares == 1 && args->out_pitch == args->width && STREAMS_WELL(args->out, args->x);
}

// Rows that lie end to end go straight to memory, in order and in aligned vectors.
// `seam` joins the end of one row to the start of the next.
DEVICE void stream_row(const Args* args, i64 row, i64 next, const Statistics* found, int i, Vector* seam, bool opens, bool closes) {
    GLOBAL STORED* out = ROW_OF(out, row);
    const i64 width = args->width;
    i64 column = UNTIL_ALIGNED(out, LANES);
    seam[1] = result(args, row, 0, found, i);
    if (opens) store(out, seam[1]);
    else if (column) STREAM(vload{{ lanes }}(0, (ACC*)seam + column), (GLOBAL Vector*)(out + column - LANES));
    ONE_BY_ONE for (; column + LANES <= width; column += LANES) {
        PREFETCH(ROW_OF(x, next) + column);
        STREAM(result(args, row, column, found, i), (GLOBAL Vector*)(out + column));
    }
    seam[0] = result(args, row, width - LANES, found, i);
    if (closes) store(out + width - LANES, seam[0]);
}
#endif

DEVICE void write_rows(const Args* args, i64 top, int rows, i64 begin, i64 bottom, i64 first, i64 end, const Statistics* found, Vector* seam) {
    ROLLED for (int i = 0; i < rows; ++i) {
        const i64 row = top + i, next = MIN(row + rows, bottom - 1);
#if STREAMS
        if (streams(args)) stream_row(args, row, next, found, i, seam, row == begin, row + 1 == bottom);
        else
#endif
        write_row(args, row, next, first, end, found, i);
    }
}

{% set load_wide = "vload%d(0, at)" % lanes if lanes > 1 else "*at" %}
DEVICE void add_to(GLOBAL ACC* at, Vector value) {
    value += {{ load_wide }};
    {{ "vstore%d(value, 0, at)" % lanes if lanes > 1 else "*at = value" }};
}

DEVICE void add_gradients(const Args* args, GLOBAL ACC* partial, i64 top, int rows, i64 first, i64 end, const Statistics* found) {
    for (i64 next = first; next < end; next += LANES) {
        const i64 column = MIN(next, end - LANES);
        Vector dweight = 0, dbias = 0;
        for (int i = 0; i < rows; ++i) {
            const Vector dy = load(ROW_OF(grad, top + i) + column);
            dweight += dy * normalised(args, top + i, column, found, i), dbias += dy;
        }
        if (column < next) dweight = fresh(dweight, end - first), dbias = fresh(dbias, end - first);
        add_to(partial + column, dweight);
        add_to(partial + args->width + column, dbias);
    }
}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const i64 width = args->width, shares = NARROW_ROWS ? 1 : args->shares;
    const i64 group = BLOCK_ID / shares, share = BLOCK_ID % shares;
    const i64 first = share * args->share_width, end = share + 1 < shares ? first + args->share_width : width;
    const i64 begin = group * args->tile_rows, bottom = MIN(begin + args->tile_rows, args->rows);
    GLOBAL Moments* shared_rows = (GLOBAL Moments*)args->moments + group * shares;
    const bool measuring = shares > 1 && !args->parts;
    GLOBAL ACC* partial = (GLOBAL ACC*)args->partials + 2 * group * width;
    for (i64 column = first; BACKWARD && !measuring && column < end; ++column) partial[column] = partial[width + column] = 0;

    const ACC per_column = 1 / (ACC)width;
    const int batch = NARROW_ROWS ? BATCH : MAX(MIN(BATCH_ELEMENTS / width, BATCH), 1 + BACKWARD);
    Vector seam[2];
    for (i64 top = begin; top < bottom; top += batch) {
        const int rows = MIN(bottom - top, batch);
        Moments moments = shares == 1 || measuring ? measure(args, top, rows, first, end) : shared_rows[0];
        if (measuring) {
            shared_rows[share] = moments;
            return;
        }
        for (int other = 1; other < shares; ++other) moments = merge(moments, shared_rows[other]);
        const Statistics found = statistics(args, moments.pivot, moments.sums, per_column);
        if (BACKWARD) add_gradients(args, partial, top, rows, first, end, &found);
        // The usual parameters get a copy of the loop that does not ask for them.
        Args usual = *args;
        usual.has_weight = usual.has_bias = 1;
        if (args->has_weight && (BACKWARD || args->has_bias)) write_rows(&usual, top, rows, begin, bottom, first, end, &found, seam);
        else write_rows(args, top, rows, begin, bottom, first, end, &found, seam);
    }
#if STREAMS
    if (streams(args)) STREAM_FENCE();
#endif

    for (i64 column = first; BACKWARD && args->groups == 1 && column < end; ++column) {
        ((GLOBAL STORED*)args->dweight)[column] = NARROW(STORED, partial[column]);
        if (args->centred) ((GLOBAL STORED*)args->dbias)[column] = NARROW(STORED, partial[width + column]);
    }
}
