// `merge_group(state, lanes, exchange)` leaves the first thread of each group of `lanes` with the
// merged States of them all. Every thread of the block calls it, and for groups of more than a warp
// only once.
{% include "common/block_reduce.h" %}

#if CUDA
{% set ranked = reduction in ("argmax", "argmin") and value == "f32" and index == "i32" %}
#define RANKS_IN_HARDWARE (__CUDA_ARCH__ >= 800 && {{ ranked | int }})

DEVICE State merge_in_warp(State state, int lanes) {
#if RANKS_IN_HARDWARE
    if (lanes >= 32) {
        // Integers in the order of merit. Adding zero makes the two zeros equal.
        const f32 merit = {{ "" if reduction == "argmax" else "-" }}state.total + 0.0f;
        const int bits = FLOAT_BITS(merit), rank = merit != merit ? 0x7fffffff : bits ^ (bits >> 31 & 0x7fffffff);
        const int best = __reduce_max_sync(~0u, rank);
        state.position = __reduce_min_sync(~0u, rank == best ? state.position : NOWHERE);
        state.total = {{ "" if reduction == "argmax" else "-" }}BITS_FLOAT(best ^ (best >> 31 & 0x7fffffff));
        return state;
    }
#endif
    UNROLLED for (int distance = 1; distance < 32; distance *= 2) {
        if (distance >= lanes) break;
        state = merge(state, shuffle_xor(state, distance));
    }
    return state;
}

DEVICE State merge_group(State state, int lanes, State* exchange) {
    state = merge_in_warp(state, lanes);
    if (lanes <= 32) return state;
    const int warps = lanes >> 5, warp = THREAD_ID >> 5, lane = THREAD_ID & 31;
    if (lane == 0) exchange[warp] = state;
    BARRIER();
    if (warp & (warps - 1)) return state;
    return merge_in_warp(lane < warps ? exchange[warp + lane] : nothing(), RANKS_IN_HARDWARE ? 32 : warps);
}
#else
DEFINE_GROUP_REDUCE(merge_group, State, merge)
#endif
