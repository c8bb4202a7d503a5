// Shared memory, asynchronous copies and clusters. Shared addresses are 32-bit offsets.

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Copies the first `valid` of BYTES bytes and zeroes the rest.
template <int BYTES>
DEVICE void copy_async(u32 to, const void* from, int valid) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(valid), "n"(BYTES) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Four 8 x 8 matrices of 16-bit values; each lane gives the address of one row.
template <bool TRANSPOSE>
DEVICE void load_matrices(u32 (&to)[4], u32 from) {
    if (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
}

// The 16 bytes that start `shift` bytes, a multiple of UNIT, into two consecutive vectors.
template <int UNIT>
DEVICE uint4 shifted(uint4 low, uint4 high, int shift) {
    u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    UNROLLED for (int w = 0; w < 6; ++w) words[w] = shift & 8 ? words[w + 2] : words[w];
    if (UNIT < 8) UNROLLED for (int w = 0; w < 5; ++w) words[w] = shift & 4 ? words[w + 1] : words[w];
    if (UNIT < 4) UNROLLED for (int w = 0; w < 4; ++w) words[w] = __funnelshift_r(words[w], words[w + 1], shift * 8);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// A barrier for some of a block's warps. Number 0 is __syncthreads's.
DEVICE void sync_threads(int number, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

template <typename T, int COUNT>
struct __align__(MIN(sizeof(T) * COUNT, 16)) Pack { T at[COUNT]; };

#if __CUDA_ARCH__ >= 900
// This orders no memory: the ordering form waits for global memory too, which takes 0.5 µs.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
// Before arriving, makes this thread's writes to its block's shared memory visible to the cluster.
DEVICE void publish_to_cluster() { asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same shared address in another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}
template <typename T>
DEVICE T load_from_cluster(u32 address) {
    static_assert(sizeof(T) == 16);
    union { u32 words[4]; T value; } data;
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(data.words[0]), "=r"(data.words[1]), "=r"(data.words[2]), "=r"(data.words[3])
                 : "r"(address));
    return data.value;
}
#endif
