// Takes a tile of sums from shared memory to the result, in rows, whatever fragment layout made it.

// The first `end` rows of `sums` go to the result at (row, col). WIDTH columns a thread.
template <int WIDTH, int COLS, int PITCH, int TEAM>
DEVICE void store_rows(const Args* args, const Place& place, const ACC* sums, i64 row, i64 col,
                       int end, int thread) {
    constexpr int LANES = MIN(COLS / WIDTH, 32), STEP = TEAM / LANES;
    const int first = thread / LANES;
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
        } else {
            const bool by_row = args->has_c || (args->has_bias && args->bias_row);
            Sums added;
            ROLLED for (int r = first; r < end; r += STEP) {
                if (by_row || r == first) UNROLLED for (int i = 0; i < WIDTH; ++i) added.at[i] = addend(args, place, row + r, col + c + i);
                Sums values = *(const Sums*)&sums[r * PITCH + c];
                UNROLLED for (int i = 0; i < WIDTH; ++i) {
                    if (REPAIRS && !isfinite((f32)values.at[i])) values.at[i] = repaired(args, place, row + r, col + c + i, values.at[i]);
                    values.at[i] = alpha * values.at[i] + added.at[i];
                }
                if (args->activation) activate_all(args->activation, values.at);
                store(values);
            }
            continue;
        }
        ROLLED for (int r = first; r < end; r += STEP)
            ROLLED for (int i = 0; i < WIDTH; ++i) store_result(args, place, row + r, col + c + i, sums[r * PITCH + c + i]);
    }
}

template <int COLS, int PITCH, int TEAM>
DEVICE void store_tile(const Args* args, const Place& place, const ACC* sums, i64 row, i64 col,
                       int end, int thread) {
    const bool whole_vectors = args->n % 4 == 0 || col + COLS <= args->n;
    if (args->partial_pitch || (args->out_aligned && whole_vectors))
        store_rows<4, COLS, PITCH, TEAM>(args, place, sums, row, col, end, thread);
    else
        store_rows<1, COLS, PITCH, TEAM>(args, place, sums, row, col, end, thread);
}
