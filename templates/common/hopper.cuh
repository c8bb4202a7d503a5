// The parts of a Hopper pipeline: a producer fills a ring of shared-memory stages through TMA,
// and consumer warpgroups multiply them with wgmma. Include common/ptx.cuh first.

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 phase) {
    asm volatile("{\n.reg .pred done;\nagain:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(barrier), "r"(phase) : "memory");
}
DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Arrives, and makes the barrier wait for this many bytes of TMA traffic as well.
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Arrives once this thread's cp.async copies have landed.
DEVICE void barrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// True in one lane of a whole warp. Under this test, unlike one of the lane's number, the compiler
// issues TMA and barrier instructions without a loop over the lanes.
DEVICE bool elected() {
    u32 chosen;
    asm volatile("{\n.reg .pred chosen;\nelect.sync _|chosen, 0xffffffff;\nselp.u32 %0, 1, 0, chosen;\n}" : "=r"(chosen));
    return chosen;
}

// One lane arrives for its warp. racecheck credits that to the lane alone, even after __syncwarp,
// so benchmarks/check_sanitizer.py sets this to 32.
#ifndef ARRIVING_LANES
#define ARRIVING_LANES 1
#endif

// Each thread keeps its own position in the ring. With BLOCKS > 1, the blocks of a cluster fill
// each other's stages, so a stage is free only once all their consumers have released it.
template <int STAGE_COUNT, int BLOCKS = 1>
struct Ring {
    u32 barriers;  // 16 bytes a stage
    u32 stage = 0, phase = 0, stages_in_use = STAGE_COUNT;

    DEVICE u32 full() const { return barriers + 16 * stage; }

    // Every thread of the block calls this.
    DEVICE void init(int producer_arrivals, int consumer_warps) const {
        // One thread does it, since the lanes of a warp would take turns, with a fence each.
        if (threadIdx.x == 0) {
            UNROLLED for (int i = 0; i < STAGE_COUNT; ++i) {
                barrier_init(barriers + 16 * i, producer_arrivals);
                barrier_init(barriers + 16 * i + 8, consumer_warps * BLOCKS * ARRIVING_LANES);
            }
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        if (BLOCKS > 1) { cluster_arrive(); cluster_wait(); } else __syncthreads();
    }
    DEVICE void await_empty() const { barrier_wait(full() + 8, phase ^ 1); }
    DEVICE void await_full() const { barrier_wait(full(), phase); }
    DEVICE void advance() { if (++stage == stages_in_use) { stage = 0; phase ^= 1; } }

    // Every lane of a consumer warp calls this, once the warp has finished with stage `which`.
    // A warp whose lanes read the stage themselves must sync first.
    DEVICE void release(u32 which) const {
        const u32 empty = barriers + 16 * which + 8, lane = threadIdx.x % 32;
        if (ARRIVING_LANES > 1) for (int block = 0; block < BLOCKS; ++block) arrive_in(block, empty);
        else if (lane < BLOCKS) arrive_in(lane, empty);
    }
    DEVICE static void arrive_in(u32 block, u32 empty) {
        if (BLOCKS > 1) asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(empty, block)) : "memory");
        else barrier_arrive(empty);
    }
    // Consumers call this last: another block's releases must find this one alive. A cluster
    // barrier would not do, since it can overtake them.
    DEVICE void close() { if (BLOCKS > 1) ROLLED for (int i = 0; i < stages_in_use; ++i, advance()) await_empty(); }
};

DEVICE void prefetch_map(const TensorMap* map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// A box of a four-dimensional tensor. With BLOCKS > 1 it lands in every block of the cluster.
template <int BLOCKS = 1>
DEVICE void load_box(u32 to, const TensorMap* map, u32 barrier, int x, int y, int z = 0, int w = 0) {
    if (BLOCKS > 1)
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                     " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
                     ::"r"(to), "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w), "h"((u16)((1 << BLOCKS) - 1)) : "memory");
    else
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3, %4, %5, %6}], [%2];"
                     ::"r"(to), "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// Contiguous bytes, likewise.
template <int BLOCKS = 1>
DEVICE void load_bulk(u32 to, const void* from, u32 bytes, u32 barrier) {
    if (BLOCKS > 1)
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                     ::"r"(to), "l"(from), "r"(bytes), "r"(barrier), "h"((u16)((1 << BLOCKS) - 1)) : "memory");
    else
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// Each thread that wrote shared memory calls this before TMA or wgmma reads it.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void store_box(const TensorMap* map, u32 from, int x, int y, int z = 0, int w = 0) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];\n"
                 "cp.async.bulk.commit_group;" ::"l"(map), "r"(from), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}
// Until all but this thread's last PENDING stores have read their shared memory.
template <int PENDING>
DEVICE void await_store_reads() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// Where TMA puts a byte of a box whose rows are ROW_BYTES long (32, 64 or 128) and swizzled so.
template <int ROW_BYTES>
DEVICE u32 swizzled(u32 offset) { return offset ^ (offset >> 7 & (ROW_BYTES / 16 - 1)) << 4; }

// A wgmma operand in shared memory. Adding n to it moves it by 16 n bytes.
DEVICE u64 matrix_descriptor(u32 address, u32 leading_bytes, u32 stride_bytes, bool swizzle_128) {
    const u32 low = (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16;
    return (u64)(stride_bytes >> 4 | (u32)swizzle_128 << 30) << 32 | low;
}
// Rows of 128 bytes of K, as a box with 128-byte swizzling leaves them.
DEVICE u64 k_major_descriptor(u32 address) { return matrix_descriptor(address, 16, 1024, true); }

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wgmma_await() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving uses of these registers across a wgmma wait or fence.
template <int COUNT>
DEVICE void pin(f32 (&registers)[COUNT]) { UNROLLED for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(registers[i])::"memory"); }
template <typename T, int COUNT>
DEVICE void pin(T (&registers)[COUNT]) { UNROLLED for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(registers[i])::"memory"); }

// With two consumer warpgroups and one block a unit, the producer gives them its registers.
template <int PRODUCER = 40>
DEVICE void shed_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER)); }
template <int PRODUCER = 40>
DEVICE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((504 - PRODUCER) / 2)); }
