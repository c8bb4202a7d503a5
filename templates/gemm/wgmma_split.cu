// float32 GEMM on Hopper's tensor cores, as six bfloat16 products (see split_float.cuh).
//
// A stays float32, in any layout, and the consumers split it in registers. B is split by the
// producer warpgroup, which saves a launch, or with PRESPLIT once for all blocks, by
// split_operand.cu. With SWAP the host transposes the problem, to make the larger operand A.
// While one consumer warpgroup splits and adds, the other keeps the tensor cores busy.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/tile_store.cuh" %}
{% include "gemm/split_float.cuh" %}
{% include "gemm/split_layout.cuh" %}
{% include "gemm/swizzled_tile.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, acc, "k16.f32.bf16.bf16", ", 1, 1, 0", a_in_registers=true) }}

constexpr int B_BYTES = TILE_N / 8 * SPLIT_GROUP_BYTES;

DEVICE int producer_threads(const Args* args) { return PRESPLIT && args->a_mapped ? 1 : 128; }
DEVICE int producer_arrivals(const Args* args) { return 1 + (args->a_mapped ? 0 : 128) + (PRESPLIT ? 0 : 4); }
DEVICE void prefetch_maps(const Args* args) { if (args->a_mapped) prefetch_map(&args->a_map); }

// Waits for a free stage, and starts what arrives by itself.
DEVICE void start_step(const Args* args, const Place& place, const Ring<STAGES, PAIR>& ring, char* shared, int k) {
    const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES;
    ring.await_empty();
    if (THREAD_ID == 0) {
        barrier_expect(ring.full(), PRESPLIT * B_BYTES + args->a_mapped * ATile::BYTES);
        const int half = BLOCK_ID % PAIR * (B_BYTES / PAIR);
        if (PRESPLIT) load_bulk<PAIR>(stage + ATile::BYTES + half, split_group(args, place, k / 32, place.col / 8) + half, B_BYTES / PAIR, ring.full());
    }
    load_a(args, place, k, stage, ring.full());
    if (!args->a_mapped) barrier_arrive_after_copies(ring.full());
}

#if PRESPLIT
DEVICE void load_tile(const Args* args, const Place& place, Ring<STAGES, PAIR>& ring, char* shared) {
    ROLLED for (int k = place.k_begin; k < (int)place.k_end; k += TILE_K, ring.advance()) start_step(args, place, ring, shared, k);
}
#else
// Each warp splits every fourth group of B, and holds the values of AHEAD steps in registers.
DEVICE void load_tile(const Args* args, const Place& place, Ring<STAGES, PAIR>& ring, char* shared) {
    constexpr int GROUPS = CEIL_DIV(TILE_N, 32), AHEAD = GROUPS > 2 ? 1 : 2;
    const int lane = THREAD_ID % 32, warp = THREAD_ID / 32, k_end = place.k_end;
    const int cols = MIN(args->n - place.col, TILE_N) - warp * 8 - lane % 8;
    const f32* from = &ELEMENT(f32, b, place, place.k_begin + lane / 8 * 8, place.col + warp * 8 + lane % 8);
    int unfetched = k_end - (int)place.k_begin - lane / 8 * 8;
    f32 values[AHEAD][GROUPS][8];
    auto fetch = [&](f32 (&step)[GROUPS][8]) {
        UNROLLED for (int i = 0; i < GROUPS; ++i) load_eight(args, step[i], from + 32 * i * args->b_col, 32 * i < cols ? unfetched : 0);
        from += TILE_K * args->b_row;
        unfetched -= TILE_K;
    };
    UNROLLED for (int slot = 0; slot < AHEAD; ++slot) fetch(values[slot]);
    for (int k = place.k_begin;;) {
        UNROLLED for (int slot = 0; slot < AHEAD; ++slot) {
            start_step(args, place, ring, shared, k);
            char* groups = shared + ring.stage * STAGE_BYTES + ATile::BYTES + warp * SPLIT_GROUP_BYTES;
            UNROLLED for (int i = 0; i < GROUPS; ++i)
                if (TILE_N % 32 == 0 || 32 * i + warp * 8 < TILE_N) store_parts(groups + 4 * i * SPLIT_GROUP_BYTES, values[slot][i]);
            publish_shared();
            __syncwarp();
            if (lane == 0) barrier_arrive(ring.full());
            ring.advance();
            if ((k += TILE_K) >= k_end) return;
            fetch(values[slot]);
        }
    }
}
#endif

DEVICE void multiply_tile(f32 (&sums)[1][TILE_N / 2], Ring<STAGES, PAIR>& ring, char* shared, int group_row, int steps) {
    const int lane = THREAD_ID % 32, row = group_row + THREAD_ID / 32 % 4 * 16 + lane / 4;
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] = 0;
    f32 step_sums[TILE_N / 2];
    u32 a[2][2][3][4];  // by step (in turn), half of the step, and part
    auto split_a = [&](u32 (&parts)[2][3][4]) {
        ring.await_full();
        UNROLLED for (int i = 0; i < 8; ++i) {
            const auto pair = ATile::pair(shared + ring.stage * STAGE_BYTES, row + i % 2 * 8, i / 2 * 8 + lane % 4 * 2);
            split_pair(pair.at[0], pair.at[1], parts[i / 4][0][i % 4], parts[i / 4][1][i % 4], parts[i / 4][2][i % 4]);
        }
    };
    // Multiplies one step, and meanwhile splits the next.
    auto multiply = [&](u32 (&parts)[2][3][4], u32 (&next_parts)[2][3][4]) {
        const u32 stage = ring.stage;
        const u64 b = matrix_descriptor(shared_address(shared) + stage * STAGE_BYTES + ATile::BYTES, 128, SPLIT_GROUP_BYTES, false);
        UNROLLED for (int i = 0; i < 6; ++i) pin(parts[i / 3][i % 3]);
        pin(step_sums);
        wgmma_begin();
        UNROLLED for (int product = 0; product < 6; ++product)
            UNROLLED for (int half = 0; half < 2; ++half)
                wgmma(step_sums, parts[half][split_left(product)], b + split_right(product) * 32 + half * 16, product | half);
        wgmma_commit();
        ring.advance();
        if (--steps && SPLITS_AHEAD) split_a(next_parts);
        wgmma_await<0>();
        pin(step_sums);
        UNROLLED for (int i = 0; i < 6; ++i) pin(parts[i / 3][i % 3]);
        ring.release(stage);
        // Tensor cores truncate, so the running sum is kept outside them.
        UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] += step_sums[i];
    };
#if SPLITS_AHEAD
    split_a(a[0]);
    do {
        multiply(a[0], a[1]);
        if (steps) multiply(a[1], a[0]);
    } while (steps);
#else
    do {
        split_a(a[0]);
        multiply(a[0], a[0]);
    } while (steps);
#endif
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] *= SPLIT_UNSCALE;
}

{% include "gemm/hopper_main.cuh" %}
