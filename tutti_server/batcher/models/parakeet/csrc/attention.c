/* Self-attention with relative positions, in fp32. One piece is one head of one row. */
#include "kernels.h"

#include <math.h>

enum { LINE = MAX_FRAMES + 3 * PANEL, DISTANCES = 2 * MAX_FRAMES - 1 };

/* The right-hand sides are copied into panels, [panel][depth][PANEL], to be read in order. */
typedef struct {
    float keys[MAX_FRAMES * MAX_HEAD], values[MAX_FRAMES * MAX_HEAD], positions[2 * MAX_FRAMES * MAX_HEAD];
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

static void multiply(float left[TILE][LINE], const float *right, int depth, int panels, float out[TILE][LINE]) {
    for (int p = 0; p < panels; p++) {
        Vec low[TILE], high[TILE];
        UNROLL for (int t = 0; t < TILE; t++) low[t] = high[t] = ZERO;
        for (int k = 0; k < depth; k++, right += PANEL) {
            Vec first = load(right), second = load(right + 8);
            UNROLL for (int t = 0; t < TILE; t++) {
                Vec x = splat(left[t][k]);
                low[t] = fmadd(x, first, low[t]);
                high[t] = fmadd(x, second, high[t]);
            }
        }
        UNROLL for (int t = 0; t < TILE; t++) {
            store(out[t] + p * PANEL, low[t]);
            store(out[t] + p * PANEL + 8, high[t]);
        }
    }
}

/* Leaves exp(score - best) in `scores`, and returns their sum. */
static float weigh(float *scores, const float *by_key, int frames) {
    Vec best = splat(-INFINITY), sum = ZERO;
    store(scores + frames, best);
    for (int j = 0; j < frames; j += 8) {
        Vec inside = _mm256_cmp_ps((Vec){0, 1, 2, 3, 4, 5, 6, 7}, splat(frames - j), _CMP_LT_OQ);
        Vec score = load(scores + j) + _mm256_and_ps(inside, load(by_key + j));
        store(scores + j, score);
        best = vmax(best, score);
    }
    best = splat(max_of(best));
    for (int j = 0; j < frames; j += 8) {
        Vec weight = exponential(load(scores + j) - best);
        store(scores + j, weight);
        sum += weight;
    }
    return sum_of(sum);
}

static void gather(Scratch *s, const float *qkv, const float *positions, int width, int depth, int frames) {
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
    /* The last panel reads past the distances in use, and at most one float past the table's line. */
    for (int k = 0; k < depth; k++, positions += DISTANCES)
        for (int d = 0; d < 2 * frames - 1; d += PANEL) {
            __builtin_prefetch(positions + 4 * DISTANCES + d);
            memcpy(s->positions + d * depth + k * PANEL, positions + d, PANEL * sizeof(float));
        }
}

static void attend_head(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    Scratch *s = (Scratch *)scratch;
    int width = job->encoder->width, depth = width / job->encoder->heads;
    int row = index % job->packing->rows, offset = index / job->packing->rows * depth;
    int start = job->packing->starts[row], frames = job->packing->starts[row + 1] - start;
    const float *qkv = job->qkv + (size_t)start * 3 * width + offset, *biases = job->block->query_biases + offset;
    gather(s, qkv, job->block->positions + offset * DISTANCES + MAX_FRAMES - frames, width, depth, frames);
    Vec scale = splat(1 / sqrtf(depth));
    for (int first = 0; first < frames; first += TILE) {
        int count = MIN(TILE, frames - first);
        for (int t = 0; t < TILE; t++)
            for (int k = 0; k < depth; k += 8) {
                const float *query = qkv + (size_t)(first + MIN(t, count - 1)) * 3 * width + k;
                __builtin_prefetch(query + TILE * 3 * width);
                store(s->for_keys[t] + k, (load(query) + load(biases + k)) * scale);
                store(s->for_positions[t] + k, (load(query) + load(biases + width + k)) * scale);
            }
        /* Query i meets key j at distance frames - 1 - i + j: only that band is computed. */
        int nearest = (frames - first - count) / PANEL * PANEL, farthest = 2 * frames - 1 - first;
        multiply(s->for_keys, s->keys, depth, CEIL_DIV(frames, PANEL), s->scores);
        multiply(s->for_positions, s->positions + nearest * depth, depth, CEIL_DIV(farthest - nearest, PANEL),
                 s->by_distance);
        float totals[TILE];
        for (int t = 0; t < count; t++)
            totals[t] = weigh(s->scores[t], s->by_distance[t] + frames - 1 - first - t - nearest, frames);
        multiply(s->scores, s->values, frames, depth / PANEL, s->mixed);
        for (int t = 0; t < count; t++)
            for (int k = 0; k < depth; k += 8)
                store(job->y + (size_t)(start + first + t) * width + offset + k,
                      load(s->mixed[t] + k) * splat(1 / totals[t]));
    }
}

void attend(Team *team, const Encoder *encoder, const Block *block, const Packing *packing, const float *qkv,
            float *y) {
    share(team, attend_head, &(Job){encoder, block, packing, qkv, y}, packing->rows * encoder->heads);
}
