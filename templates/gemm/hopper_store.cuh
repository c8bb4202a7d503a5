// Takes wgmma's sums to the result. Each warp works alone on its 16 rows, CHUNK columns at a time,
// through its own 4 KB of shared memory: by TMA where the host allows it, else by store_tile.

constexpr int CHUNK = MIN(TILE_N, 32), CHUNK_PITCH = CHUNK + 8;
// A box is 16 rows by BOX_COLS. If the problem was transposed, its rows are the contiguous axis.
constexpr int BOX_ROW_BYTES = (SWAP ? 16 : BOX_COLS) * sizeof(OUTPUT);

struct WarpStore {
    char* staging;
    int boxes = 0;

    DEVICE void drain() const {
        if (threadIdx.x % 32 == 0) await_store_reads<0>();
        __syncwarp();
    }

    DEVICE void through_tma(const Args* args, const Place& place, ACC (&values)[CHUNK / 2], int row, int col) {
        const int lane = threadIdx.x % 32, in_box = (col - (int)place.col) % BOX_COLS;
        const ACC alpha = args->alpha;
        UNROLLED for (int i = 0; i < CHUNK / 2; ++i) values[i] *= alpha;
        if (args->has_bias) {
            const OUTPUT* bias = MATRIX(OUTPUT, bias, place);
            UNROLLED for (int i = 0; i < CHUNK / 2; ++i) {
                const int along = SWAP ? min(row + lane / 4 + i / 2 % 2 * 8, (int)args->m - 1)
                                       : min(col + lane % 4 * 2 + i / 4 * 8 + i % 2, (int)args->n - 1);
                values[i] += WIDEN(OUTPUT, bias[along]);
            }
        }
        if (args->activation) UNROLLED for (int i = 0; i < CHUNK / 2; ++i) values[i] = activate(1, values[i]);
        if (in_box == 0) {
            if (lane == 0) await_store_reads<1>();
            __syncwarp();
        }
        char* box = staging + boxes % 2 * 2048;
        UNROLLED for (int i = 0; i < CHUNK / 2; i += 2) {
            const int r = lane / 4 + i / 2 % 2 * 8, c = in_box + lane % 4 * 2 + i / 4 * 8;
            const Pack<OUTPUT, 2> pair = {NARROW(OUTPUT, values[i]), NARROW(OUTPUT, values[i + 1])};
            if (SWAP) {
                UNROLLED for (int e = 0; e < 2; ++e)
                    *(OUTPUT*)(box + swizzled<BOX_ROW_BYTES>((c + e) * BOX_ROW_BYTES + r * sizeof(OUTPUT))) = pair.at[e];
            } else {
                *(Pack<OUTPUT, 2>*)(box + swizzled<BOX_ROW_BYTES>(r * BOX_ROW_BYTES + c * sizeof(OUTPUT))) = pair;
            }
        }
        if (in_box + CHUNK < BOX_COLS && col + CHUNK < args->n) return;
        publish_shared();
        __syncwarp();
        col -= in_box;
        if (lane == 0) store_box(&args->out_map, shared_address(box), SWAP ? row : col, SWAP ? col : row, place.inner, place.outer);
        ++boxes;
    }

    DEVICE void through_rows(const Args* args, const Place& place, ACC (&values)[CHUNK / 2], int row, int col) {
        const int lane = threadIdx.x % 32;
        ACC* tile = (ACC*)staging;
        drain();
        UNROLLED for (int i = 0; i < CHUNK / 2; i += 2)
            *(Pack<ACC, 2>*)&tile[(lane / 4 + i / 2 % 2 * 8) * CHUNK_PITCH + lane % 4 * 2 + i / 4 * 8] = {values[i], values[i + 1]};
        __syncwarp();
        store_tile<CHUNK, CHUNK_PITCH, 32>(args, place, tile, row, col, 0, MIN(args->m - row, 16), lane);
        __syncwarp();
    }

    // The loop stays rolled, so that the epilogue is compiled once.
    DEVICE void store(const Args* args, const Place& place, ACC (&sums)[ROW_BLOCKS][TILE_N / 2], int warp_row) {
        ROLLED for (int turn = 0; turn < ROW_BLOCKS * TILE_N / CHUNK; ++turn) {
            const int row = place.row + warp_row + turn / (TILE_N / CHUNK) * 64;
            const int col = place.col + turn % (TILE_N / CHUNK) * CHUNK;
            if (row >= args->m || col >= args->n) continue;
            ACC values[CHUNK / 2];
            switch (turn) {
{% for turn in range(row_blocks * tile_n // ([tile_n, 32] | min)) %}
                case {{ turn }}: take<{{ turn }}>(values, sums); break;
{% endfor %}
                default: __builtin_unreachable();
            }
            bool mapped = args->out_mapped && !args->partial_pitch;
#if REPAIRS
            f32 taint = 0;
            UNROLLED for (int i = 0; i < CHUNK / 2; ++i) taint = fmaf(values[i], 0.0f, taint);
            mapped &= !__any_sync(~0u, taint != 0);
#endif
            if (mapped) through_tma(args, place, values, row, col);
            else through_rows(args, place, values, row, col);
        }
    }

    template <int TURN>
    DEVICE static void take(ACC (&values)[CHUNK / 2], ACC (&sums)[ROW_BLOCKS][TILE_N / 2]) {
        UNROLLED for (int i = 0; i < CHUNK / 2; ++i) values[i] = sums[TURN / (TILE_N / CHUNK)][TURN % (TILE_N / CHUNK) * CHUNK / 2 + i];
    }
};
