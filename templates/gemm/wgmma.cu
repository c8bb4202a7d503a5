// GEMM on Hopper for float16, bfloat16 and int8: TMA fills the stages and wgmma reads both
// operands from them. It wins wherever there is enough work to pay for its longer start.
//
// A step is 128 bytes of K. A K-major tile is one box of swizzled 128-byte rows; any other is a
// row of boxes, each 64 wide and TILE_K deep, which wgmma transposes as it reads.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/tile_store.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{% if integer %}
{{ define_wgmma(tile_n, acc, "k32.s32.s8.s8") }}
{% else %}
{{ define_wgmma(tile_n, acc, "k16.f32.%s.%s" % (input, input), ", 1, 1, %d, %d" % (1 - a_k_major, 1 - b_k_major)) }}
{% endif %}

constexpr int A_BYTES = TILE_M * 128, BOX_BYTES = TILE_K * 128;

DEVICE int producer_threads(const Args*) { return 1; }
DEVICE int producer_arrivals(const Args*) { return 1; }
DEVICE void prefetch_maps(const Args* args) {
    prefetch_map(&args->a_map);
    prefetch_map(&args->b_map);
}

// With BLOCKS = 2, this block loads half of each box.
template <bool K_MAJOR, int EXTENT, int BLOCKS>
DEVICE void load_operand(u32 to, const TensorMap* map, u32 barrier, int line, int k, int inner, int outer) {
    const int skipped = BLOCK_ID % BLOCKS * (K_MAJOR ? EXTENT : TILE_K) / BLOCKS;
    to += skipped * 128;
    if (K_MAJOR) load_box<BLOCKS>(to, map, barrier, k, line + skipped, inner, outer);
    else UNROLLED for (int i = 0; i < CEIL_DIV(EXTENT, 64); ++i)
        load_box<BLOCKS>(to + i * BOX_BYTES, map, barrier, line + 64 * i, k + skipped, inner, outer);
}

DEVICE void load_tile(const Args* args, const Place& place, Ring<STAGES, PAIR>& ring, char* shared) {
    ROLLED for (int k = place.k_begin; k < (int)place.k_end; k += TILE_K, ring.advance()) {
        const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES, barrier = ring.full();
        ring.await_empty();
        barrier_expect(barrier, STAGE_BYTES);
        load_operand<A_K_MAJOR, TILE_M, 1>(stage, &args->a_map, barrier, place.row, k, BATCH_COORDINATES(a, place));
        load_operand<B_K_MAJOR, TILE_N, PAIR>(stage + A_BYTES, &args->b_map, barrier, place.col, k, BATCH_COORDINATES(b, place));
    }
}

template <bool K_MAJOR>
DEVICE u64 descriptor(u32 tile, int quarter) {
    return K_MAJOR ? k_major_descriptor(tile) + quarter * 2 : matrix_descriptor(tile, BOX_BYTES, 1024, true) + quarter * 128;
}

DEVICE void multiply_tile(ACC (&sums)[ROW_BLOCKS][TILE_N / 2], Ring<STAGES, PAIR>& ring, char* shared, int group_row, int steps) {
    u32 previous = 0;
    ROLLED for (int step = 0; step < steps; ++step) {
        const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES;
        ring.await_full();
        UNROLLED for (int block = 0; block < ROW_BLOCKS; ++block) pin(sums[block]);
        wgmma_begin();
        UNROLLED for (int quarter = 0; quarter < 4; ++quarter)
            UNROLLED for (int block = 0; block < ROW_BLOCKS; ++block)
                wgmma(sums[block], descriptor<A_K_MAJOR>(stage + (group_row + 64 * block) * 128, quarter),
                      descriptor<B_K_MAJOR>(stage + A_BYTES, quarter), step | quarter);
        wgmma_commit();
        // This step keeps the tensor cores busy while the last one's stage is handed back.
        wgmma_await<1>();
        if (step) ring.release(previous);
        previous = ring.stage;
        ring.advance();
    }
    wgmma_await<0>();
    UNROLLED for (int block = 0; block < ROW_BLOCKS; ++block) pin(sums[block]);
    ring.release(previous);
}

{% include "gemm/hopper_main.cuh" %}
