// A warp writes 16 rows of tensor-core sums. In each 8 columns, a lane holds columns 2 * (lane % 4)
// and the next, of rows lane / 4 and lane / 4 + 8.

constexpr int STORED_ROWS = MIN(TILE_M, 16);
constexpr int PIECE_PITCH = 40;  // a piece is 16 rows of 32 columns, in shared memory
constexpr int PIECE_WORDS = 16 * PIECE_PITCH;

DEVICE u32 quad_sum(u32 x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}

// Moved this close to the sums, a threshold can be subtracted from them without overflow.
DEVICE i32 near_threshold(const Args* args, i64 col) { return min(max(threshold_of(args, col), -(1 << 30)), 1 << 30); }

// Whole lines of memory at a time, whichever way the result is laid out.
DEVICE void store_piece(const Args* args, i64 row, i64 col, int share, const i32* piece, int lane) {
    const int rows = MIN(args->m - row, STORED_ROWS), cols = MIN(args->n - col, 32);
    if (!CONV && args->out_aligned && cols == 32) {
        Number* to = result_at(args, row + lane / 8, col + lane % 8 * 4, share);
        int4 dots[4];
        UNROLLED for (int i = 0; i < 4; ++i) dots[i] = *(const int4*)&piece[(4 * i + lane / 8) * PIECE_PITCH + lane % 8 * 4];
        UNROLLED for (int i = 0; i < 4; ++i, to += 4 * args->out_row) {
            const auto [x, y, z, w] = dots[i];
            if (4 * i + lane / 8 >= rows) continue;
            // Streaming stores leave the operands in the cache.
            if (INT16) __stcs((uint2*)to, make_uint2(__byte_perm(x, y, 0x5410), __byte_perm(z, w, 0x5410)));
            else __stcs((int4*)to, dots[i]);
        }
        return;
    }
    const bool by_rows = !CONV && args->out_col == 1;
    const int r = by_rows ? 0 : lane % 16, c = by_rows ? lane : lane / 16;
    const int count = by_rows ? (c < cols ? rows : 0) : r < rows ? (cols - c + 1) / 2 : 0;
    const i64 step = by_rows ? args->out_row : 2 * args->out_col;
    Number* to = result_at(args, row + r, col + c, share);
    piece += r * PIECE_PITCH + c;
    ROLLED for (int first = 0; first < count; first += 8) {
        i32 dots[8];
        UNROLLED for (int i = 0; i < 8; ++i, piece += by_rows ? PIECE_PITCH : 2) dots[i] = *piece;
        UNROLLED for (int i = 0; i < 8; ++i, to += step)
            if (first + i < count) *to = dots[i];
    }
}

// `pair(j, half)` gives a lane's two results in columns 8j and up, less their thresholds if PACKED.
template <int COLS, typename Pair>
DEVICE void store_fragments(const Args* args, i64 row, i64 col, int share, i32* piece, Pair pair) {
    const int lane = THREAD_ID % 32u, quad = lane % 4;
    if (row >= args->m) return;
#if PACKED
    constexpr int GROUP = MIN(COLS, 128);  // a word for each lane of a quad
    UNROLLED for (int first = 0; first < COLS; first += GROUP) {
        if (col + first >= args->n) break;
        u32 kept[2] = {};
        UNROLLED for (int word = 0; word < GROUP / 32; ++word)
            UNROLLED for (int half = 0; half < 2; ++half) {
                // Funnel shifts bring each pair's sign bits to the top of a byte.
                u32 bits = 0;
                UNROLLED for (int j = 3; j >= 0; --j) {
                    const int2 margins = pair(first / 8 + 4 * word + j, half);
                    bits = __funnelshift_l(margins.x, __funnelshift_l(margins.y, bits, 1), 7);
                }
                bits = quad_sum((bits & 0xc0c0c0c0u) >> (6 - 2 * quad));
                if (quad == word) kept[half] = bits;
            }
        const i64 own = col + first + 32 * quad;
        const bool padding = col + first + GROUP >= args->n && own / 32 < args->out_row;
        UNROLLED for (int half = 0; half < 2; ++half) {
            const i64 at = row + lane / 4 + 8 * half;
            if (at < args->m && lane / 4 + 8 * half < STORED_ROWS && (32 * quad < GROUP || padding)) ((u32*)args->out)[at * args->out_row + own / 32] = trimmed(args, own, kept[half]);
        }
    }
#else
    UNROLLED for (int first = 0; first < COLS; first += 32) {
        if (col + first >= args->n) break;
        UNROLLED for (int j = 0; j < 4; ++j)
            UNROLLED for (int half = 0; half < 2; ++half)
                *(int2*)&piece[(lane / 4 + 8 * half) * PIECE_PITCH + 8 * j + 2 * quad] = pair(first / 8 + j, half);
        __syncwarp();
        store_piece(args, row, col + first, share, piece, lane);
        __syncwarp();
    }
#endif
}
