// One row, held in the registers of a team of threads, forward or backward. The including file
// defines SPACE, the memory in which rows lie.
{% include "layer_norm/pieces.h" %}
{% if clustered %}
{% include "common/ptx.cuh" %}
{% include "layer_norm/cluster.cuh" %}
{% endif %}

#define BATCH (VECTOR > 2 ? 2 : 8 / VECTOR)

// Each points at the thread's first column.
typedef struct { SPACE STORED *x, *addend, *grad, *out, *sum; } Row;

// What a thread keeps from one row to the next.
typedef struct {
    i64 column;  // its first
    int left;
    ACC per_column;
    Piece weight[PIECES], bias[PIECES];
    ACC dweight[VALUES], dbias[VALUES];
    LOCAL Sums* exchange;
#if CLUSTERED
    Mailboxes* mail;
    int round, share;
#endif
} Worker;

// The block covers `columns` columns from `first`.
DEVICE void start_worker(const Args* args, Worker* self, i64 first, int columns) {
    const int offset = (THREAD_ID & (TEAM - 1)) * VECTOR;
    self->column = first + offset, self->left = columns - offset;
    self->per_column = 1 / (ACC)args->width;
    UNROLLED for (int i = 0; i < VALUES; ++i) self->dweight[i] = self->dbias[i] = 0;
}

#define PARAMETER_AT(name) ((GLOBAL STORED*)args->name + self->column)

// Where registers allow, these loads overlap the row's own. Otherwise they come last, from the cache.
DEVICE void hold_parameters(const Args* args, Worker* self) {
#if HOLDS_PARAMETERS
    LOAD_PIECES(self->weight, GLOBAL, PARAMETER_AT(weight), self->left, args->has_weight, 1)
    LOAD_PIECES(self->bias, GLOBAL, PARAMETER_AT(bias), self->left, args->has_bias, 0)
#endif
}

DEVICE Statistics row_statistics(const Args* args, Worker* self, i64 index, const Piece* x, const Piece* grad) {
#if MEASURED
    const int lanes = 1 << args->parts_log2, lane = THREAD_ID & (lanes - 1);
    Moments part = {0};
    if (lane < args->parts) part = ((GLOBAL Moments*)args->moments)[index * args->parts + lane];
    part = group_merge(part, lanes, self->exchange);
    return statistics(args, part.pivot, part.sums, self->per_column);
#else
    ACC pivot = 0;
#if CLUSTERED
#define TEAM_SUMS(sums) cluster_sums(sums, self->mail, self->round++, self->share, args->shares)
    if (args->centred) pivot = TEAM_SUMS(Sums{total_of(x)}).deviations * self->per_column;
#else
#define TEAM_SUMS(sums) group_sums(sums, TEAM, self->exchange)
    if (args->centred) pivot = group_total(total_of(x), TEAM, (LOCAL ACC*)self->exchange) * self->per_column;
#endif
    return statistics(args, pivot, TEAM_SUMS(sums_about(args, pivot, x, grad, self->weight, self->left)), self->per_column);
#endif
}

// Every thread of the block must call this, also those whose row is not `live`.
DEVICE void normalise(const Args* args, Worker* self, i64 index, bool live, Row row) {
    const int left = self->left;
    Piece x[PIECES], grad[PIECES], addend[PIECES];
    LOAD_PIECES(x, SPACE, row.x, left, live, 0)
    LOAD_PIECES(grad, SPACE, row.grad, left, live && BACKWARD, 0)
#if ADDS && !BACKWARD
    LOAD_PIECES(addend, SPACE, row.addend, left, live, 0)
    add_residual(x, addend);
    EACH_PIECE if (live && INSIDE(left)) PIECE_AT(SPACE, row.sum) = x[i];
#endif
    const Statistics found = row_statistics(args, self, index, x, grad);
    if (!live) return;

    // No load may pass a store, so a batch of pieces does all of its loads first.
    UNROLLED for (int batch = 0; batch < PIECES; batch += BATCH) {
#define EACH_OF_BATCH UNROLLED for (int i = batch; i < MIN(batch + BATCH, PIECES); ++i)
        EACH_OF_BATCH {
#if !HOLDS_PARAMETERS
            self->weight[i] = filled(1), self->bias[i] = filled(0);
            if (args->has_weight && INSIDE(left)) self->weight[i] = PIECE_AT(GLOBAL, PARAMETER_AT(weight));
            if (args->has_bias && INSIDE(left)) self->bias[i] = PIECE_AT(GLOBAL, PARAMETER_AT(bias));
#endif
            if (BACKWARD && ADDS && INSIDE(left)) addend[i] = PIECE_AT(SPACE, row.addend);
        }
        EACH_OF_BATCH if (INSIDE(left)) {
            Piece out;
            EACH_VALUE {
                const ACC y = (GET(x[i], j) - found.pivot) * found.scale + found.shift;
#if BACKWARD
                const ACC dy = GET(grad[i], j), g = dy * GET(self->weight[i], j);
                self->dweight[i * VECTOR + j] += dy * y, self->dbias[i * VECTOR + j] += dy;
                const ACC dx = g * found.scale + (y * found.slope + found.intercept);
                PUT(out, j, ADDS ? dx + GET(addend[i], j) : dx);
#else
                PUT(out, j, y * GET(self->weight[i], j) + GET(self->bias[i], j));
#endif
            }
            PIECE_AT(SPACE, row.out) = out;
        }
    }
}

#if BACKWARD
#define FOLD_SLOTS (ONE_TEAM ? 1 : THREADS / 2 * VALUES)

// Leaves the first team with the sums over all of the block's teams.
DEVICE void fold_teams(ACC* values, int team, LOCAL ACC* buffer) {
    int distance = THREADS / 2;
    for (; distance >= MAX(team, CUDA ? 32 : 1); distance /= 2) {
        BARRIER();
        if (THREAD_ID >= distance && THREAD_ID < 2 * distance)
            UNROLLED for (int i = 0; i < VALUES; ++i) buffer[i * (THREADS / 2) + THREAD_ID - distance] = values[i];
        BARRIER();
        if (THREAD_ID < distance)
            UNROLLED for (int i = 0; i < VALUES; ++i) values[i] += buffer[i * (THREADS / 2) + THREAD_ID];
    }
#if CUDA
    for (; distance >= team; distance /= 2)
        UNROLLED for (int i = 0; i < VALUES; ++i) values[i] += shuffle_xor(values[i], distance);
#endif
}

// A lone group writes the parameters' gradients; several leave rows for gradients.cl to add.
DEVICE void deliver_gradients(const Args* args, Worker* self, i64 group, LOCAL ACC* buffer) {
    if (!ONE_TEAM) fold_teams(self->dweight, TEAM, buffer);
    if (!ONE_TEAM && args->centred) fold_teams(self->dbias, TEAM, buffer);
    if (THREAD_ID >= TEAM) return;
    typedef struct ALIGNED(MIN(VECTOR * sizeof(ACC), 16)) { ACC at[VECTOR]; } Wide;
    GLOBAL ACC* partial = (GLOBAL ACC*)args->partials + 2 * group * args->width + self->column;
    EACH_PIECE if (INSIDE(self->left)) {
        Piece dweight, dbias;
        Wide wide_dweight, wide_dbias;
        EACH_VALUE {
            PUT(dweight, j, wide_dweight.at[j] = self->dweight[i * VECTOR + j]);
            PUT(dbias, j, wide_dbias.at[j] = self->dbias[i * VECTOR + j]);
        }
        if (args->groups == 1) {
            PIECE_AT(GLOBAL, PARAMETER_AT(dweight)) = dweight;
            if (args->centred) PIECE_AT(GLOBAL, PARAMETER_AT(dbias)) = dbias;
        } else {
            *(GLOBAL Wide*)(partial + i * TEAM * VECTOR) = wide_dweight;
            if (args->centred) *(GLOBAL Wide*)(partial + args->width + i * TEAM * VECTOR) = wide_dbias;
        }
    }
}
#endif
