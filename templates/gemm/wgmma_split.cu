// float32 GEMM on Hopper's tensor cores, as six bfloat16 products (see split_float.cuh).
//
// B arrives already split, from split_operand.cu. A stays float32, in any layout, and is split in
// registers: so the host makes the larger operand A, and skinny problems still read it only once.
// While one consumer warpgroup splits and adds, the other keeps the tensor cores busy.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/tile_store.cuh" %}
{% include "gemm/split_float.cuh" %}
{% include "gemm/split_layout.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, acc, "k16.f32.bf16.bf16", ", 1, 1, 0", a_in_registers=true) }}

constexpr int A_BYTES = TILE_M * 128, B_BYTES = TILE_N / 8 * SPLIT_GROUP_BYTES;

// Where TMA cannot read A, the whole producer warpgroup copies it, one value at a time.
DEVICE int producer_threads(const Args* args) { return args->a_mapped ? 1 : 128; }
DEVICE int producer_arrivals(const Args* args) { return args->a_mapped ? 1 : 129; }
DEVICE void prefetch_maps(const Args* args) {
    if (args->a_mapped) prefetch_map(&args->a_map);
    if (args->out_mapped) prefetch_map(&args->out_map);
}

// A's tile is one swizzled box if it is K-major, and otherwise a box for each 32 rows.
DEVICE u32 a_offset(int row, int k) {
    return swizzled<128>(A_K_MAJOR ? row * 128 + k * 4 : row / 32 * 4096 + k * 128 + row % 32 * 4);
}

DEVICE void load_step(const Args* args, const Place& place, int k, u32 stage, u32 barrier) {
    if (THREAD_ID == 0) {
        barrier_expect(barrier, B_BYTES + (args->a_mapped ? A_BYTES : 0));
        const int half = BLOCK_ID % PAIR * (B_BYTES / PAIR);
        const char* parts = split_group(args, place, k / 32, place.col / 8);
        load_bulk<PAIR>(stage + A_BYTES + half, parts + half, B_BYTES / PAIR, barrier);
    }
    if (args->a_mapped) {
        if (A_K_MAJOR) load_box(stage, &args->a_map, barrier, k, place.row, BATCH_COORDINATES(a, place));
        else UNROLLED for (int row = 0; row < TILE_M; row += 32)
            load_box(stage + row * 128, &args->a_map, barrier, place.row + row, k, BATCH_COORDINATES(a, place));
        return;
    }
    // Lanes run along the contiguous axis, and a thread's values are LINES lines apart.
    constexpr int WIDTH = A_K_MAJOR ? 32 : TILE_M, LINES = 128 / WIDTH;
    const int row = A_K_MAJOR ? THREAD_ID / WIDTH : THREAD_ID % WIDTH;
    const int depth = A_K_MAJOR ? THREAD_ID % WIDTH : THREAD_ID / WIDTH;
    const int rows_left = (int)(args->m - place.row) - row, depth_left = (int)place.k_end - k - depth;
    const int lines_left = A_K_MAJOR ? (depth_left > 0 ? rows_left : 0) : (rows_left > 0 ? depth_left : 0);
    const f32* from = &ELEMENT(f32, a, place, place.row + row, k + depth);
    const i64 step = LINES * (A_K_MAJOR ? args->a_row : args->a_col);
    _Pragma("unroll 8") for (int line = 0; line < TILE_M / 4 * LINES; line += LINES, from += step)
        copy_async<4>(stage + (A_K_MAJOR ? a_offset(row + line, depth) : a_offset(row, depth + line)), from, line < lines_left ? 4 : 0);
    barrier_arrive_after_copies(barrier);
}

DEVICE void multiply_tile(f32 (&sums)[1][TILE_N / 2], Ring<STAGES, PAIR>& ring, char* shared, int group_row, int steps) {
    const int lane = THREAD_ID % 32, row = group_row + THREAD_ID / 32 % 4 * 16 + lane / 4;
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] = 0;
    f32 step_sums[TILE_N / 2];
    ROLLED for (int step = 0; step < steps; ++step) {
        const char* stage = shared + ring.stage * STAGE_BYTES;
        ring.await_full();
        u32 a[2][3][4];
        UNROLLED for (int i = 0; i < 8; ++i) {
            const int r = row + i % 2 * 8, k = i / 2 * 8 + lane % 4 * 2;
            const f32* first = (const f32*)(stage + a_offset(r, k));
            const float2 pair = A_K_MAJOR ? *(const float2*)first : make_float2(*first, *(const f32*)(stage + a_offset(r, k + 1)));
            split_pair(pair.x, pair.y, a[i / 4][0][i % 4], a[i / 4][1][i % 4], a[i / 4][2][i % 4]);
        }
        const u64 b = matrix_descriptor(shared_address(stage) + A_BYTES, 128, SPLIT_GROUP_BYTES, false);
        UNROLLED for (int i = 0; i < 6; ++i) pin(a[i / 3][i % 3]);
        pin(step_sums);
        wgmma_begin();
        UNROLLED for (int product = 0; product < 6; ++product)
            UNROLLED for (int half = 0; half < 2; ++half)
                wgmma(step_sums, a[half][split_left(product)], b + split_right(product) * 32 + half * 16, product | half);
        wgmma_commit();
        wgmma_await<0>();
        pin(step_sums);
        ring.release(ring.stage);
        ring.advance();
        // Tensor cores truncate, so the running sum is kept outside them.
        UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] += step_sums[i];
    }
    UNROLLED for (int i = 0; i < TILE_N / 2; ++i) sums[0][i] *= SPLIT_UNSCALE;
}

{% include "gemm/hopper_main.cuh" %}
