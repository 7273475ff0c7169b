/* What the kernels share. bindings.py and each native.py mirror the exported structs and functions, and
 * setup.py builds them all once for each instruction set.
 *
 * Every output is computed by one thread, from its own row, in a fixed order: so neither the batch nor
 * the number of threads can change a bit of it. */
#pragma once

#include "vectors.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define prefetch_to_l2(address) __builtin_prefetch(address, 0, 2)

enum {
    INTERFACE = 3,     /* Raise it, here and in bindings.py, when a struct or a layout changes. */
    MAX_FRAMES = 448,  /* of one call to the encoder, so of one row */
    MAX_WIDTH = 5120,  /* of any layer's input */
    MAX_HEAD = 128,
    TILE = 6,          /* tokens multiplied at once */
    PANEL = 16,        /* outputs whose weights are stored together */
    GROUP = 4 * PANEL, /* outputs in one piece of work; a layer's outputs are padded to this */
    SPAN = 64,         /* inputs whose products are summed in 16 bits */
    SCRATCH_FLOATS = 1 << 19,
};

/* team.c: the calling thread and its helpers. */

typedef struct Team Team;
/* `scratch` holds SCRATCH_FLOATS and belongs to the thread that runs the piece. */
typedef void Piece(const void *job, int index, float *scratch);
/* Runs pieces 0 to count - 1 and waits for them. With no team, they run here and get no scratch. */
void share(Team *team, Piece *piece, const void *job, int count);

/* linear.c */

/* SPAN inputs of a tile. Weights are stored plus 128, and `starts` takes that back out: two 16-bit
 * sums, one for the first two of every four inputs and one for the last two. */
typedef struct {
    int8_t values[TILE][SPAN];
    int16_t starts[16][2]; /* more than TILE, to keep spans on cache lines */
} Span;

typedef struct {
    int32_t start[8]; /* the same correction for a token's whole sum */
    float step[8];    /* what one unit of a token's values stands for */
    Span spans[];
} Tile;

typedef struct {
    const uint8_t *weights; /* [output / PANEL][input / 4][PANEL][4] */
    const float *step, *bias;
    const float *signs; /* multiply the inputs before they are rotated */
    int32_t inputs, outputs;
} Linear;

typedef enum { STORE, ADD, RELU, SILU, GELU } Finish;

INLINE size_t tile_bytes(int inputs) { return sizeof(Tile) + inputs / SPAN * sizeof(Span); }
/* y = finish(layer(norm(x))). `norm` is gains then biases, or NULL; `tiles` is room for the quantised x. */
EXPORT void linear(Team *, const Linear *, const float *x, int tokens, const float *norm, Finish, float *y,
                   void *tiles);
void layer_norm(const float *x, int width, const float *norm, float *y);

/* encoder.c, subsampling.c, attention.c */

typedef struct {
    const float *taps, *bias;
} Depthwise;

typedef struct {
    const float *ff1_norm, *qkv_norm, *gate_norm, *ff2_norm, *end_norm, *query_biases, *positions;
    Depthwise conv;
    Linear ff1, ff1_out, qkv, attention_out, gate, conv_out, ff2, ff2_out;
} Block;

typedef struct {
    int32_t mel_bins, channels, width, heads, layers, taps;
    Depthwise halve[3];
    Linear mix1, mix2, input, output;
    const Block *blocks;
} Encoder;

/* What each block knows of the frames before a row. The row's own frames are written after them. */
typedef struct {
    float *lines; /* [block][room][the convolution's input, the key, the value], or NULL for no cache */
    int32_t frames, room;
} Cache;

typedef struct {
    int rows;
    const int32_t *mel_starts, *starts; /* rows + 1 offsets, in mel frames and in encoder frames */
    const Cache *caches;                /* one for each row */
} Packing;

/* The first line of a row's cache for a block, or NULL. */
INLINE float *cached(const Encoder *encoder, const Block *block, const Packing *packing, int row) {
    const Cache *cache = &packing->caches[row];
    if (!cache->lines) return NULL;
    return cache->lines + (size_t)(block - encoder->blocks) * cache->room * 3 * encoder->width;
}

void subsample(Team *, const Encoder *, const Packing *, const float *mel, float *y);
void attend(Team *, const Encoder *, const Block *, const Packing *, const float *qkv, float *y);
