// Reduces a short axis on a GPU. It wins where too few elements lie behind each result to give a
// thread whole packs of them.
//
// A block copies all that its `share` results need to shared memory, as aligned packs: one line
// where that is dense, and otherwise a line for each step along the reduced axis. Then a group of
// threads takes each result from there, element by element.
{% include "reduce/combiners.h" %}
{% include "reduce/lines.h" %}
{% include "reduce/groups.h" %}
{% if copies_async %}
{% include "common/ptx.cuh" %}
{% endif %}
{% set numbers = range(inputs.split() | length) %}

typedef struct { {% for i in numbers %}Pack{{ i }} x{{ i }}[CAPACITY]; {% endfor %}} Image;

DEVICE Value value_staged(const Args* args, LOCAL const Image* image, int at) {
    const Elements elements = { {% for type in inputs.split() %}((LOCAL const {{ type }}*)image->x{{ loop.index0 }})[at], {% endfor %}};
    return value_of(args, elements);
}

// Runs `statement` for each pack: `from` in the inputs, `to` in the image and `place` in its line.
#define EACH_PACK(statement)                                                                       \
    ROLLED for (int i = THREAD_ID; i < packs; i += THREADS) {                                      \
        const int line = small_quotient(i, args->line_packs_inverse), start = phase + line * pitch; \
        const int place = (i - line * (int)args->line_packs) * PACK - (start & (PACK - 1));        \
        const i64 from = origin.x0 + line * args->x0_reduced0 + place;                             \
        const int to = (u32)(start + place) / PACK;                                                \
        if (place < span) statement;                                                               \
    }

DEVICE void stage(const Args* args, LOCAL Image* image, int to, i64 from, int low, int high) {
{% if copies_async %}
{% for i in numbers %}
    copy_async<16>(shared_address(image->x{{ i }} + to), X{{ i }} + from, 16);
{% endfor %}
{% else %}
    const Packs packs = packs_over(args, from, low, high);
{% for i in numbers %}
    image->x{{ i }}[to] = packs.x{{ i }};
{% endfor %}
{% endif %}
}

#define HALF (BATCH / 2)

KERNEL(THREADS, RESIDENT) {
    SHARED Image image;
    SHARED State exchange[GROUP_REDUCE_SLOTS(THREADS)];
    UNPACK_ARGS();
    const Index plane = quotient(BLOCK_ID, args->tiles, args->tiles_inverse);
    const Index left = (BLOCK_ID - plane * (Index)args->tiles) * (Index)args->share;
    const int count = MIN((Index)args->share, (Index)args->plane - left), span = count * (int)args->spread;
    const Offsets origin = locate(args, plane * (Index)args->plane + left);
    const int phase = phase_at(args, origin.x0), pitch = args->pitch, packs = args->packs;
    if (STARTS_EARLY) EACH_PACK(prefetch_at(args, everywhere(from)))
    await_prior_kernels();
    EACH_PACK(stage(args, &image, to, from, -place, span - place))
{% if copies_async %}
    commit_copies();
    await_copies<0>();
{% endif %}
    BARRIER();

    // A WHOLE_AXIS is one batch, for one thread.
    const int length = WHOLE_AXIS ? BATCH : args->length, shift = WHOLE_AXIS ? 0 : args->group_shift, group = 1 << shift;
    const int member = THREAD_ID & (group - 1), stride = pitch << shift;
    Offsets to = origin;
    to.out += (THREAD_ID >> shift) * OUT_STEP;
    _Pragma("unroll {{ 4 if batch <= 4 else 1 }}") for (int top = 0; top + (WHOLE_AXIS ? THREAD_ID : 0) < count; top += THREADS >> shift) {
        const int result = top + (THREAD_ID >> shift), inside = WHOLE_AXIS ? result : MIN(result, count - 1);
        const int begin = phase + inside + small_quotient(inside, args->inner_inverse) * (int)args->skip;
        Running run = start(value_staged(args, &image, begin));
        Value v[BATCH];
        int taken = 0, at = begin + member * pitch;
        {{ "UNROLLED" if whole_axis else "ROLLED" }} for (; taken + BATCH * group <= length; taken += BATCH * group, at += BATCH * stride) {
            UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_staged(args, &image, at + j * stride);
            absorb(&run, v, BATCH, taken + member, group);
        }
        // The rest goes in halves of a batch, whose other half then costs nothing.
        ROLLED for (taken += member; !WHOLE_AXIS && taken < length; taken += HALF * group, at += HALF * stride) {
            const int valid = MIN(((length - 1 - taken) >> shift) + 1, HALF);
            UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = j < HALF ? value_staged(args, &image, at + (j < valid ? j * stride : 0)) : 0;
            absorb(&run, v, valid, taken, group);
        }
        const State state = merge_group(run.state, group, exchange);
        if (member == 0 && result < count) store(args, to, finish(args, state));
        to.out += (THREADS >> shift) * OUT_STEP;
    }
}
