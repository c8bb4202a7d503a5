// A tile of 4- or 8-byte values with 128 bytes of K, laid out as TMA swizzles it: one box if it is
// K-major, and otherwise a box for each TILE_K lines. A line is a row of A or a column of B.
template <bool K_MAJOR, int EXTENT>
struct SwizzledTile {
    static constexpr int BYTES = EXTENT * 128, BOX_BYTES = TILE_K * 128;

    DEVICE static u32 offset(int line, int k) {
        if (K_MAJOR) return swizzled<128>(line * 128 + k * INPUT_BYTES);
        return line / TILE_K * BOX_BYTES + swizzled<128>(k * 128 + line % TILE_K * INPUT_BYTES);
    }

    // Two values that are neighbours along K.
    DEVICE static Pack<INPUT, 2> pair(const char* tile, int line, int k) {
        if (K_MAJOR) return *(const Pack<INPUT, 2>*)(tile + offset(line, k));
        return {*(const INPUT*)(tile + offset(line, k)), *(const INPUT*)(tile + offset(line, k + 1))};
    }

    DEVICE static void load(u32 tile, const TensorMap* map, u32 barrier, int line, int k, int inner, int outer) {
        if (K_MAJOR) load_box(tile, map, barrier, k, line, inner, outer);
        else UNROLLED for (int i = 0; i < EXTENT; i += TILE_K) load_box(tile + i * 128, map, barrier, line + i, k, inner, outer);
    }

    // Where TMA cannot read the operand, a whole warpgroup copies it, one value at a time. Lanes
    // run along a box's rows, and a thread's rows in a box are ROWS apart.
    DEVICE static void copy(u32 tile, const INPUT* corner, i64 line_stride, i64 k_stride, int lines, int depth) {
        constexpr int ROWS = 128 / TILE_K;
        const int x = threadIdx.x % TILE_K, y = threadIdx.x / TILE_K;
        const int line = K_MAJOR ? y : x, k = K_MAJOR ? x : y;
        corner += line * line_stride + k * k_stride;
        lines -= line;
        depth -= k;
        const u32 even = tile + swizzled<128>(y * 128 + x * INPUT_BYTES);
        const u32 odd = ROWS % 8 ? even ^ 64 : even;  // the swizzle repeats every 8 rows
        const i64 row_step = ROWS * (K_MAJOR ? line_stride : k_stride);
        ROLLED for (int box = 0; box < EXTENT; box += TILE_K, corner += TILE_K * line_stride) {
            const int rows = K_MAJOR ? (depth > 0 ? lines - box : 0) : (lines > box ? depth : 0);
            const INPUT* from = corner;
            UNROLLED for (int row = 0; row < TILE_K; row += ROWS, from += row_step)
                copy_async<INPUT_BYTES>((row % 8 ? odd : even) + (box + row) * 128, from, row < rows ? INPUT_BYTES : 0);
        }
    }
};

using ATile = SwizzledTile<A_K_MAJOR, TILE_M>;

DEVICE void load_a(const Args* args, const Place& place, int k, u32 tile, u32 barrier) {
    if (!args->a_mapped)
        ATile::copy(tile, &ELEMENT(INPUT, a, place, place.row, k), args->a_row, args->a_col, args->m - place.row, place.k_end - k);
    else if (THREAD_ID == 0)
        ATile::load(tile, &args->a_map, barrier, place.row, k, BATCH_COORDINATES(a, place));
}
