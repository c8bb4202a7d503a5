// Reduces rows, or a whole array, on a GPU. It wins where the reduced axis is the contiguous one.
//
// A group of 1 to THREADS threads takes a row, or one block's share of it, with LOADS packs in
// flight for each thread. The elements before the first aligned pack and after the last are edges,
// and are read singly.
{% include "reduce/shares.h" %}
{% include "reduce/groups.h" %}

#define EDGE(number) ((number) < head ? (number) : (number) + whole * PACK)
// Packs past `end` are read from the last one, and ignored.
#define TAKE_BATCH(pack_number, valid)                                                          \
    {                                                                                           \
        Packs packs[LOADS];                                                                     \
        UNROLLED for (int i = 0; i < LOADS; ++i)                                                \
            packs[i] = packs_at(args, along_reduced(args, row, head + (pack_number) * PACK));   \
        Value v[BATCH];                                                                         \
        UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_in(args, &packs[j / PACK], j % PACK); \
        absorb(&run, v, valid, head + pack * PACK, group * PACK);                               \
    }

KERNEL(THREADS, RESIDENT) {
    SHARED State exchange[GROUP_REDUCE_SLOTS(THREADS)], states[CUDA ? THREADS : 1];
    UNPACK_ARGS();
    const int shift = args->group_shift, group = 1 << shift, member = THREAD_ID & (group - 1);
    const Index first = TILE * (THREADS >> shift), result = first + (THREAD_ID >> shift), length = args->length;
    const bool active = result < args->results;
    const Offsets row = locate(args, active ? result : 0);
    const Index head = MIN((Index)(-(args->phase + row.x{{ leader }}) & (PACK - 1)), length);
    const Index whole = (length - head) / PACK, edges = SHARE || !active ? 0 : length - whole * PACK;
    const Index share = (Index)args->share / PACK, end = active ? MIN((SHARE + 1) * share, whole) : 0;
    Index pack = SHARE * share + member;
    if (args->lead_bytes) prefetch_lead(args);
    else if (STARTS_EARLY)
        ROLLED for (Index p = pack; p < MIN(end, pack + LOADS * group); p += group) prefetch_at(args, along_reduced(args, row, head + p * PACK));
    await_prior_kernels();

    Elements edge = {0};
    if (member < edges) edge = elements_at(args, along_reduced(args, row, EDGE(member)));
    Running run = start(value_at(args, row));
    // A group stays together: were it to take both branches, it would wait for memory twice.
    ROLLED for (; pack - member + LOADS * group <= end; pack += LOADS * group) TAKE_BATCH(pack + i * group, BATCH)
    if (pack < end) TAKE_BATCH(MIN(pack + i * group, end - 1), (((end - 1 - pack) >> shift) + 1) * PACK)
    State state = run.state;

    ROLLED for (int number = member; PACK > 1 && number < edges; number += group) {
        if (number != member) edge = elements_at(args, along_reduced(args, row, EDGE(number)));
        Value v[BATCH] = {value_of(args, edge)};
        Running single = start(run.pivot);
        absorb(&single, v, 1, EDGE(number), 0);
        state = merge(state, single.state);
    }
    state = merge_group(state, group, exchange);
    if (CLUSTERED) {
        if (member == 0) states[THREAD_ID >> shift] = state;
        deliver_from_cluster(args, first, THREADS >> shift, states);
    } else if (member == 0 && active) {
        deliver(args, result, state);
    }
}
