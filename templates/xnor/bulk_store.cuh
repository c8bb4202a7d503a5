// A warp writes 16 rows of numbers through the bulk copy engine, and goes on to its next tile while
// they drain. Each row is staged at its own offset from a 16-byte boundary, so any N will do: only
// the few numbers before the first boundary and after the last are stored by hand.

constexpr int BULK_COLS = MIN(TILE_N, 512 / sizeof(Number)), BULK_PITCH = BULK_COLS + 8, IN_VECTOR = 16 / sizeof(Number);

// `pair` is as for store_fragments.
template <typename Pair>
DEVICE void store_in_bulk(const Args* args, i64 row, i64 col, int share, Number* staging, Pair pair) {
    const int lane = THREAD_ID % 32, quad = lane % 4;
    if (row >= args->m) return;
    Number *to[2], *staged[2];
    int heads[2];
    UNROLLED for (int half = 0; half < 2; ++half) {
        to[half] = result_at(args, row + lane / 4 + 8 * half, col, share);
        const int offset = (u64)to[half] % 16 / sizeof(Number);
        staged[half] = staging + (lane / 4 + 8 * half) * BULK_PITCH + offset;
        heads[half] = -offset & (IN_VECTOR - 1);
    }
    u64 streaming;  // leaves the operands in the cache
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(streaming));
    const bool in_pairs = __all_sync(~0u, (heads[0] | heads[1]) % 2 == 0);

    UNROLLED for (int first = 0; first < TILE_N; first += BULK_COLS) {
        if (col + first >= args->n) break;
        await_store_reads<0>();
        __syncwarp();
        if (in_pairs) {
            UNROLLED for (int i = 0; i < BULK_COLS / 4; ++i) {
                const int2 dots = pair(first / 8 + i / 2, i % 2);
                *(Pack<Number, 2>*)&staged[i % 2][i / 2 * 8 + 2 * quad] = {(Number)dots.x, (Number)dots.y};
            }
        } else {
            UNROLLED for (int i = 0; i < BULK_COLS / 4; ++i) {
                const int2 dots = pair(first / 8 + i / 2, i % 2);
                staged[i % 2][i / 2 * 8 + 2 * quad] = dots.x;
                staged[i % 2][i / 2 * 8 + 2 * quad + 1] = dots.y;
            }
        }
        publish_shared();
        __syncwarp();
        const int cols = MIN(args->n - col - first, BULK_COLS);
        UNROLLED for (int half = 0; half < 2; ++half) {
            if (row + lane / 4 + 8 * half >= args->m) continue;
            const int head = min(heads[half], cols), body = (cols - head) & -IN_VECTOR;
            Number* line = to[half] + first;
            if (quad == 0 && body)
                asm volatile("cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;"
                             ::"l"(line + head), "r"(shared_address(staged[half] + head)), "r"(body * (int)sizeof(Number)), "l"(streaming) : "memory");
            UNROLLED for (int e = 0; e < IN_VECTOR; e += 4) {
                if (e + quad < head) line[e + quad] = staged[half][e + quad];
                if (head + body + e + quad < cols) line[head + body + e + quad] = staged[half][head + body + e + quad];
            }
        }
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
}
