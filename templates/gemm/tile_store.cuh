// Takes a tile of sums from shared memory to the result, in rows, whatever fragment layout made it.

DEVICE Pack<OUTPUT, 2> narrow_pair(ACC first, ACC second) {
#if INPUT_BYTES == 2
    union { u32 word; Pack<OUTPUT, 2> pair; };
    asm("cvt.rn.{{ input }}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return pair;
#else
    return {first, second};
#endif
}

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
            if (WIDTH == 1) narrow.at[0] = NARROW(OUTPUT, values.at[0]);
            UNROLLED for (int i = 0; i < WIDTH / 2; ++i) ((Pack<OUTPUT, 2>*)&narrow)[i] = narrow_pair(values.at[2 * i], values.at[2 * i + 1]);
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
        const ACC alpha = args->alpha;
        ROLLED for (int r = first + thread % 8; r < end; r += 8) {
            bool suspect = is_fused(args);
            OUTPUT* to = &ELEMENT(OUTPUT, out, place, row + r, col + thread / 8);
            if (!suspect) _Pragma("unroll 4") for (int c = thread / 8; c < cols; c += TEAM / 8, to += TEAM / 8 * args->out_col) {
                *to = alpha * sums[r * PITCH + c];
                if (REPAIRS) suspect |= !isfinite(sums[r * PITCH + c]);
            }
            if (suspect) ROLLED for (int c = thread / 8; c < cols; c += TEAM / 8) store_result(args, place, row + r, col + c, sums[r * PITCH + c]);
        }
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

#if __CUDA_ARCH__ >= 900
// Replaces rows [first, end) with their sum over the cluster. A thread has 8 loads in flight.
template <int RANKS, int PITCH, int TEAM>
DEVICE void add_shares(ACC* sums, int first, int end, int split, int thread) {
    typedef Pack<ACC, 16 / sizeof(ACC)> Vector;
    constexpr u32 WIDTH = 16 / sizeof(ACC), VECTORS = TILE_N / WIDTH, AT_ONCE = 8 / RANKS;
    ROLLED for (int index = first * VECTORS + thread; index < end * (int)VECTORS; index += AT_ONCE * TEAM) {
        Vector shares[AT_ONCE][RANKS] = {};
        Vector* own[AT_ONCE];
        UNROLLED for (int j = 0; j < AT_ONCE; ++j) {
            const u32 at = index + j * TEAM;
            own[j] = (Vector*)&sums[at / VECTORS * PITCH + at % VECTORS * WIDTH];
            UNROLLED for (int rank = 0; rank < RANKS; ++rank)
                if (rank < split && at < end * VECTORS) shares[j][rank] = load_from_cluster<Vector>(in_block(shared_address(own[j]), rank));
        }
        UNROLLED for (int j = 0; j < AT_ONCE; ++j) {
            UNROLLED for (int gap = 1; gap < RANKS; gap *= 2)
                UNROLLED for (int rank = 0; rank < RANKS; rank += 2 * gap)
                    UNROLLED for (int i = 0; i < WIDTH; ++i) shares[j][rank].at[i] += shares[j][rank + gap].at[i];
            if (index + j * TEAM < end * VECTORS) *own[j] = shares[j][0];
        }
    }
}
#endif

// Stores a block's whole tile. Where the blocks of a cluster each hold a share of K, each adds up
// and stores some of the rows. Threads outside the team must exit, which excuses them from the
// cluster's barrier.
template <int PITCH, int TEAM>
DEVICE void finish_tile(const Args* args, const Place& place, ACC* sums, int thread) {
    int first = 0, end = MIN(args->m - place.row, TILE_M);
#if __CUDA_ARCH__ >= 900
    if (splits_in_cluster(args)) {
        const int split = args->split, each = CEIL_DIV(end, split);
        first = place.share * each;
        end = MIN(first + each, end);
        publish_to_cluster();
        cluster_arrive();
        cluster_wait();
        if (split <= 2) add_shares<2, PITCH, TEAM>(sums, first, end, split, thread);
        else if (split <= 4) add_shares<4, PITCH, TEAM>(sums, first, end, split, thread);
        else add_shares<8, PITCH, TEAM>(sums, first, end, split, thread);
        cluster_arrive();
    }
#endif
    sync_threads(1, TEAM);
    store_tile<TILE_N, PITCH, TEAM>(args, place, sums, place.row, place.col, first, end, thread);
#if __CUDA_ARCH__ >= 900
    if (splits_in_cluster(args)) cluster_wait();  // the others may still be reading this block's sums
#endif
}
