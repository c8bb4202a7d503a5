// XNOR convolutions on Hopper's 1-bit wgmma. It wins all but the smallest.
//
// A block stays resident with TILE_N filters in shared memory, and each warpgroup takes 64 pixels
// at a time, gathered from global memory straight into registers. A lane loads units of 64 signs,
// so a step of K is four units. Signs differ where a & ~b or ~a & b, so the filters are stored
// twice, once inverted; a tap in the padding is zero on both sides and drops out.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "xnor/problem.h" %}
{% include "xnor/fragments.cuh" %}
{% include "xnor/pixels.cuh" %}
{% from "common/wgmma.j2" import define_wgmma %}
{{ define_wgmma(tile_n, "i32", "k256.s32.b1.b1.and.popc", a_in_registers=true) }}

constexpr int PANEL_BYTES = TILE_N * 128;  // two steps of every filter, in swizzled rows

// Where a unit lies: in the image, relative to a pixel's first tap, and in its filter.
struct __align__(16) Unit { u32 in_image; int y, x; u16 in_filter, signs; };

DEVICE Unit unit_of(const Args* args, int index) {
    const int in_a_tap = CEIL_DIV((int)args->length, 64), tap = index / in_a_tap, within = index - tap * in_a_tap;
    const int line = small_quotient(tap, args->per_taps_x), pitch = 2 * args->tap_chunks;
    if (line >= args->taps_y) return {0, 1 << 30, 0, 0, 0};  // outside every image
    const int y = line * (int)args->dilation_y, x = (tap - line * (int)args->taps_x) * (int)args->dilation_x;
    return {(y * (u32)args->width + x) * pitch + within, y, x, (u16)(tap * pitch + within), (u16)min((int)args->length - 64 * within, 64)};
}

DEVICE void load_filters(const Args* args, i64 col, const Unit* units, int steps, char* panels) {
    constexpr int BATCH = 4, ROUND = THREADS / TILE_N;  // steps that a thread, and the block, load at once
    const int filter = THREAD_ID % TILE_N;
    const uint2* from = (const uint2*)column_of(args, col + filter);
    ROLLED for (int first = THREAD_ID / TILE_N; first < steps; first += BATCH * ROUND) {
        uint2 loaded[BATCH][4];
        UNROLLED for (int turn = 0; turn < BATCH; ++turn)
            UNROLLED for (int i = 0; i < 4; ++i)
                if (first + turn * ROUND < steps) loaded[turn][i] = from[units[4 * (first + turn * ROUND) + i].in_filter];
        UNROLLED for (int turn = 0; turn < BATCH; ++turn) {
            const int step = first + turn * ROUND;
            const auto [p, q, r, s] = loaded[turn];
            const uint4 quarters[4] = {{~p.x, ~q.x, ~r.x, ~s.x}, {~p.y, ~q.y, ~r.y, ~s.y}, {p.x, q.x, r.x, s.x}, {p.y, q.y, r.y, s.y}};
            UNROLLED for (int i = 0; step < steps && i < 4; ++i)
                *(uint4*)(panels + step / 2 * PANEL_BYTES + swizzled<128>(filter * 128 + step % 2 * 64 + 16 * i)) = quarters[i];
        }
    }
}

// DEPTH steps of a lane's two rows, on their way from memory.
struct Gather {
    Pixel pixels[2];
    uint2 words[DEPTH][2];
    u32 masks[DEPTH][2], signs[2];

    DEVICE void move_to(const Args* args, u32 row) {
        UNROLLED for (int half = 0; half < 2; ++half) pixels[half] = pixel_of(args, min(row + 8 * half, (u32)args->m - 1));
    }
    // A unit in the padding is loaded from somewhere safe and masked, so no load waits on a branch.
    DEVICE void load(const Args* args, const Unit* units) {
        signs[0] = signs[1] = 0;
        UNROLLED for (int d = 0; d < DEPTH; ++d) {
            const Unit unit = units[4 * d];
            UNROLLED for (int half = 0; half < 2; ++half) {
                const u32 mask = masks[d][half] = pixels[half].sees(args, unit.y, unit.x) ? ~0u : 0;
                words[d][half] = ((const uint2*)args->a)[(2 * pixels[half].origin + unit.in_image) & mask];
                signs[half] += unit.signs & mask;
            }
            pin(masks[d]);
        }
    }
};

KERNEL(THREADS, RESIDENT) {
    extern __shared__ __align__(1024) char shared[];
    UNPACK_ARGS();
    const int steps = CEIL_DIV((int)(args->taps_y * args->taps_x) * CEIL_DIV((int)args->length, 64), 4 * DEPTH) * DEPTH;
    Unit* units = (Unit*)(shared + CEIL_DIV(steps, 2) * PANEL_BYTES);
    i32* thresholds = (i32*)(units + 4 * steps);
    const int lane = THREAD_ID % 32u, warp = __shfl_sync(~0u, THREAD_ID / 32u, 0);
    const Place place = locate(args, BLOCK_ID);
    const u32 row_step = BLOCK_COUNT / (u32)args->tiles_n * TILE_M;
    prefetch_operands(args);
    for (int index = THREAD_ID; index < 4 * steps; index += THREADS) units[index] = unit_of(args, index);
    Gather next;
    u32 row = place.row + 16 * warp;
    next.move_to(args, row + lane / 4);
    __syncthreads();
    await_prior_kernels();
    next.load(args, units + lane % 4);
    const i32 threshold = PACKED ? near_threshold(args, place.col + THREAD_ID % TILE_N) : 0;
    load_filters(args, place.col, units, steps, shared);
    if (THREAD_ID < TILE_N) thresholds[THREAD_ID] = threshold;
    publish_shared();
    __syncthreads();

    ROLLED for (; row - warp % 4 * 16 < (u32)args->m; row += row_step) {
        i32 sums[TILE_N / 2];
        u32 signs[2] = {};
        ROLLED for (int first = 0; first < steps; first += DEPTH) {
            u32 plain[DEPTH][4], inverted[DEPTH][4];
            signs[0] += next.signs[0], signs[1] += next.signs[1];
            UNROLLED for (int d = 0; d < DEPTH; ++d) {
                UNROLLED for (int e = 0; e < 4; ++e) {
                    const u32 word = e < 2 ? next.words[d][e % 2].x : next.words[d][e % 2].y;
                    plain[d][e] = word & next.masks[d][e % 2];
                    inverted[d][e] = ~word & next.masks[d][e % 2];
                }
                pin(plain[d]), pin(inverted[d]);
            }
            pin(sums);
            wgmma_begin();
            UNROLLED for (int d = 0; d < DEPTH; ++d) {
                const u32 step = first + d;
                const u64 filters = k_major_descriptor(shared_address(shared)) + (step / 2 * PANEL_BYTES + step % 2 * 64) / 16;
                wgmma(sums, plain[d], filters, d || first);
                wgmma(sums, inverted[d], filters + 2, 1);
            }
            wgmma_commit();
            const bool last = first + DEPTH == steps;
            if (last) next.move_to(args, row + row_step + lane / 4);
            next.load(args, units + (last ? 0 : 4 * (first + DEPTH)) + lane % 4);
            wgmma_await<0>();
            pin(sums);
            UNROLLED for (int d = 0; d < DEPTH; ++d) pin(plain[d]), pin(inverted[d]);
        }
        UNROLLED for (int half = 0; half < 2; ++half) signs[half] = quad_sum(signs[half]);
        store_fragments<TILE_N>(args, row, place.col, 0, thresholds + TILE_N + warp * PIECE_WORDS, [&](int j, int half) {
            const int2 less = PACKED ? *(const int2*)&thresholds[8 * j + lane % 4 * 2] : make_int2(0, 0);
            const i32* pair = &sums[4 * j + 2 * half];
            return make_int2(signs[half] - 2 * pair[0] - less.x, signs[half] - 2 * pair[1] - less.y);
        });
    }
}
