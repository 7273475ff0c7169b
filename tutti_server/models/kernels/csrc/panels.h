/* The fp32 products and the softmax of attention. A file defines LINE, the floats in a line of scores,
 * before it includes this one. The right-hand sides are kept in panels, [panel][depth][PANEL], to be read
 * in order. */
#pragma once

#include "kernels.h"

#include <math.h>

/* The columns multiplied at once: whole panels, and as many as leave a tile's sums in registers. */
enum { VECTORS = LANES == 4 ? 4 : 2 };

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

/* Adds `by_key` to the scores, leaves exp(score - best) in their place, and returns the sum of those. */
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

/* Copies one head's keys and values into panels. `qkv` points at its first query. */
static void gather(float *keys, float *values, const float *qkv, int width, int depth, int frames) {
    memset(keys + (frames - 1) / PANEL * PANEL * depth, 0, PANEL * depth * sizeof(float));
    for (int j = 0; j < frames; j++) {
        const float *key = qkv + (size_t)j * 3 * width + width, *value = key + width;
        float *column = keys + j / PANEL * PANEL * depth + j % PANEL;
        for (int k = 0; k < depth; k += PANEL) {
            __builtin_prefetch(key + 6 * width + k);
            __builtin_prefetch(value + 6 * width + k);
            UNROLL for (int i = k; i < k + PANEL; i++) column[i * PANEL] = key[i];
            memcpy(values + k * frames + j * PANEL, value + k, PANEL * sizeof(float));
        }
    }
}
