// Which tile a block owns, and what happens to a finished sum. Shared by every GEMM kernel.

typedef struct {
    i64 row, col;        // of the tile's corner
    i64 k_begin, k_end;  // this block's share of K
    i64 batch, outer, inner;
    u32 share;
} Place;

#define MATRIX(type, name, place) \
    ((GLOBAL type*)args->name + (place).outer * args->name##_outer + (place).inner * args->name##_inner)
#define ELEMENT(type, name, place, r, c) \
    MATRIX(type, name, place)[(r) * args->name##_row + (c) * args->name##_col]

// In a tensor map, a batch axis that is broadcast has length 1.
#define BATCH_COORDINATES(name, place) \
    (args->name##_inner ? (int)(place).inner : 0), (args->name##_outer ? (int)(place).outer : 0)

DEVICE Place batch_place(const Args* args, i64 batch) {
    Place place;
    place.batch = place.inner = batch;
    place.outer = 0;
    if (batch >= args->inner_batches) {
        place.outer = (u64)batch / (u64)args->inner_batches;
        place.inner = batch - place.outer * args->inner_batches;
    }
    return place;
}

#ifdef TILE_M
// Tiles are numbered down bands of rows, so that the blocks in flight share their inputs in cache.
DEVICE Place locate(const Args* args, u32 block, u32 band) {
    const u32 split = args->split, tiles_m = args->tiles_m, tiles_n = args->tiles_n;
    const u32 in_call = block / split, batch = in_call / (tiles_m * tiles_n);
    const u32 tile = in_call - batch * tiles_m * tiles_n;
    const u32 first_row = tile / (band * tiles_n) * band, rows = MIN(band, tiles_m - first_row);
    const u32 in_band = tile - first_row * tiles_n;
    Place place = batch_place(args, batch);
    place.row = (i64)(first_row + in_band % rows) * TILE_M;
    place.col = (i64)(in_band / rows) * TILE_N;
    place.share = block - in_call * split;
    place.k_begin = place.share * args->k_share;
    place.k_end = MIN(place.k_begin + args->k_share, args->k);
    return place;
}
#endif

DEVICE void prefetch_operands(const Args* args) {
    prefetch_span(args->a, args->a_prefetch);
    prefetch_span(args->b, args->b_prefetch);
}

// Where one share's sum waits for combine.cl.
DEVICE GLOBAL ACC* partial(const Args* args, u32 share, i64 batch, i64 row, i64 col) {
    const i64 line = (share * args->batches + batch) * args->m + row;
    return (GLOBAL ACC*)args->partials + line * args->partial_pitch + col;
}

#if REPAIRS
// Split floats turn infinities, and values near the top of the range, into NaN.
DEVICE ACC plain_sum(const Args* args, Place place, i64 row, i64 col) {
    ACC sum = 0;
    ROLLED for (i64 k = 0; k < args->k && sum == sum; ++k)
        sum = fma(ELEMENT(INPUT, a, place, row, k), ELEMENT(INPUT, b, place, k, col), sum);
    return sum;
}
#endif

#if INTEGER
DEVICE ACC activate(int activation, ACC x) { return activation && x < 0 ? 0 : x; }
#else
#if INPUT_BYTES == 8
#define REAL(x) x
#else
#define REAL(x) x##f
#endif
DEVICE ACC activate(int activation, ACC x) {
    if (activation <= 1) return activation && x < 0 ? 0 : x;
    if (activation == 2) return REAL(0.5) * x * (1 + erf(x * REAL(0.7071067811865476)));
    // (1 + tanh(y)) / 2 is the logistic function of 2y.
    const ACC gate = activation == 3 ? x * (REAL(1.5957691216057308) + REAL(0.07135481627260025) * x * x) : x;
    return x / (1 + exp(-gate));
}
#endif

DEVICE bool is_fused(const Args* args) { return args->has_c | args->has_bias | args->activation; }

DEVICE ACC repaired(const Args* args, Place place, i64 row, i64 col, ACC sum) {
#if REPAIRS
    if (!isfinite(sum)) return plain_sum(args, place, row, col);
#endif
    return sum;
}

DEVICE ACC addend(const Args* args, Place place, i64 row, i64 col) {
    ACC value = 0;
    if (args->has_bias) value = WIDEN(OUTPUT, ELEMENT(OUTPUT, bias, place, row, col));
    if (args->has_c) value += (ACC)args->beta * WIDEN(OUTPUT, ELEMENT(OUTPUT, c, place, row, col));
    return value;
}

DEVICE void store_result(const Args* args, Place place, i64 row, i64 col, ACC sum) {
    ACC value = (ACC)args->alpha * repaired(args, place, row, col, sum);
    if (is_fused(args)) value = activate(args->activation, value + addend(args, place, row, col));
    ELEMENT(OUTPUT, out, place, row, col) = NARROW(OUTPUT, value);
}

// Hands on a block's sum for one element that lies inside the result.
DEVICE void deliver(const Args* args, Place place, i64 row, i64 col, ACC sum) {
    if (args->partial_pitch) *partial(args, place.share, place.batch, row, col) = sum;
    else store_result(args, place, row, col, sum);
}
