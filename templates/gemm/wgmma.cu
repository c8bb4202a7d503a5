// GEMM on Hopper for float16, bfloat16 and int8: TMA fills the stages and wgmma reads both
// operands from them. It wins wherever there is enough work to pay for its longer start.
//
// A step is 128 bytes of K. A K-major tile is one box of swizzled 128-byte rows; any other is a
// row of boxes, each 64 wide and TILE_K deep, which wgmma transposes as it reads. With REWORKS
// the producers fetch misaligned operands themselves, which saves small problems a launch.
{% include "gemm/hopper_parts.cuh" %}
{% include "gemm/shifted_lines.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{% if integer %}
{{ define_wgmma(tile_n, acc, "k32.s32.s8.s8") }}
{% else %}
{{ define_wgmma(tile_n, acc, "k16.f32.%s.%s" % (input, input), ", 1, 1, %d, %d" % (1 - a_k_major, 1 - b_k_major)) }}
{% endif %}

constexpr int BOX_BYTES = TILE_K * 128, B_LINES = B_K_MAJOR ? TILE_N : CEIL_DIV(TILE_N, 64) * 64;
constexpr int A_BYTES = TILE_M * 128, B_BYTES = B_LINES * 128;
constexpr int A_SPILL = A_BYTES + B_BYTES, B_SPILL = A_SPILL + TILE_M * 16;

DEVICE bool a_mapped(const Args* args) { return !REWORKS || args->a_mapped; }
DEVICE bool b_mapped(const Args* args) { return !REWORKS || args->b_mapped; }
DEVICE bool all_mapped(const Args*) { return !REWORKS; }
DEVICE void prefetch_maps(const Args* args) {
    if (a_mapped(args)) prefetch_map(&args->a_map);
    if (b_mapped(args)) prefetch_map(&args->b_map);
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

struct Loader {
    ShiftedLines<A_K_MAJOR, TILE_M> a;
    ShiftedLines<B_K_MAJOR, B_LINES> b;

    DEVICE Loader(const Args* args, const Place& place)
        : a(&ELEMENT(INPUT, a, place, place.row, place.k_begin), A_K_MAJOR ? args->a_row : args->a_col, args->m - place.row),
          b(&ELEMENT(INPUT, b, place, place.k_begin, place.col), B_K_MAJOR ? args->b_col : args->b_row, args->n - place.col) {}

    DEVICE void start_tma(const Args* args, const Place& place, int k, u32 stage, u32 barrier) const {
        barrier_expect(barrier, a_mapped(args) * A_BYTES + b_mapped(args) * B_BYTES);
        if (a_mapped(args)) load_operand<A_K_MAJOR, TILE_M, 1>(stage, &args->a_map, barrier, place.row, k, BATCH_COORDINATES(a, place));
        if (b_mapped(args)) load_operand<B_K_MAJOR, TILE_N, PAIR>(stage + A_BYTES, &args->b_map, barrier, place.col, k, BATCH_COORDINATES(b, place));
    }

    DEVICE u32 start_copies(const Args* args, int depth, u32 stage) {
        if (!a_mapped(args)) a.fetch(stage, stage + A_SPILL, depth);
        if (!b_mapped(args)) b.fetch(stage + A_BYTES, stage + B_SPILL, depth);
        return a.shift | b.shift << 4;
    }
};

DEVICE void rework_step(const Args* args, char* stage, u32 shifts) {
    if (!a_mapped(args)) decltype(Loader::a)::align(stage, stage + A_SPILL, shifts & 15);
    if (!b_mapped(args)) decltype(Loader::b)::align(stage + A_BYTES, stage + B_SPILL, shifts >> 4 & 15);
}

template <bool K_MAJOR>
DEVICE u64 descriptor(u32 tile, int quarter) {
    return K_MAJOR ? k_major_descriptor(tile) + quarter * 2 : matrix_descriptor(tile, BOX_BYTES, 1024, true) + quarter * 128;
}

DEVICE void multiply_tile(ACC (&sums)[TILE_N / 2], StageRing& ring, char* shared, int group_row, int steps) {
    u32 previous = 0;
    ROLLED for (int step = 0; step < steps; ++step) {
        const u32 stage = shared_address(shared) + ring.stage * STAGE_BYTES;
        ring.await_full();
        pin(sums);
        wgmma_begin();
        UNROLLED for (int quarter = 0; quarter < 4; ++quarter)
            wgmma(sums, descriptor<A_K_MAJOR>(stage + group_row * 128, quarter), descriptor<B_K_MAJOR>(stage + A_BYTES, quarter), step | quarter);
        wgmma_commit();
        // This step keeps the tensor cores busy while the last one's stage is handed back.
        wgmma_await<1>();
        if (step) ring.release(previous);
        previous = ring.stage;
        ring.advance();
    }
    wgmma_await<0>();
    pin(sums);
    ring.release(previous);
}

{% include "gemm/hopper_main.cuh" %}
