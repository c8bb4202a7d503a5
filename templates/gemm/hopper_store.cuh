// Takes a warp's 16 x TILE_N sums to the result, through the warp's own 4 KB of shared memory.
// With one or two warps on each scheduler, every instruction here costs several cycles, so the
// epilogue is unrolled, and works on the sums where they lie.

constexpr int CHUNK_PITCH = CHUNK + 8;
constexpr int BOX_BYTES_OUT = WARP_STAGING_BYTES / 2;
// A box is 16 rows by BOX_COLS. If the problem was transposed, its rows are the contiguous axis;
// 16 of those are too few bytes in a 16-bit result, so a warpgroup then fills its boxes together.
constexpr bool SHARES_BOXES = SWAP && sizeof(OUTPUT) == 2;
constexpr int BOX_ROW_BYTES = (SHARES_BOXES ? 64 : SWAP ? 16 : BOX_COLS) * sizeof(OUTPUT);
typedef ACC WarpSums[TILE_N / 2];

// Sum i of a lane lies this far from the lane's first.
__device__ constexpr int row_of(int i) { return i / 2 % 2 * 8; }
__device__ constexpr int col_of(int i) { return i / 4 * 8 + i % 2; }

// 16 x 16 sums as 16-bit values. Each lane gives the address of 8 that are neighbours in the result.
DEVICE void store_matrices(const char* to, const ACC* sums) {
    union { Pack<OUTPUT, 2> pairs[4]; u32 words[4]; };
    UNROLLED for (int i = 0; i < 4; ++i) pairs[i] = narrow_pair(sums[2 * i], sums[2 * i + 1]);
    asm volatile("stmatrix.sync.aligned.m8n8.x4{{ '.trans' if swap else '' }}.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(to)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

struct WarpStore {
    const Args* args;
    char* staging;
    int warp, lane, boxes = 0;

    DEVICE void drain() const {
        if (lane == 0) await_store_reads<0>();
        __syncwarp();
    }

    DEVICE void store(const Place& place, WarpSums& sums, int row) {
        const int rows = (int)args->m - row, cols = (int)(args->n - place.col);
        if (rows + (SHARES_BOXES ? warp % 4 * 16 : 0) <= 0) return;
        if (args->partial_pitch) return to_partials(place, sums, row, rows, cols);
        const bool finite = !REPAIRS || __all_sync(~0u, all_finite(sums));
        if (finite) {
            finish_in_place(place, sums, row, rows, cols);
            if (args->out_mapped) return SHARES_BOXES ? through_shared_boxes(place, sums, row, cols) : through_tma(place, sums, row, cols);
            if (!SWAP && BOX_ROW_BYTES == 128 && args->out_col == 1 && cols > BOX_COLS) return through_shifts(place, sums, row, rows, cols);
        }
        through_rows(place, sums, row, rows, cols, finite);
    }

    DEVICE void to_partials(const Place& place, WarpSums& sums, int row, int rows, int cols) const {
        ACC* top = partial(args, place.share, place.batch, row + lane / 4, place.col + lane % 4 * 2);
        ACC* bottom = top + 8 * args->partial_pitch;
        const int top_cols = lane / 4 < rows ? cols - lane % 4 * 2 : 0, bottom_cols = lane / 4 + 8 < rows ? top_cols : 0;
        UNROLLED for (int i = 0; i < TILE_N / 2; i += 2)
            if (col_of(i) < (row_of(i) ? bottom_cols : top_cols))
                *(Pack<ACC, 2>*)((row_of(i) ? bottom : top) + col_of(i)) = {sums[i], sums[i + 1]};
    }

    DEVICE void finish_in_place(const Place& place, WarpSums& sums, int row, int rows, int cols) const {
        const ACC alpha = args->alpha;
        if (alpha != 1) UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] *= alpha;
        if (!is_fused(args)) return;
        const i64 col = place.col + lane % 4 * 2;
        row += lane / 4, rows -= lane / 4, cols -= lane % 4 * 2;
        // A linear layer's bias runs along the result's contiguous axis, and needs fewer loads.
        const bool plain_bias = args->has_bias && args->bias_row == SWAP && args->bias_col == !SWAP;
        if (plain_bias) {
            const OUTPUT* bias = MATRIX(OUTPUT, bias, place) + (SWAP ? row : col);
            UNROLLED for (int i = 0; i < TILE_N / 2; ++i) {
                const int along = SWAP ? row_of(i) : col_of(i);
                sums[i] += WIDEN(OUTPUT, along < (SWAP ? rows : cols) ? bias[along] : 0);
            }
        }
        ROLLED for (int is_c = !args->has_bias || plain_bias; is_c <= args->has_c; ++is_c) {
            Addend added(args, place, is_c, row, col);
            const int top_cols = rows > 0 ? cols : 0, bottom_cols = rows > 8 ? cols : 0;
            UNROLLED for (int i = 0; i < TILE_N / 2; ++i) {
                sums[i] += added.at(row_of(i), i % 2, col_of(i) < (row_of(i) ? bottom_cols : top_cols));
                if (i % 4 == 3) added.corner += 8 * added.col_step;
            }
        }
        if (args->activation) activate_all(args->activation, sums);
    }

    DEVICE void fill_box(char* box, const ACC* sums) const {
#if INPUT_BYTES == 2
        UNROLLED for (int c = 0; c < BOX_COLS; c += 16)
            store_matrices(box + swizzled<BOX_ROW_BYTES>(lane % 16 * BOX_ROW_BYTES + lane / 16 * 16 + 2 * c), sums + c / 2);
#else
        UNROLLED for (int i = 0; i < BOX_COLS / 2; i += 2) {
            const int r = lane / 4 + row_of(i), c = lane % 4 * 2 + col_of(i);
            const Pack<OUTPUT, 2> pair = narrow_pair(sums[i], sums[i + 1]);
            if (SWAP) {
                UNROLLED for (int e = 0; e < 2; ++e)
                    *(OUTPUT*)(box + swizzled<BOX_ROW_BYTES>((c + e) * BOX_ROW_BYTES + r * sizeof(OUTPUT))) = pair.at[e];
            } else {
                *(Pack<OUTPUT, 2>*)(box + swizzled<BOX_ROW_BYTES>(r * BOX_ROW_BYTES + c * sizeof(OUTPUT))) = pair;
            }
        }
#endif
    }

    DEVICE void through_tma(const Place& place, WarpSums& sums, int row, int cols) {
        UNROLLED for (int first = 0; first < TILE_N; first += BOX_COLS) {
            if (first >= cols) break;
            char* box = staging + boxes++ % 2 * BOX_BYTES_OUT;
            if (lane == 0) await_store_reads<1>();
            __syncwarp();
            fill_box(box, sums + first / 2);
            publish_shared();
            __syncwarp();
            const int col = place.col + first;
            if (lane == 0) store_box(&args->out_map, shared_address(box), SWAP ? row : col, SWAP ? col : row, place.inner, place.outer);
        }
    }

    // Of every 64 columns, each warp's box takes 16, with all four warps' rows.
    DEVICE void through_shared_boxes(const Place& place, WarpSums& sums, int row, int cols) {
        const int quarter = warp % 4, own = swizzled<128>((lane / 16 * 8 + lane % 8) * 128 + quarter * 32 + lane / 8 % 2 * 16);
        UNROLLED for (int first = 0; first < TILE_N; first += 64) {
            if (first >= cols) break;
            char* box = staging + boxes++ % 2 * BOX_BYTES_OUT;
            if (boxes > 2) {
                if (lane == 0) await_store_reads<1>();
                sync_threads(2 + warp / 4, 128);
            }
            UNROLLED for (int i = 0; i < 4; ++i)
                if (first + 16 * i < TILE_N) store_matrices(box + (i - quarter) * WARP_STAGING_BYTES + own, sums + first / 2 + 8 * i);
            publish_shared();
            sync_threads(2 + warp / 4, 128);
            if (lane) continue;
            const int col = first + 16 * quarter;
            if (col < min(cols, TILE_N)) store_box(&args->out_map, shared_address(box), row - 16 * quarter, place.col + col, place.inner, place.outer);
            else asm volatile("cp.async.bulk.commit_group;" ::: "memory");  // so that the wait above counts rounds
        }
    }

    // For rows that start off a vector boundary. The cache takes whole lines far faster than parts,
    // so eight lanes store the line that ends in this box. A row's two ends go value by value.
    DEVICE void through_shifts(const Place& place, WarpSums& sums, int row, int rows, int cols) const {
        constexpr int SIZE = sizeof(OUTPUT), BOXES = TILE_N / BOX_COLS;
        const int vector = lane % 8, bytes = min(cols, TILE_N) * SIZE;
        // A staged row wraps round the two boxes.
        auto staged = [&](int turn, int at) {
            return (at & 128) / 128 * BOX_BYTES_OUT + swizzled<128>((4 * turn + lane / 8) * 128 + (at & 127));
        };
        char* line[4];
        int lead[4], end[4], low[4], high[4];
        UNROLLED for (int turn = 0; turn < 4; ++turn) {
            line[turn] = (char*)&ELEMENT(OUTPUT, out, place, row + 4 * turn + lane / 8, place.col);
            lead[turn] = -(u64)line[turn] % 128 + 16 * vector - 128;
            end[turn] = 4 * turn + lane / 8 < rows ? bytes : -256;
            low[turn] = staged(turn, lead[turn] & ~15);
            high[turn] = staged(turn, (lead[turn] & ~15) + 16);
        }
        auto store_ends = [&](bool last) {
            UNROLLED for (int turn = 0; turn < 4; ++turn) {
                const int head = lead[turn] & 15, at = vector * SIZE + (last ? head + ((bytes - head) & ~15) : 0);
                if (at < (last ? end[turn] : min(head, end[turn]))) *(OUTPUT*)(line[turn] + at) = *(const OUTPUT*)(staging + staged(turn, at));
            }
        };
        UNROLLED for (int box = 0; box <= BOXES; ++box) {
            const int flip = box % 2 * BOX_BYTES_OUT;
            const bool past_end = box == BOXES || 128 * box >= bytes;
            if (!past_end) fill_box(staging + flip, sums + box * BOX_COLS / 2);
            __syncwarp();
            UNROLLED for (int turn = 0; turn < 4; ++turn) {
                const int at = lead[turn] + 128 * box;
                const uint4 moved = shifted<SIZE>(*(const uint4*)(staging + (low[turn] ^ flip)), *(const uint4*)(staging + (high[turn] ^ flip)), lead[turn] & 15);
                if ((box || at >= 0) && at + 16 <= end[turn]) *(uint4*)(line[turn] + lead[turn] + 128 * box) = moved;
            }
            if (box == 0) store_ends(false);
            if (past_end) break;
            __syncwarp();
        }
        store_ends(true);
        __syncwarp();
    }

    // For any strides, CHUNK columns at a time. Sums that are not `finished` need repair first.
    DEVICE void through_rows(const Place& place, WarpSums& sums, int row, int rows, int cols, bool finished) const {
        // Lanes run along the result's contiguous axis.
        constexpr int LANES = SWAP ? 16 : CHUNK, LINES = 32 / LANES, TURNS = 16 * CHUNK / 32;
        const int r = SWAP ? lane % LANES : lane / LANES, c = SWAP ? lane / LANES : lane % LANES;
        ACC* tile = (ACC*)staging;
        ACC* own = tile + lane / 4 * CHUNK_PITCH + lane % 4 * 2;
        OUTPUT* corner = &ELEMENT(OUTPUT, out, place, row + r, place.col + c);
        const i64 line_step = LINES * (SWAP ? args->out_col : args->out_row), chunk_step = CHUNK * args->out_col;
        drain();
        ROLLED for (int first = 0; first < min(cols, TILE_N); first += CHUNK, corner += chunk_step) {
            UNROLLED for (int at = 0; at < TILE_N; at += CHUNK)
                if (at == first) UNROLLED for (int i = 0; i < CHUNK / 2; i += 2)
                    *(Pack<ACC, 2>*)&own[row_of(i) * CHUNK_PITCH + col_of(i)] = {sums[at / 2 + i], sums[at / 2 + i + 1]};
            __syncwarp();
            const int lines = SWAP ? (r < rows ? cols - first - c : 0) : (first + c < cols ? rows - r : 0);
            const ACC* from = tile + r * CHUNK_PITCH + c;
            if (finished) {
                ACC values[TURNS];
                UNROLLED for (int i = 0; i < TURNS; ++i) values[i] = from[i * LINES * (SWAP ? 1 : CHUNK_PITCH)];
                OUTPUT* to = corner;
                UNROLLED for (int i = 0; i < TURNS; ++i, to += line_step)
                    if (i * LINES < lines) *to = NARROW(OUTPUT, values[i]);
            } else ROLLED for (int line = 0; line < min(lines, TURNS * LINES); line += LINES) {
                store_result(args, place, row + r + !SWAP * line, place.col + first + c + SWAP * line, from[line * (SWAP ? 1 : CHUNK_PITCH)]);
            }
            __syncwarp();
        }
    }
};
