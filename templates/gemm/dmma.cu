// float64 GEMM on Hopper: the TMA pipeline feeds mma.sync, since wgmma has no float64.
// A consumer warp owns 16 rows of the tile and all its columns. With no loads and no block-wide
// barriers of their own, the warps keep the tensor cores busy, so this wins all but tiny problems.
{% include "gemm/hopper_parts.cuh" %}
{% include "gemm/mma_atoms.cuh" %}
{% include "gemm/swizzled_tile.cuh" %}

using BTile = SwizzledTile<B_K_MAJOR, CEIL_DIV(TILE_N, 16) * 16>;

DEVICE bool all_mapped(const Args* args) { return args->a_mapped && args->b_mapped; }
DEVICE void prefetch_maps(const Args* args) {
    if (args->a_mapped) prefetch_map(&args->a_map);
    if (args->b_mapped) prefetch_map(&args->b_map);
}

struct Loader {
    ATile a;
    BTile b;

    DEVICE Loader(const Args* args, const Place& place)
        : a(a_tile_at(args, place)), b(&ELEMENT(INPUT, b, place, place.k_begin, place.col), args->b_col, args->b_row, MIN(args->n - place.col, TILE_N)) {}

    DEVICE void start_tma(const Args* args, const Place& place, int k, u32 stage, u32 barrier) const {
        barrier_expect(barrier, args->a_mapped * ATile::BYTES + args->b_mapped * BTile::BYTES);
        if (args->a_mapped) ATile::load(stage, &args->a_map, barrier, place.row, k, BATCH_COORDINATES(a, place));
        if (args->b_mapped) BTile::load(stage + ATile::BYTES, &args->b_map, barrier, place.col, k, BATCH_COORDINATES(b, place));
    }

    DEVICE void start_copies(const Args* args, int depth, u32 stage) {
        if (!args->a_mapped) a.copy(stage, args->a_row, args->a_col, depth);
        if (!args->b_mapped) b.copy(stage + ATile::BYTES, args->b_col, args->b_row, depth);
    }
};

DEVICE void multiply_tile(f64 (&sums)[TILE_N / 2], StageRing& ring, char* shared, int group_row, int steps) {
    const int lane = threadIdx.x % 32, row = group_row + threadIdx.x / 32 % 4 * 16 + lane / 4;
    // The order of K within a step is free. These pairs avoid bank conflicts in either layout.
    const int k = 2 * (0x6530 >> lane % 4 * 4 & 7);
    const u32 a_first = opaque(ATile::offset(row, k)), b_first = opaque(BTile::offset(lane / 4, k)), zero = opaque(lane) ^ lane;
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[i] = 0;
    u32 previous = 0;
    ROLLED for (int step = 0; step < steps; ++step, ring.advance()) {
        const char* stage = shared + ring.stage * STAGE_BYTES;
        ring.await_full();
        // A release can overtake loads that are still in flight, so it waits a step.
        __syncwarp();
        if (step) ring.release(previous);
        previous = ring.stage;
        UNROLLED for (int half = 0; half < 2; ++half) {
            const auto top = ATile::pair(stage, a_first ^ ATile::offset(0, 2 * half));
            const auto bottom = ATile::pair(stage, a_first ^ ATile::offset(8, 2 * half));
            Fragment a = {top.at[0], bottom.at[0], top.at[1], bottom.at[1]};
            // Vectors leave the values in the wrong registers. This has them moved only once.
            if (A_K_MAJOR) UNROLLED for (int i = 0; i < 4; ++i)
                a.values[i] = __hiloint2double(__double2hiint(a.values[i]) ^ zero, __double2loint(a.values[i]) ^ zero);
            UNROLLED for (int col = 0; col < TILE_N; col += 8) {
                const auto b = BTile::pair(stage + ATile::BYTES + col / 16 * 2048, b_first ^ BTile::offset(col % 16, 2 * half));
                multiply((f64(&)[4])sums[col / 2], a, {b.at[0], b.at[1]}, 0);
            }
        }
    }
    publish_shared();
    __syncwarp();
    ring.release(previous);
}

{% include "gemm/hopper_main.cuh" %}
