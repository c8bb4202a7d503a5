// Norms of narrow rows that lie end to end, for CPUs, going forward.
//
// A tile of LANES rows is ROW_WIDTH whole vectors. Shuffles turn those into one vector for each
// column, so that the statistics have a row in each lane and need no sums across lanes. More
// shuffles spread the statistics back over the vectors as they lie in memory.
{% include "layer_norm/cpu_vectors.h" %}
typedef Vector Real;
{% include "layer_norm/moments.h" %}
{% set places = range(lanes * row_width) | list %}
#define EACH_VECTOR UNROLLED for (int i = 0; i < ROW_WIDTH; ++i)

DEVICE void normalise(const Args* args, i64 row, const ACC* weights, const ACC* biases, Vector* v) {
    EACH_VECTOR v[i] = load((GLOBAL STORED*)args->x + row * ROW_WIDTH + i * LANES);
    const Vector columns[ROW_WIDTH] = {
{% for column in range(row_width) %}
        (Vector)({% for at in places[column::row_width] %}v[{{ at // lanes }}].s{{ "%x" % (at % lanes) }}{{ ", " if not loop.last }}{% endfor %}),
{% endfor %}
    };
    Vector total = 0;
    EACH_VECTOR total += columns[i];
    const Vector pivot = args->centred ? total * (1 / (ACC)ROW_WIDTH) : (Vector)0;
    Sums sums = {0};
    EACH_VECTOR sums.deviations += columns[i] - pivot, sums.squares += (columns[i] - pivot) * (columns[i] - pivot);
    const Statistics found = statistics(args, pivot, sums, 1 / (ACC)ROW_WIDTH);
{% for i in range(row_width) %}
{% set rows %}s{% for at in places[i * lanes:(i + 1) * lanes] %}{{ "%x" % (at // row_width) }}{% endfor %}{% endset %}
    v[{{ i }}] = (v[{{ i }}] - pivot.{{ rows }}) * found.scale.{{ rows }} + found.shift.{{ rows }};
{% endfor %}
    EACH_VECTOR v[i] = v[i] * vload{{ lanes }}(i, weights) + vload{{ lanes }}(i, biases);
}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    ACC weights[LANES * ROW_WIDTH], biases[LANES * ROW_WIDTH];
    ROLLED for (int column = 0; column < ROW_WIDTH; ++column) {
        const ACC weight = args->has_weight ? WIDEN(STORED, ((GLOBAL STORED*)args->weight)[column]) : 1;
        const ACC bias = args->has_bias ? WIDEN(STORED, ((GLOBAL STORED*)args->bias)[column]) : 0;
        ROLLED for (int row = 0; row < LANES; ++row) weights[row * ROW_WIDTH + column] = weight, biases[row * ROW_WIDTH + column] = bias;
    }
    // The last block takes the rows that fill no tile, in one that overlaps the tile before it. Each
    // tile is written only once the next has been read, since `out` may be the input.
    const i64 top = BLOCK_ID * args->tile_rows, last = (BLOCK_ID + 1 < args->groups ? top + args->tile_rows : args->rows) - LANES;
    Vector held[ROW_WIDTH], next[ROW_WIDTH];
    ROLLED for (i64 row = top, held_row = -1; held_row < last; row = MIN(row + LANES, last)) {
        normalise(args, row, weights, biases, next);
        if (held_row >= 0) EACH_VECTOR store((GLOBAL STORED*)args->out + held_row * ROW_WIDTH + i * LANES, held[i]);
        EACH_VECTOR held[i] = next[i];
        held_row = row;
    }
    EACH_VECTOR store((GLOBAL STORED*)args->out + last * ROW_WIDTH + i * LANES, held[i]);
}
