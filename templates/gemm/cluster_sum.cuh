// Adds the sums of a cluster whose blocks each took a share of K, always in the same order.
//
// A tile is cut into pieces of 16 x 8, each one tensor-core fragment, and each block owns a run of
// them. Warps send their pieces from registers straight to the owner's inbox. A block has PLANES
// copies of each piece if its warps divide K too.

DEVICE u32 cluster_size() { u32 size; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size)); return size; }
DEVICE u32 cluster_rank() { u32 rank; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank)); return rank; }
// Exact below 2^20, and much shorter than an integer division.
DEVICE int float_quotient(int a, int b) { return __fdividef(a + 0.5f, b); }

template <int PLANES, int TEAM_WARPS>
struct ClusterSum {
    typedef Pack<ACC, 16 / sizeof(ACC)> Vector;
    static constexpr int PIECES_A_STRIP = TILE_N / 8, PIECE_BYTES = 128 * sizeof(ACC), VECTORS = PIECE_BYTES / 512;
    static constexpr int AT_ONCE = MAX(MIN(TILE_M * TILE_N / 512 / TEAM_WARPS, 4 / VECTORS), 1);
    char* end;  // of the inbox; the barrier lies there
    int pieces, run;
    u32 target, target_barrier;  // lane i knows where the warp's i-th piece goes

    // The warp sends pieces of one plane, and each lane gives the corner of one of them.
    DEVICE ClusterSum(const Args* args, const Place& place, char* end, int row, int col, int plane) : end(end) {
        const int blocks = cluster_size(), piece = row / 16 * PIECES_A_STRIP + col / 8;
        pieces = CEIL_DIV((u32)MIN(args->m - place.row, TILE_M), 16) * PIECES_A_STRIP;
        run = float_quotient(pieces + blocks - 1, blocks);
        const int owner = min(float_quotient(piece, run), blocks - 1);
        const int slot = ((piece - owner * run) * blocks + cluster_rank()) * PLANES + plane;
        target = in_block(shared_address(end) - inbox_bytes() + slot * PIECE_BYTES, owner);
        target_barrier = in_block(shared_address(end), owner);
    }
    DEVICE int inbox_bytes() const { return run * cluster_size() * PLANES * PIECE_BYTES; }
    DEVICE int owned() const { return max(min(pieces - (int)cluster_rank() * run, run), 0); }

    // Every thread calls this once it has no other use for the inbox's memory. Warps that take no
    // part must exit, which excuses them from the cluster's barrier.
    DEVICE void open(int thread) const {
        if (thread == 0) {
            barrier_init(shared_address(end), 1);
            barrier_expect(shared_address(end), owned() * cluster_size() * PLANES * PIECE_BYTES);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        cluster_arrive();
    }

    // Call cluster_wait before the first, and only for strips of 16 rows that exist.
    DEVICE bool exists(int row) const { return row / 16 * PIECES_A_STRIP < pieces; }
    DEVICE void send(int index, const ACC* sums) const {
        const u32 to = __shfl_sync(~0u, target, index) + threadIdx.x % 32 * 16, barrier = __shfl_sync(~0u, target_barrier, index);
#if INPUT_BYTES == 8
        UNROLLED for (int i = 0; i < 2; ++i)
            asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f64 [%0], {%2, %3}, [%1];"
                         ::"r"(to + 512 * i), "r"(barrier), "d"(sums[2 * i]), "d"(sums[2 * i + 1]));
#else
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
                     ::"r"(to), "r"(barrier){% for i in range(4) %}, "{{ "r" if integer else "f" }}"(sums[{{ i }}]){% endfor %});
#endif
    }

    // A warp takes AT_ONCE neighbouring pieces at a time. What needs no sum is worked out before the wait.
    DEVICE void finish(const Args* args, const Place& place, int warp) const {
        const int lane = threadIdx.x % 32, shares = cluster_size() * PLANES, count = owned();
        const int rows = (int)MIN(args->m - place.row, TILE_M) - lane / 4, cols = (int)MIN(args->n - place.col, TILE_N) - lane % 4 * 2;
        const i64 first_row = place.row + lane / 4, first_col = place.col + lane % 4 * 2;
        const i64 row_step = args->out_row, col_step = args->out_col;
        const bool fused = is_fused(args), paired = args->out_aligned && args->n % 2 == 0;
        const char* inbox = end - inbox_bytes() + lane * 16;
        OUTPUT* corner = &ELEMENT(OUTPUT, out, place, first_row, first_col);
        ROLLED for (int first = warp * AT_ONCE; first < count; first += TEAM_WARPS * AT_ONCE) {
            int row[AT_ONCE], col[AT_ONCE];
            const char* from[AT_ONCE];
            OUTPUT* to[AT_ONCE];
            UNROLLED for (int p = 0; p < AT_ONCE; ++p) {
                const u32 own = min(first + p, count - 1), piece = cluster_rank() * run + own;
                row[p] = first + p < count ? piece / PIECES_A_STRIP * 16 : TILE_M;
                col[p] = piece % PIECES_A_STRIP * 8;
                from[p] = inbox + own * shares * PIECE_BYTES;
                to[p] = corner + row[p] * row_step + col[p] * col_step;
                asm volatile("" : "+l"(to[p]));
            }
            auto row_of = [&](int i) { return row[i / 4] + i / 2 % 2 * 8; };
            auto col_of = [&](int i) { return col[i / 4] + i % 2; };
            auto inside = [&](int i) { return row_of(i) < rows && col_of(i) < cols; };
            ACC sums[4 * AT_ONCE] = {};
            auto add = [&](int share) {
                UNROLLED for (int v = 0; v < AT_ONCE * VECTORS; ++v) {
                    const Vector more = *(const Vector*)(from[v / VECTORS] + share * PIECE_BYTES + v % VECTORS * 512);
                    UNROLLED for (int i = 0; i < 4 / VECTORS; ++i) sums[v * 4 / VECTORS + i] += more.at[i];
                }
            };
            barrier_wait(shared_address(end), 0);
            int share = 0;
            ROLLED for (; share + 4 <= shares; share += 4) UNROLLED for (int i = 0; i < 4; ++i) add(share + i);
            if (shares & 2) add(share), add(share + 1);
            if (shares & 1) add(shares - 1);

            if (!all_finite(sums)) {
                ROLLED for (int turn = 0; turn < 4 * AT_ONCE; ++turn) {
                    int r, c;
                    ACC sum;
                    UNROLLED for (int i = 0; i < 4 * AT_ONCE; ++i) if (i == turn) r = row_of(i), c = col_of(i), sum = sums[i];
                    if (r < rows && c < cols) store_result(args, place, first_row + r, first_col + c, sum);
                }
                continue;
            }
            UNROLLED for (int i = 0; i < 4 * AT_ONCE; ++i) sums[i] *= (ACC)args->alpha;
            if (fused) {
                ROLLED for (int is_c = !args->has_bias; is_c <= args->has_c; ++is_c) {
                    const Addend added(args, place, is_c, first_row, first_col);
                    UNROLLED for (int i = 0; i < 4 * AT_ONCE; ++i) sums[i] += added.at(row_of(i), col_of(i), inside(i));
                }
                if (args->activation) activate_all(args->activation, sums);
            }
            if (!SWAP && paired) UNROLLED for (int i = 0; i < 4 * AT_ONCE; i += 2) {
                const Pack<OUTPUT, 2> pair = narrow_pair(sums[i], sums[i + 1]);
                if (inside(i)) *(Pack<OUTPUT, 2>*)(to[i / 4] + i / 2 % 2 * 8 * row_step) = pair;
            } else UNROLLED for (int i = 0; i < 4 * AT_ONCE; ++i) {
                const OUTPUT value = NARROW(OUTPUT, sums[i]);
                if (inside(i)) to[i / 4][i / 2 % 2 * 8 * row_step + i % 2 * col_step] = value;
            }
        }
    }
};
