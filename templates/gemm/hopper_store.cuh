// Takes a warp's 16 x TILE_N sums to the result, through the warp's own 4 KB of shared memory.
// With one or two warps on each scheduler, every instruction here costs several cycles, so the
// common cases are unrolled and lean, and only the rest share the general epilogue.

constexpr int CHUNK_PITCH = CHUNK + 8;
// A box is 16 rows by BOX_COLS. If the problem was transposed, its rows are the contiguous axis.
constexpr int BOX_ROW_BYTES = (SWAP ? 16 : BOX_COLS) * sizeof(OUTPUT);
typedef ACC WarpSums[TILE_N / 2];

// Sum i of a lane lies this far from the lane's first.
__device__ constexpr int row_of(int i) { return i / 2 % 2 * 8; }
__device__ constexpr int col_of(int i) { return i / 4 * 8 + i % 2; }

struct WarpStore {
    const Args* args;
    char* staging;
    int lane, boxes = 0;

    DEVICE void drain() const {
        if (lane == 0) await_store_reads<0>();
        __syncwarp();
    }

    DEVICE void store(const Place& place, WarpSums& sums, int row) {
        const int rows = (int)args->m - row, cols = (int)(args->n - place.col);
        if (rows <= 0) return;
        if (args->partial_pitch) return to_partials(place, sums, row, rows, cols);
        bool simple = args->simple_epilogue;
#if REPAIRS
        f32 taints[4] = {};
        UNROLLED for (int i = 0; i < TILE_N / 2; ++i) taints[i % 4] = fmaf(sums[i], 0.0f, taints[i % 4]);
        simple &= !__any_sync(~0u, taints[0] + taints[1] + taints[2] + taints[3] != 0);
#endif
        if (simple) {
            finish_in_place(place, sums, row, rows, cols);
            if (args->out_mapped) return through_tma(place, sums, row, cols);
        }
        through_rows(place, sums, row, rows, cols, simple);
    }

    DEVICE void to_partials(const Place& place, WarpSums& sums, int row, int rows, int cols) const {
        ACC* top = partial(args, place.share, place.batch, row + lane / 4, place.col + lane % 4 * 2);
        ACC* bottom = top + 8 * args->partial_pitch;
        const int top_cols = lane / 4 < rows ? cols - lane % 4 * 2 : 0, bottom_cols = lane / 4 + 8 < rows ? top_cols : 0;
        UNROLLED for (int i = 0; i < TILE_N / 2; i += 2)
            if (col_of(i) < (row_of(i) ? bottom_cols : top_cols))
                *(Pack<ACC, 2>*)((row_of(i) ? bottom : top) + col_of(i)) = {sums[i], sums[i + 1]};
    }

    // Alpha, a bias along the result's contiguous axis, and relu.
    DEVICE void finish_in_place(const Place& place, WarpSums& sums, int row, int rows, int cols) const {
        const ACC alpha = args->alpha;
        if (alpha != 1) UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] *= alpha;
        if (args->has_bias) {
            const OUTPUT* bias = MATRIX(OUTPUT, bias, place) + (SWAP ? row + lane / 4 : place.col + lane % 4 * 2);
            const int left = SWAP ? rows - lane / 4 : cols - lane % 4 * 2;
            UNROLLED for (int i = 0; i < TILE_N / 2; ++i) {
                const int along = SWAP ? row_of(i) : col_of(i);
                sums[i] += WIDEN(OUTPUT, along < left ? bias[along] : 0);
            }
        }
        if (args->activation) UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] = activate(1, sums[i]);
    }

    DEVICE void through_tma(const Place& place, WarpSums& sums, int row, int cols) {
        UNROLLED for (int first = 0; first < TILE_N; first += BOX_COLS) {
            if (first >= cols) break;
            char* box = staging + boxes++ % 2 * 2048;
            if (lane == 0) await_store_reads<1>();
            __syncwarp();
            UNROLLED for (int i = 0; i < BOX_COLS / 2; i += 2) {
                const int r = lane / 4 + row_of(i), c = lane % 4 * 2 + col_of(i);
                const Pack<OUTPUT, 2> pair = narrow_pair(sums[first / 2 + i], sums[first / 2 + i + 1]);
                if (SWAP) {
                    UNROLLED for (int e = 0; e < 2; ++e)
                        *(OUTPUT*)(box + swizzled<BOX_ROW_BYTES>((c + e) * BOX_ROW_BYTES + r * sizeof(OUTPUT))) = pair.at[e];
                } else {
                    *(Pack<OUTPUT, 2>*)(box + swizzled<BOX_ROW_BYTES>(r * BOX_ROW_BYTES + c * sizeof(OUTPUT))) = pair;
                }
            }
            publish_shared();
            __syncwarp();
            const int col = place.col + first;
            if (lane == 0) store_box(&args->out_map, shared_address(box), SWAP ? row : col, SWAP ? col : row, place.inner, place.outer);
        }
    }

    // CHUNK columns at a time. The loop stays rolled, so that the general epilogue is compiled once.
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
            if (finished) {
                const int lines = SWAP ? (r < rows ? cols - first - c : 0) : (first + c < cols ? rows - r : 0);
                ACC values[TURNS];
                UNROLLED for (int i = 0; i < TURNS; ++i) values[i] = tile[r * CHUNK_PITCH + c + i * LINES * (SWAP ? 1 : CHUNK_PITCH)];
                OUTPUT* to = corner;
                UNROLLED for (int i = 0; i < TURNS; ++i, to += line_step)
                    if (i * LINES < lines) *to = NARROW(OUTPUT, values[i]);
            } else {
                store_tile<CHUNK, CHUNK_PITCH, 32>(args, place, tile, row, place.col + first, 0, min(rows, 16), lane);
            }
            __syncwarp();
        }
    }
};
