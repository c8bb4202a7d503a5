// An expression of arrays, for GPUs, where an input is transposed against the result.
//
// The last two axes are that input's contiguous one and the result's. A block takes a patch of
// them, `height` by `width`. It reads the turned inputs down the patch, into shared memory, and
// everything else across it, so that each array is read in runs of neighbours.
{% include "elementwise/operands.h" %}
{% set types = inputs.split() %}

// A thread's first place in the patch, the step to its next, and how many it has.
typedef struct { int row, column, row_step, column_step, count; } Sweep;

// Threads lie in lines of `args->way_line` along `fast`, and all step along one axis.
#define START_SWEEP(way, fast, slow)                                                               \
    Sweep way = {0, 0, (int)args->way##_row_step, (int)args->way##_column_step};                   \
    way.slow = small_quotient(THREAD_ID, args->way##_line_inverse);                                \
    way.fast = THREAD_ID - way.slow * (int)args->way##_line;                                       \
    if (way.row < rows && way.column < columns && (way.slow + 1) * (int)args->way##_line <= THREADS) \
        way.count = 1 + small_quotient((way.row_step ? rows - way.row : columns - way.column) - 1, args->way##_step_inverse)

// A test at each place would cost as much as the work.
#define EACH_PLACE(way, statements)                                                                \
    if (way.count >= LOADS) UNROLLED for (int i = 0; i < LOADS; ++i) { statements; }               \
    else UNROLLED for (int i = 0; i < LOADS - 1; ++i) { if (i >= way.count) break; statements; }

// Runs `statement` on `element`, at each place of a sweep over an array or over a patch.
#define IN_ARRAY(way, type, array, statement) {                                                    \
    const i64 row_bytes = args->array##_kept{{ kept_rank - 2 }} * (i64)sizeof(type), column_bytes = args->array##_kept{{ kept_rank - 1 }} * (i64)sizeof(type); \
    const i64 step = way.row_step ? way.row_step * row_bytes : way.column_step * column_bytes;     \
    GLOBAL char* at = args->array + origin.array * (i64)sizeof(type) + way.row * row_bytes + way.column * column_bytes; \
    EACH_PLACE(way, GLOBAL type* element = (GLOBAL type*)at; statement; at += step)                \
}
#define IN_PATCH(way, type, patch, statement) {                                                    \
    const int pitch = args->pitch;                                                                 \
    LOCAL type* element = patch + way.row + way.column * pitch;                                    \
    EACH_PLACE(way, statement; element += way.row_step + way.column_step * pitch)                  \
}

KERNEL(THREADS, RESIDENT) {
{% for i in range(types | length) if turned[i] == "t" %}
    SHARED {{ types[i] }} patch{{ i }}[THREADS * LOADS * 9 / 8];
{% endfor %}
    UNPACK_ARGS();
    const Index band = quotient(BLOCK_ID, args->lefts, args->lefts_inverse), plane = quotient(band, args->tops, args->tops_inverse);
    const Index top = (band - plane * (Index)args->tops) * (Index)args->height;
    const Index left = (BLOCK_ID - band * (Index)args->lefts) * (Index)args->width;
    const Index plane_rows = args->kept{{ kept_rank - 2 }};
    const int rows = MIN(plane_rows - top, (Index)args->height), columns = MIN(ROW_LENGTH - left, (Index)args->width);
    const Offsets origin = locate(args, (plane * plane_rows + top) * ROW_LENGTH + left);
    START_SWEEP(down, row, column);
    START_SWEEP(across, column, row);
    await_prior_kernels();

    Elements elements[LOADS];
{% for i in range(types | length) %}
    IN_ARRAY({{ "down" if turned[i] == "t" else "across" }}, {{ types[i] }}, x{{ i }}, elements[i].x{{ i }} = *element)
{% endfor %}
{% for i in range(types | length) if turned[i] == "t" %}
    IN_PATCH(down, {{ types[i] }}, patch{{ i }}, *element = elements[i].x{{ i }})
{% endfor %}
    BARRIER();
{% for i in range(types | length) if turned[i] == "t" %}
    IN_PATCH(across, {{ types[i] }}, patch{{ i }}, elements[i].x{{ i }} = *element)
{% endfor %}
    IN_ARRAY(across, RESULT, out, *element = NARROW(RESULT, value_of(args, elements[i])))
}
