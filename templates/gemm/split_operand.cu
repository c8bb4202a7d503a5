// Splits B for wgmma_split.cu, and lays it out exactly as wgmma reads it, so that a tile is one
// contiguous copy. A warp makes one group: 8 columns by 32 of K, zero beyond B's edges.
{% include "common/ptx.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/split_float.cuh" %}
{% include "gemm/split_layout.cuh" %}

// A lane's share of a group: eight values along K, of which the first `count` exist.
DEVICE void load_eight(const Args* args, f32 (&values)[8], const f32* from, int count) {
    if (count >= 8 && args->b_row == 1 && args->b_aligned) {
        const auto eight = *(const Pack<f32, 8>*)from;
        UNROLLED for (int i = 0; i < 8; ++i) values[i] = eight.at[i];
    } else {
        UNROLLED for (int i = 0; i < 8; ++i, from += args->b_row) values[i] = i < count ? *from : 0;
    }
}

KERNEL(THREADS, 1) {
    UNPACK_ARGS();
    const u32 lane = THREAD_ID % 32, groups = args->part_groups, steps = CEIL_DIV(args->k, 32);
    const u32 index = BLOCK_ID * (THREADS / 32) + THREAD_ID / 32, line = index / groups, batch = line / steps;
    const u32 group = index - line * groups, step = line - batch * steps;
    // Only the batch axes along which B changes are stored.
    const u32 inners = args->b_inner ? args->inner_batches : 1;
    Place place;
    place.outer = batch / inners;
    place.inner = batch % inners;
    const i64 col = group * 8 + lane % 8, k = step * 32 + lane / 8 * 8;
    const f32* from = &ELEMENT(f32, b, place, k, col);
    if (THREAD_ID == 0) prefetch_span(args->b, args->b_prefetch);
    await_prior_kernels();
    if (place.outer >= (args->b_outer ? args->batches / args->inner_batches : 1)) return;

    f32 values[8];
    load_eight(args, values, from, col < args->n ? args->k - k : 0);
    store_parts(split_group(args, place, step, group), values);
}
