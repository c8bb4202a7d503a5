// Splits B for wgmma_split.cu, and lays it out exactly as wgmma reads it, so that a tile is one
// contiguous copy. A warp makes one group: 8 columns by 32 of K, zero beyond B's edges.
{% include "gemm/epilogue.h" %}
{% include "gemm/split_float.cuh" %}
{% include "gemm/split_layout.cuh" %}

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
    await_prior_kernels();
    if (place.outer >= (args->b_outer ? args->batches / args->inner_batches : 1)) return;

    f32 values[8];
    if (args->b_row == 1 && args->b_aligned && col < args->n && k + 8 <= args->k) {
        *(float4*)values = *(const float4*)from;
        *(float4*)(values + 4) = *(const float4*)(from + 4);
    } else {
        UNROLLED for (int i = 0; i < 8; ++i) values[i] = col < args->n && k + i < args->k ? from[i * args->b_row] : 0;
    }
    u32 parts[3][4];
    UNROLLED for (int i = 0; i < 4; ++i) split_pair(values[2 * i], values[2 * i + 1], parts[0][i], parts[1][i], parts[2][i]);
    uint4* to = (uint4*)split_group(args, place, step, group) + lane;
    UNROLLED for (int part = 0; part < 3; ++part) to[32 * part] = make_uint4(parts[part][0], parts[part][1], parts[part][2], parts[part][3]);
}
