/* Self-attention with relative positions, in fp32. One piece is one head of one row. */
#include "kernels.h"

#include <math.h>

enum { LINE = MAX_FRAMES + 3 * PANEL, DISTANCES = 2 * MAX_FRAMES };
/* The columns multiplied at once: whole panels, and as many as leave a tile's sums in registers. */
enum { VECTORS = LANES == 4 ? 4 : 2 };

/* The right-hand sides are kept in panels, [panel][depth][PANEL], to be read in order. */
typedef struct {
    float keys[MAX_FRAMES * MAX_HEAD], values[MAX_FRAMES * MAX_HEAD];
    float for_keys[TILE][LINE], for_positions[TILE][LINE], scores[TILE][LINE], by_distance[TILE][LINE];
    float mixed[TILE][LINE];
} Scratch;
_Static_assert(sizeof(Scratch) <= SCRATCH_FLOATS * sizeof(float), "attention outgrew the scratch");

typedef struct {
    const Encoder *encoder;
    const Block *block;
    const Packing *packing;
    const float *qkv;
    float *y;
} Job;

INLINE void multiply_panels(float left[TILE][LINE], const float *right, int depth, float *out,
                            const int vectors) {
    Vec sums[TILE][VECTORS] = {0}, column[VECTORS];
    for (int k = 0; k < depth; k++, right += PANEL) {
        UNROLL for (int v = 0; v < vectors; v++)
            column[v] = load(right + v / PARTS * depth * PANEL + v % PARTS * LANES);
        UNROLL for (int t = 0; t < TILE; t++) {
            Vec x = splat(left[t][k]);
            UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = fmadd(x, column[v], sums[t][v]);
        }
    }
    UNROLL for (int t = 0; t < TILE; t++)
        UNROLL for (int v = 0; v < vectors; v++) store(out + t * LINE + v * LANES, sums[t][v]);
}

/* At least `columns` of left times right, in whole panels. */
static void multiply(float left[TILE][LINE], const float *right, int depth, int columns,
                     float out[TILE][LINE]) {
    for (int n = 0; n < columns; n += VECTORS * LANES)
        if (LANES < PANEL || columns - n > PANEL)
            multiply_panels(left, right + n * depth, depth, out[0] + n, VECTORS);
        else multiply_panels(left, right + n * depth, depth, out[0] + n, 1);
}

/* Leaves exp(score - best) in `scores`, and returns their sum. */
static float weigh(float *scores, const float *by_key, int frames) {
    Vec best = splat(-INFINITY), sums[PARTS] = {0};
    UNROLL for (int i = 0; i < 16; i += LANES) store(scores + frames + i, best);
    for (int j = 0; j < frames; j += LANES) {
        Vec score = load(scores + j) + (Vec)((lane_numbers() < frames - j) & (Ints)load(by_key + j));
        store(scores + j, score);
        best = vmax(best, score);
    }
    best = splat(max_of(best));
    for (int j = 0; j < frames; j += 16) UNROLL for (int i = 0; i < PARTS; i++) {
        Vec weight = exponential(load(scores + j + i * LANES) - best);
        store(scores + j + i * LANES, weight);
        sums[i] += weight;
    }
    return sum_of(sums);
}

static void gather(Scratch *s, const float *qkv, int width, int depth, int frames) {
    memset(s->keys + (frames - 1) / PANEL * PANEL * depth, 0, PANEL * depth * sizeof(float));
    for (int j = 0; j < frames; j++) {
        const float *key = qkv + (size_t)j * 3 * width + width, *value = key + width;
        float *column = s->keys + j / PANEL * PANEL * depth + j % PANEL;
        for (int k = 0; k < depth; k += PANEL) {
            __builtin_prefetch(key + 6 * width + k);
            __builtin_prefetch(value + 6 * width + k);
            UNROLL for (int i = k; i < k + PANEL; i++) column[i * PANEL] = key[i];
            memcpy(s->values + k * frames + j * PANEL, value + k, PANEL * sizeof(float));
        }
    }
}

static void attend_head(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    Scratch *s = (Scratch *)scratch;
    int width = job->encoder->width, depth = width / job->encoder->heads;
    int row = index % job->packing->rows, offset = index / job->packing->rows * depth;
    int start = job->packing->starts[row], frames = job->packing->starts[row + 1] - start;
    const float *qkv = job->qkv + (size_t)start * 3 * width + offset;
    const float *biases = job->block->query_biases + offset;
    const float *positions = job->block->positions + offset * DISTANCES;
    gather(s, qkv, width, depth, frames);
    Vec scale = splat(1 / sqrtf(depth));
    for (int first = 0; first < frames; first += TILE) {
        int count = MIN(TILE, frames - first);
        for (int t = 0; t < TILE; t++)
            for (int k = 0; k < depth; k += LANES) {
                const float *query = qkv + (size_t)(first + MIN(t, count - 1)) * 3 * width + k;
                __builtin_prefetch(query + TILE * 3 * width);
                store(s->for_keys[t] + k, (load(query) + load(biases + k)) * scale);
                store(s->for_positions[t] + k, (load(query) + load(biases + width + k)) * scale);
            }
        /* Query i meets key j at distance MAX_FRAMES - 1 - i + j: only that band is computed. */
        int nearest = (MAX_FRAMES - first - count) / PANEL * PANEL, end = MAX_FRAMES - 1 - first + frames;
        multiply(s->for_keys, s->keys, depth, frames, s->scores);
        multiply(s->for_positions, positions + nearest * depth, depth, end - nearest, s->by_distance);
        float totals[TILE];
        for (int t = 0; t < count; t++)
            totals[t] = weigh(s->scores[t], s->by_distance[t] + MAX_FRAMES - 1 - first - t - nearest, frames);
        multiply(s->scores, s->values, frames, depth, s->mixed);
        for (int t = 0; t < count; t++)
            for (int k = 0; k < depth; k += LANES)
                store(job->y + (size_t)(start + first + t) * width + offset + k,
                      load(s->mixed[t] + k) * splat(1 / totals[t]));
    }
}

void attend(Team *team, const Encoder *encoder, const Block *block, const Packing *packing, const float *qkv,
            float *y) {
    share(team, attend_head, &(Job){encoder, block, packing, qkv, y}, packing->rows * encoder->heads);
}
