// Adds Sums over a cluster. Each warp posts its own to every block, whose barrier counts the
// bytes in. Unlike a cluster barrier, this does not wait for earlier stores to global memory.
// Rounds alternate between two mailboxes: a warp can be at most one round ahead of any other.

#define WARPS (THREADS / 32)

struct Mailboxes {
    u64 arrived[2];
    Sums posted[2][MAX_CLUSTER * WARPS];
};

DEVICE void open_mailboxes(Mailboxes* mail) {
    if (THREAD_ID < 2) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(mail->arrived + THREAD_ID)) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_arrive();
}

DEVICE Sums cluster_sums(Sums sums, Mailboxes* mail, int round, int rank, int blocks) {
    const int lane = THREAD_ID % 32, box = round % 2;
    const u32 arrived = shared_address(mail->arrived + box);
    sums = group_sums_in_warp(sums, 32);
    if (round == 0) cluster_wait();  // every block has opened its mailboxes
    if (THREAD_ID == 0)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     ::"r"(arrived), "r"(blocks * WARPS * (int)sizeof(Sums)) : "memory");
    if (lane < blocks) {
        u64 words[sizeof(Sums) / 8];
        memcpy(words, &sums, sizeof(Sums));
        const u32 slot = in_block(shared_address(&mail->posted[box][rank * WARPS + THREAD_ID / 32]), lane);
        UNROLLED for (int i = 0; i < sizeof(Sums) / 8; ++i)
            asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                         ::"r"(slot + 8 * i), "l"(words[i]), "r"(in_block(arrived, lane)) : "memory");
    }
    for (u32 done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(arrived), "r"(round / 2 % 2) : "memory");
    sums = {};
    ROLLED for (int i = lane; i < blocks * WARPS; i += 32) sums = add_sums(sums, mail->posted[box][i]);
    return group_sums_in_warp(sums, 32);
}
