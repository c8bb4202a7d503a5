// A tile of 4- or 8-byte values with 128 bytes of K, laid out as TMA swizzles it: one box if it is
// K-major, and otherwise a box for each TILE_K lines. A line is a row of A or a column of B.
template <bool K_MAJOR, int EXTENT>
struct SwizzledTile {
    static constexpr int BYTES = EXTENT * 128, BOX_BYTES = TILE_K * 128;

    // Flipping bits of `line` or `k` flips the same bits of the result, whatever their values.
    DEVICE static u32 offset(int line, int k) {
        if (K_MAJOR) return swizzled<128>(line * 128 + k * INPUT_BYTES);
        return line / TILE_K * BOX_BYTES + swizzled<128>(k * 128 + line % TILE_K * INPUT_BYTES);
    }

    // The value at this offset, where K is even, and its neighbour along K.
    DEVICE static Pack<INPUT, 2> pair(const char* tile, u32 at) {
        if (K_MAJOR) return *(const Pack<INPUT, 2>*)(tile + at);
        return {*(const INPUT*)(tile + at), *(const INPUT*)(tile + (at ^ offset(0, 1)))};
    }

    DEVICE static void load(u32 tile, const TensorMap* map, u32 barrier, int line, int k, int inner, int outer) {
        if (K_MAJOR) load_box(tile, map, barrier, k, line, inner, outer);
        else UNROLLED for (int i = 0; i < EXTENT; i += TILE_K) load_box(tile + i * 128, map, barrier, line + i, k, inner, outer);
    }

    // Where TMA cannot read the operand, a whole warpgroup copies it, one value at a time. Lanes
    // run along a box's rows, and a thread's rows in a box are ROWS apart.
    static constexpr int ROWS = 128 / TILE_K;
    const INPUT* next;
    int lines;
    DEVICE static int x() { return threadIdx.x % TILE_K; }
    DEVICE static int y() { return threadIdx.x / TILE_K; }

    DEVICE SwizzledTile(const INPUT* corner, i64 line_stride, i64 k_stride, int lines_left)
        : next(corner + (K_MAJOR ? y() : x()) * line_stride + (K_MAJOR ? x() : y()) * k_stride), lines(lines_left - (K_MAJOR ? y() : x())) {}

    DEVICE void copy(u32 tile, i64 line_stride, i64 k_stride, int depth) {
        depth -= K_MAJOR ? x() : y();
        const u32 even = tile + swizzled<128>(y() * 128 + x() * INPUT_BYTES);
        const u32 odd = ROWS % 8 ? even ^ 64 : even;  // the swizzle repeats every 8 rows
        const INPUT* from = next;
        if (K_MAJOR) {
            const int rows = depth > 0 ? lines : 0;
            UNROLLED for (int row = 0; row < EXTENT; row += ROWS, from += ROWS * line_stride)
                copy_async<INPUT_BYTES>((row % 8 ? odd : even) + row * 128, from, row < rows ? INPUT_BYTES : 0);
        } else UNROLLED for (int row = 0; row < TILE_K; row += ROWS, from += ROWS * k_stride) {
            const int cols = row < depth ? lines : 0;
            const INPUT* in_box = from;
            UNROLLED for (int box = 0; box < EXTENT; box += TILE_K, in_box += TILE_K * line_stride)
                copy_async<INPUT_BYTES>((row % 8 ? odd : even) + (box + row) * 128, in_box, box < cols ? INPUT_BYTES : 0);
        }
        next += TILE_K * k_stride;
    }
};

// Hides how a value was made, or the compiler would make it again for each use.
DEVICE u32 opaque(u32 value) { return __shfl_sync(~0u, value, threadIdx.x % 32); }

using ATile = SwizzledTile<A_K_MAJOR, TILE_M>;

DEVICE ATile a_tile_at(const Args* args, const Place& place) {
    return ATile(&ELEMENT(INPUT, a, place, place.row, place.k_begin), args->a_row, args->a_col, args->m - place.row);
}
