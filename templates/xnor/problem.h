// What every XNOR kernel shares: where its tile lies, and how results are written.
//
// Rows of A and columns of B are runs of 16-byte chunks, in which a set bit is -1 and padding is 0.
// A dot product is the number of signs, less twice the number that differ. Under CONV a row of A
// is an output pixel, whose chunks are gathered from the input pixels under each tap in turn.

#if CUDA
#define POPCOUNT(x) __popc(x)
#define ZERO_CHUNK make_uint4(0, 0, 0, 0)
#else
#define POPCOUNT(x) popcount(x)
#define ZERO_CHUNK ((uint4)0)
#endif

#if INT16
typedef i16 Number;
#else
typedef i32 Number;
#endif

typedef struct {
    i64 row, col;
    int share, begin, end;  // this block's part of K, in chunks
} Place;

DEVICE Place locate(const Args* args, u32 block) {
    const u32 split = args->split, tile = block / split;
    // Neighbours share a tile of the larger operand, so that it is read from memory once.
    const bool across = args->across;
    const u32 minor = across ? args->tiles_n : args->tiles_m, slow = tile / minor, fast = tile - slow * minor;
    Place place;
    place.row = (i64)(across ? slow : fast) * TILE_M;
    place.col = (i64)(across ? fast : slow) * TILE_N;
    place.share = block - tile * split;
    place.begin = place.share * (int)args->share_chunks;
    place.end = MIN(place.begin + (int)args->share_chunks, (int)args->chunks);
    return place;
}

// The host gives large operands a size of 0 here.
DEVICE void prefetch_operands(const Args* args) {
    if (THREAD_ID < 2) { prefetch_span(THREAD_ID ? args->b : args->a, 16 * (THREAD_ID ? args->b_prefetch : args->a_prefetch)); }
}

// A row of A: under CONV, the input pixel of its first tap, which may lie in the padding.
typedef struct { i64 origin; int y, x; } Row;
// A chunk of any row, relative to that origin.
typedef struct { i64 offset; int y, x; } Tap;

// Rows and columns past the end repeat the last one.
DEVICE Row row_of(const Args* args, i64 index) {
    index = MIN(index, args->m - 1);
    Row row = {index * args->chunks, 0, 0};
#if CONV
    const i64 image = index / args->pixels, pixel = index - image * args->pixels, y = pixel / args->out_width;
    row.y = y * args->stride_y - args->padding_y;
    row.x = (pixel - y * args->out_width) * args->stride_x - args->padding_x;
    row.origin = ((image * args->height + row.y) * args->width + row.x) * args->tap_chunks;
#endif
    return row;
}

DEVICE GLOBAL const uint4* column_of(const Args* args, i64 index) {
    return (GLOBAL const uint4*)args->b + MIN(index, args->n - 1) * args->chunks;
}

DEVICE Tap tap_of(const Args* args, int chunk) {
    Tap tap = {chunk, 0, 0};
#if CONV
    const int number = chunk / (int)args->tap_chunks, line = number / (int)args->taps_x;
    tap.y = line * args->dilation_y;
    tap.x = (number - line * args->taps_x) * args->dilation_x;
    tap.offset = (tap.y * args->width + tap.x - number) * args->tap_chunks + chunk;
#endif
    return tap;
}

DEVICE bool inside(const Args* args, Row row, Tap tap) {
    return !CONV || ((u32)(row.y + tap.y) < (u32)args->height && (u32)(row.x + tap.x) < (u32)args->width);
}

DEVICE uint4 chunk_of(const Args* args, Row row, Tap tap) {
    return ((GLOBAL const uint4*)args->a)[row.origin + tap.offset];
}

// The signs in a row that are not padding. The first share of K accounts for all of them.
DEVICE u32 signs_in(const Args* args, Row row, int share) {
    u32 lines = !CONV, columns = !CONV;
#if CONV
    for (int i = 0; i < args->taps_y; ++i) lines += (u32)(row.y + i * args->dilation_y) < (u32)args->height;
    for (int i = 0; i < args->taps_x; ++i) columns += (u32)(row.x + i * args->dilation_x) < (u32)args->width;
#endif
    return share ? 0 : lines * columns * (u32)args->length;
}

DEVICE u32 differences(uint4 a, uint4 b) {
    return POPCOUNT(a.x ^ b.x) + POPCOUNT(a.y ^ b.y) + POPCOUNT(a.z ^ b.z) + POPCOUNT(a.w ^ b.w);
}

DEVICE i32 threshold_of(const Args* args, i64 col) {
    if (!args->has_thresholds) return args->threshold;
    return ((GLOBAL const i32*)args->thresholds)[MIN(col, args->n - 1) * args->threshold_stride];
}

DEVICE GLOBAL Number* result_at(const Args* args, i64 row, i64 col, int share) {
    const i64 image = CONV ? row / args->pixels : 0;
    const i64 start = share * args->out_share + image * args->out_image;
    return (GLOBAL Number*)args->out + start + (row - image * args->pixels) * args->out_row + col * args->out_col;
}

// Clears the bits of a word of packed output that lie past the last column.
DEVICE u32 trimmed(const Args* args, i64 col, u32 bits) {
    const i64 left = args->n - col;
    return left >= 32 ? bits : left > 0 ? bits & ((1u << left) - 1) : 0;
}

// The last word of a row brings the row's padding with it.
DEVICE void store_word(const Args* args, i64 row, i64 col, u32 bits) {
    GLOBAL u32* words = (GLOBAL u32*)args->out + row * args->out_row;
    words[col / 32] = trimmed(args, col, bits);
    if (col + 32 >= args->n)
        for (i64 word = col / 32 + 1; word < args->out_row; ++word) words[word] = 0;
}
