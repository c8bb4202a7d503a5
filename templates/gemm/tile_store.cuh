// Takes a tile of sums from shared memory to the result, in rows, whatever fragment layout made it.

// Rows [first, end) of `sums` go to the result at (row, col). WIDTH columns a thread.
template <int WIDTH, int COLS, int PITCH, int TEAM>
DEVICE void store_rows(const Args* args, const Place& place, const ACC* sums, i64 row, i64 col,
                       int first, int end, int thread) {
    constexpr int LANES = MIN(COLS / WIDTH, 32), STEP = TEAM / LANES;
    first += thread / LANES;
    if (TEAM % LANES && thread >= STEP * LANES) return;
    const int cols = MIN(args->n - col, COLS);
    const ACC alpha = args->alpha;
    ROLLED for (int c = thread % LANES * WIDTH; c < cols; c += LANES * WIDTH) {
        typedef Pack<ACC, WIDTH> Sums;
        if (args->partial_pitch) {
            ACC* to = partial(args, place.share, place.batch, row + first, col + c);
            for (int r = first; r < end; r += STEP, to += STEP * args->partial_pitch)
                *(Sums*)to = *(const Sums*)&sums[r * PITCH + c];
            continue;
        }
        OUTPUT* to = &ELEMENT(OUTPUT, out, place, row + first, col + c);
        const i64 step = STEP * args->out_row;
        auto store = [&](const Sums& values) {
            Pack<OUTPUT, WIDTH> narrow;
            UNROLLED for (int i = 0; i < WIDTH; ++i) narrow.at[i] = NARROW(OUTPUT, values.at[i]);
            *(Pack<OUTPUT, WIDTH>*)to = narrow;
            to += step;
        };
        bool suspect = false;
        if (!is_fused(args)) {
            _Pragma("unroll 4") for (int r = first; r < end; r += STEP) {
                Sums values = *(const Sums*)&sums[r * PITCH + c];
                UNROLLED for (int i = 0; i < WIDTH; ++i) {
                    if (REPAIRS) suspect |= !isfinite((f32)values.at[i]);
                    values.at[i] *= alpha;
                }
                store(values);
            }
            if (!suspect) continue;
        } else if (!args->has_c && !(args->has_bias && args->bias_row)) {
            // A linear layer: its bias is the same on every row.
            Sums bias;
            UNROLLED for (int i = 0; i < WIDTH; ++i) bias.at[i] = addend(args, place, 0, col + c + i);
            ROLLED for (int r = first; r < end; r += STEP) {
                Sums values = *(const Sums*)&sums[r * PITCH + c];
                UNROLLED for (int i = 0; i < WIDTH; ++i) {
                    if (REPAIRS) suspect |= !isfinite((f32)values.at[i]);
                    values.at[i] = activate(args->activation, alpha * values.at[i] + bias.at[i]);
                }
                store(values);
            }
            if (!suspect) continue;
        }
        ROLLED for (int r = first; r < end; r += STEP)
            ROLLED for (int i = 0; i < WIDTH; ++i) store_result(args, place, row + r, col + c + i, sums[r * PITCH + c + i]);
    }
}

template <int COLS, int PITCH, int TEAM>
DEVICE void store_tile(const Args* args, const Place& place, const ACC* sums, i64 row, i64 col,
                       int first, int end, int thread) {
#if SWAP
    // The problem was transposed, so the result's contiguous axis runs down the tile.
    if (!args->partial_pitch) {
        const int cols = MIN(args->n - col, COLS);
        ROLLED for (int r = first + thread % 16; r < end; r += 16)
            ROLLED for (int c = thread / 16; c < cols; c += TEAM / 16) store_result(args, place, row + r, col + c, sums[r * PITCH + c]);
        return;
    }
#endif
    const bool whole_vectors = args->n % 4 == 0 || col + COLS <= args->n;
    if (args->partial_pitch || (args->out_aligned && whole_vectors))
        store_rows<4, COLS, PITCH, TEAM>(args, place, sums, row, col, first, end, thread);
    else
        store_rows<1, COLS, PITCH, TEAM>(args, place, sums, row, col, first, end, thread);
}

DEVICE bool splits_in_cluster(const Args* args) {
    return __CUDA_ARCH__ >= 900 && args->split > 1 && !args->partial_pitch;
}

// Stores a block's whole tile. Where the blocks of a cluster each hold a share of K, each adds up
// and stores some of the rows. Threads outside the team must exit, which excuses them from the
// cluster's barrier.
template <int PITCH, int TEAM>
DEVICE void finish_tile(const Args* args, const Place& place, ACC* sums, int thread) {
    int first = 0, end = MIN(args->m - place.row, TILE_M);
#if __CUDA_ARCH__ >= 900
    if (splits_in_cluster(args)) {
        constexpr int WIDTH = 16 / sizeof(ACC), VECTORS = TILE_N / WIDTH;
        const int split = args->split, each = CEIL_DIV(end, split);
        first = place.share * each;
        end = MIN(first + each, end);
        cluster_arrive();
        cluster_wait();
        for (int index = first * VECTORS + thread; index < end * VECTORS; index += TEAM) {
            auto* own = (Pack<ACC, WIDTH>*)&sums[index / VECTORS * PITCH + index % VECTORS * WIDTH];
            Pack<ACC, WIDTH> shares[8] = {};
            UNROLLED for (int rank = 0; rank < 8; ++rank)
                if (rank < split) shares[rank] = load_from_cluster<Pack<ACC, WIDTH>>(in_block(shared_address(own), rank));
            UNROLLED for (int gap = 1; gap < 8; gap *= 2)
                UNROLLED for (int rank = 0; rank < 8; rank += 2 * gap)
                    UNROLLED for (int i = 0; i < WIDTH; ++i) shares[rank].at[i] += shares[rank + gap].at[i];
            *own = shares[0];
        }
        cluster_arrive();
    }
#endif
    sync_threads(1, TEAM);
    store_tile<TILE_N, PITCH, TEAM>(args, place, sums, place.row, place.col, first, end, thread);
#if __CUDA_ARCH__ >= 900
    if (splits_in_cluster(args)) cluster_wait();  // the others may still be reading this block's sums
#endif
}
