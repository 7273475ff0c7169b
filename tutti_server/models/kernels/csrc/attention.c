/* Self-attention with relative positions, in fp32. One piece is one head of one row. */
#include "kernels.h"

#include <math.h>

enum { LINE = MAX_FRAMES + 3 * PANEL, DISTANCES = 2 * MAX_FRAMES };

#include "panels.h"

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

static void attend_head(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    Scratch *s = (Scratch *)scratch;
    int width = job->encoder->width, depth = width / job->encoder->heads;
    int row = index % job->packing->rows, offset = index / job->packing->rows * depth;
    int start = job->packing->starts[row], frames = job->packing->starts[row + 1] - start;
    const float *qkv = job->qkv + (size_t)start * 3 * width + offset;
    const float *biases = job->block->query_biases + offset;
    const float *positions = job->block->positions + offset * DISTANCES;
    float *cache = cached(job->encoder, job->block, job->packing, row);
    int before = job->packing->caches[row].frames, keys = before + frames;
    for (int t = 0; cache && t < frames; t++)
        for (int part = width; part < 3 * width; part += width)
            memcpy(cache + (size_t)(before + t) * 3 * width + offset + part,
                   qkv + (size_t)t * 3 * width + part, depth * sizeof(float));
    gather(s->keys, s->values, cache ? cache + offset : qkv, width, depth, keys);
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
        int same = MAX_FRAMES - 1 - before - first;
        int nearest = (same + 1 - count) / PANEL * PANEL, end = same + keys;
        multiply(s->for_keys, s->keys, depth, keys, s->scores);
        multiply(s->for_positions, positions + nearest * depth, depth, end - nearest, s->by_distance);
        float totals[TILE];
        for (int t = 0; t < count; t++)
            totals[t] = weigh(s->scores[t], s->by_distance[t] + same - t - nearest, keys);
        multiply(s->scores, s->values, keys, depth, s->mixed);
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
