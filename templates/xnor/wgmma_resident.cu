// XNOR products on Hopper's 1-bit wgmma, with all of TILE_N columns of B in shared memory. It wins
// where there are many rows and K is short enough for that.
//
// Warpgroups take 64 rows at a time from global memory straight into registers, and never wait for
// each other, so one's stores overlap the others' products. The order of K and of the columns is
// ours to choose as B is loaded: a lane loads whole chunks of A, and ends with runs of neighbouring
// columns, which it stores itself. dot = K - 2 ones(a) - 2 ones(b) + 4 ones(a & b).
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "xnor/problem.h" %}
{% include "xnor/fragments.cuh" %}
{% include "xnor/look_ahead.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, "i32", "k256.s32.b1.b1.and.popc", a_in_registers=true) }}

constexpr int PANEL_BYTES = TILE_N * 128;  // eight chunks of every column
constexpr int RUN = PACKED ? 16 : 16 / sizeof(Number);  // columns in one store

// Each lane of a quad numbers its own sums of a row from 0.
DEVICE u32 column_at(u32 quad, u32 sum) { return (sum / RUN * 4 + quad) * RUN + sum % RUN; }
DEVICE u32 term_at(u32 quad, u32 sum) { return (sum / 4 * 4 + quad) * 4 + sum % 4; }

// One of the tile's columns as wgmma numbers them. Eight neighbouring threads load it.
struct Slot {
    u32 index;

    DEVICE Slot(int turn) : index(min(threadIdx.x / 8 + THREADS / 8 * turn, TILE_N - 1)) {}
    DEVICE u32 quad() const { return index % 8 / 2; }
    DEVICE u32 sum() const { return index / 8 * 2 + index % 2; }
    DEVICE u32 column() const { return column_at(quad(), sum()); }
};

// Each four chunks of a column are transposed, as the words of A are between the lanes of a quad.
DEVICE void load_columns(const Args* args, i64 first_col, int panels, char* shared, i32* terms) {
    constexpr int TURNS = CEIL_DIV(TILE_N, THREADS / 8), BATCH = MAX(TILE_N / 16 / TURNS, 1);
    const u32 lane = THREAD_ID % 8u, chunks = args->chunks, last = MIN(args->n - first_col, TILE_N) - 1;
    const uint4* b = column_of(args, first_col) + lane;
    u32 ones[TURNS] = {};
    i32 thresholds[TURNS] = {};
    UNROLLED for (int turn = 0; PACKED && turn < TURNS; ++turn) thresholds[turn] = near_threshold(args, first_col + Slot(turn).column());
    ROLLED for (int first = 0; first < panels; first += BATCH, b += 8 * BATCH) {
        uint4 loaded[BATCH][TURNS];
        UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
            const uint4* from = b + min(Slot(turn).column(), last) * chunks;
            UNROLLED for (int i = 0; i < BATCH; ++i) loaded[i][turn] = 8 * (first + i) + lane < chunks ? from[8 * i] : ZERO_CHUNK;
        }
        UNROLLED for (int i = 0; i < BATCH; ++i)
            UNROLLED for (int turn = 0; first + i < panels && turn < TURNS; ++turn) {
                const auto [x, y, z, w] = loaded[i][turn];
                const u32 words[4] = {x, y, z, w}, offset = swizzled<128>(Slot(turn).index * 128 + lane / 4 * 64 + lane % 4 * 4);
                UNROLLED for (int e = 0; e < 4; ++e) *(u32*)(shared + (first + i) * PANEL_BYTES + (offset ^ 16 * e)) = words[e];
                ones[turn] += differences(loaded[i][turn], ZERO_CHUNK);
            }
    }
    UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
        const Slot slot(turn);
        const int term = (int)args->length - 2 * (int)quad_sum(ones[turn] + __shfl_xor_sync(~0u, ones[turn], 4)) - thresholds[turn];
        // A column past the end is far above its threshold, which clears its bit.
        if (lane == 0) terms[term_at(slot.quad(), slot.sum())] = slot.column() <= last ? term : 1 << 30;
    }
}

DEVICE void store_rows(const Args* args, u32 row, i64 first_col, const i32 (&sums)[TILE_N / 2], const i32 (&row_terms)[2], const i32* terms) {
    const int quad = THREAD_ID % 4;
    const i64 row_bytes = args->out_row * (INT16 ? 2 : 4);
    const int cols = MIN((PACKED ? 8 * row_bytes : args->n) - first_col, 2 * TILE_N) - column_at(quad, 0);
    char* const start = args->out + row * row_bytes + (PACKED ? (first_col + quad * RUN) / 8 : first_col * sizeof(Number) + 16 * quad);
    auto store = [&](int run, int half, const i32 (&dots)[RUN]) {
        char* to = start + 8 * half * row_bytes + run * (PACKED ? RUN / 2 : 64);
        const bool inside = (row + 8 * half < (u32)args->m) & (4 * RUN * run < cols);
#if PACKED
        u32 bits = 0;
        UNROLLED for (int i = RUN - 1; i >= 0; --i) bits = __funnelshift_l(dots[i], bits, 1);
        if (inside) *(u16*)to = bits;
#else
        auto word = [&](int i) { return INT16 ? __byte_perm(dots[2 * i % RUN], dots[(2 * i + 1) % RUN], 0x5410) : dots[i]; };
        // Streaming stores leave the operands in the cache.
        if (inside) __stcs((uint4*)to, make_uint4(word(0), word(1), word(2), word(3)));
#endif
    };
    UNROLLED for (int run = 0; run < TILE_N / 4 / RUN; ++run) {
        Pack<i32, RUN> column_terms;
        UNROLLED for (int i = 0; i < RUN; i += 4) *(int4*)&column_terms.at[i] = *(const int4*)&terms[term_at(quad, run * RUN + i)];
        UNROLLED for (int half = 0; half < 2; ++half) {
            i32 dots[RUN];
            UNROLLED for (int i = 0; i < RUN; ++i) dots[i] = 4 * sums[(run * RUN + i) / 2 * 4 + 2 * half + i % 2] + column_terms.at[i] + row_terms[half];
            store(run, half, dots);
        }
    }
    // A packed row's padding may end 64 columns past the last tile.
    if (PACKED && TILE_N % 128 && first_col + TILE_N >= args->n)
        UNROLLED for (int half = 0; half < 2; ++half) store(TILE_N / 4 / RUN, half, {});
}

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    const int chunks = args->chunks, panels = CEIL_DIV(chunks, 8 * DEPTH) * DEPTH;
    i32* terms = (i32*)(shared + panels * PANEL_BYTES);
    const int lane = THREAD_ID % 32u, quad = lane % 4, warp = __shfl_sync(~0u, THREAD_ID / 32u, 0);
    // The blocks of a column of tiles take turns at 64 rows, and so do a block's warpgroups.
    const u32 tiles_n = args->tiles_n, sharers = BLOCK_COUNT / tiles_n, row_step = sharers * TILE_M, m = args->m;
    const i64 col = (i64)(BLOCK_ID % tiles_n) * TILE_N;
    const u32 within = warp % 4 * 16 + lane / 4;
    u32 row = 64 * (BLOCK_ID / tiles_n + warp / 4 * sharers);

    uint4 next[2 * DEPTH][2];
    auto load_next = [&](u32 first_row, int panel) {
        const int chunk = 8 * panel + quad;
        UNROLLED for (int half = 0; half < 2; ++half) {
            const uint4* from = (const uint4*)args->a + (u64)min(first_row + within + 8 * half, m - 1) * (u32)chunks + chunk;
            UNROLLED for (int i = 0; i < 2 * DEPTH; ++i) next[i][half] = chunk + 4 * i < chunks ? from[4 * i] : ZERO_CHUNK;
        }
    };
    auto prefetch_rows = [&](i64 first) {
        if (THREAD_ID % 128 == 0) prefetch_lines(args, args->a, m, first, 64, BLOCK_ID % tiles_n, tiles_n);
    };
    prefetch_operands(args);
    if (!args->a_prefetch) {
        prefetch_rows(row);
        if (THREAD_ID == 32) prefetch_lines(args, args->b, args->n, col, TILE_N, BLOCK_ID / tiles_n, sharers);
    }
    await_prior_kernels();
    load_next(row, 0);
    load_columns(args, col, panels, shared, terms);
    publish_shared();
    __syncthreads();

    ROLLED for (; row < m; row += row_step) {
        i32 sums[TILE_N / 2];
        u32 ones[2] = {};
        if (!args->a_prefetch) prefetch_rows((i64)row + row_step);
        ROLLED for (int panel = 0; panel < panels; panel += DEPTH) {
            u32 steps[4 * DEPTH][4];
            UNROLLED for (int i = 0; i < 2 * DEPTH; ++i) {
                const uint4 upper = next[i][0], lower = next[i][1];
                const u32 words[8] = {upper.x, lower.x, upper.y, lower.y, upper.z, lower.z, upper.w, lower.w};
                UNROLLED for (int e = 0; e < 8; ++e) steps[2 * i + e / 4][e % 4] = words[e];
                pin(steps[2 * i]), pin(steps[2 * i + 1]);
            }
            pin(sums);
            wgmma_begin();
            const u64 columns = k_major_descriptor(shared_address(shared) + panel * PANEL_BYTES);
            UNROLLED for (int i = 0; i < 4 * DEPTH; ++i) wgmma(sums, steps[i], columns + i / 4 * (PANEL_BYTES / 16) + i % 4 * 2, i || panel);
            wgmma_commit();
            const bool last = panel + DEPTH == panels;
            load_next(last ? row + row_step : row, last ? 0 : panel + DEPTH);
            UNROLLED for (int i = 0; i < 16 * DEPTH; ++i) ones[i % 2] += __popc(steps[i / 4][i % 4]);
            pin(ones);
            wgmma_await<0>();
            pin(sums);
            UNROLLED for (int i = 0; i < 4 * DEPTH; ++i) pin(steps[i]);
        }
        store_rows(args, row + within, col, sums, {-2 * (int)quad_sum(ones[0]), -2 * (int)quad_sum(ones[1])}, terms);
    }
}
