// float64 GEMM on Hopper: the TMA pipeline feeds mma.sync, since wgmma has no float64.
// A consumer warp owns 16 rows of the tile and all its columns. With no loads and no block-wide
// barriers of their own, the warps keep the tensor cores busy, so this wins all but tiny problems.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/tile_store.cuh" %}
{% include "gemm/mma_atoms.cuh" %}
{% include "gemm/swizzled_tile.cuh" %}

using BTile = SwizzledTile<B_K_MAJOR, CEIL_DIV(TILE_N, 16) * 16>;

DEVICE bool all_mapped(const Args* args) { return args->a_mapped && args->b_mapped; }
DEVICE int producer_threads(const Args* args) { return all_mapped(args) ? 1 : 128; }
DEVICE int producer_arrivals(const Args* args) { return all_mapped(args) ? 1 : 129; }
DEVICE void prefetch_maps(const Args* args) {
    if (args->a_mapped) prefetch_map(&args->a_map);
    if (args->b_mapped) prefetch_map(&args->b_map);
}

DEVICE void load_tile(const Args* args, const Place& place, Ring<STAGES, PAIR>& ring, char* shared) {
    ROLLED for (int k = place.k_begin; k < (int)place.k_end; k += TILE_K, ring.advance()) {
        const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES, b_tile = stage + ATile::BYTES;
        ring.await_empty();
        if (THREAD_ID == 0) barrier_expect(ring.full(), args->a_mapped * ATile::BYTES + args->b_mapped * BTile::BYTES);
        load_a(args, place, k, stage, ring.full());
        if (!args->b_mapped)
            BTile::copy(b_tile, &ELEMENT(INPUT, b, place, k, place.col), args->b_col, args->b_row, args->n - place.col, place.k_end - k);
        else if (THREAD_ID == 0)
            BTile::load(b_tile, &args->b_map, ring.full(), place.col, k, BATCH_COORDINATES(b, place));
        if (!all_mapped(args)) barrier_arrive_after_copies(ring.full());
    }
}

DEVICE void multiply_tile(f64 (&sums)[1][TILE_N / 2], Ring<STAGES, PAIR>& ring, char* shared, int group_row, int steps) {
    const int lane = THREAD_ID % 32, row = group_row + THREAD_ID / 32 % 4 * 16 + lane / 4;
    // The order of K within a step is free. These pairs avoid bank conflicts in either layout.
    const int first_pair = 0x6530 >> lane % 4 * 4 & 7;
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] = 0;
    ROLLED for (int step = 0; step < steps; ++step) {
        const char* stage = shared + ring.stage * STAGE_BYTES;
        ring.await_full();
        UNROLLED for (int half = 0; half < 2; ++half) {
            const int k = 2 * (first_pair ^ half);
            const auto top = ATile::pair(stage, row, k), bottom = ATile::pair(stage, row + 8, k);
            const Fragment a = {top.at[0], bottom.at[0], top.at[1], bottom.at[1]};
            UNROLLED for (int col = 0; col < TILE_N; col += 8) {
                const auto b = BTile::pair(stage + ATile::BYTES + col / 16 * 2048, col % 16 + lane / 4, k);
                multiply((f64(&)[4])sums[0][col / 2], a, {b.at[0], b.at[1]}, 0);
            }
        }
        __syncwarp();
        ring.release(ring.stage);
        ring.advance();
    }
}

{% include "gemm/hopper_main.cuh" %}
