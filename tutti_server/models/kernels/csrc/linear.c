/* A linear layer in int8: normalise, rotate and quantise the tokens; multiply; scale and finish.
 *
 * Tokens and weights get the same Hadamard rotation. It leaves their products as they were, and spreads
 * any outlier over all the inputs, so that few levels are enough. */
#include "products.h"

#include <math.h>

/* By Cauchy-Schwarz a 16-bit sum fits if both sides' norms are at most sqrt(32767) = 181.02. Rounding
 * adds at most sqrt(SPAN / 2) / 2 to a norm. */
#define MAX_NORM (181 - sqrtf(SPAN / 2) / 2)
/* Two neighbouring products are first added with saturation: 255 * (127 + 1 from rounding) fits. */
#define MAX_PAIR 127.f
/* Quantised tokens that are multiplied by all the weights before the next are: they stay in L2. */
#define CHUNK_BYTES (200 * 1024)

INLINE float sum_of_span(const Vec x[SPAN / LANES]) {
    Vec parts[PARTS];
    UNROLL for (int i = 0; i < PARTS; i++)
        parts[i] = x[i] + x[i + PARTS] + x[i + 2 * PARTS] + x[i + 3 * PARTS];
    return sum_of(parts);
}

void layer_norm(const float *x, int width, const float *norm, float *y) {
    Vec sums[SPAN / LANES] = {0}, squares[SPAN / LANES] = {0};
    for (int i = 0; i < width; i += SPAN)
        UNROLL for (int j = 0; j < SPAN / LANES; j++) sums[j] += load(x + i + LANES * j);
    Vec mean = splat(sum_of_span(sums) / width);
    for (int i = 0; i < width; i += SPAN) UNROLL for (int j = 0; j < SPAN / LANES; j++) {
        Vec centred = load(x + i + LANES * j) - mean;
        squares[j] = fmadd(centred, centred, squares[j]);
    }
    Vec gain = splat(1 / sqrtf(sum_of_span(squares) / width + 1e-5f));
    for (int i = 0; i < width; i += LANES)
        store(y + i, fmadd((load(x + i) - mean) * gain, load(norm + i), load(norm + width + i)));
}

INLINE void butterflies(Vec *v, const int count) {
    UNROLL for (int gap = 1; gap < count; gap *= 2) UNROLL for (int i = 0; i < count; i++) if (!(i & gap)) {
        Vec sum = v[i] + v[i + gap];
        v[i + gap] = v[i] - v[i + gap];
        v[i] = sum;
    }
}

/* Widens rotations of 64 inputs to 64 * count. */
INLINE void rotate_across(float *x, int width, const int count) {
    for (float *run = x; run < x + width; run += 64 * count)
        for (int i = 0; i < 64; i += LANES) {
            Vec v[8];
            UNROLL for (int j = 0; j < count; j++) v[j] = load(run + i + 64 * j);
            butterflies(v, count);
            UNROLL for (int j = 0; j < count; j++) store(run + i + 64 * j, v[j]);
        }
}

static int rotation_size(int width) { return MIN(width & -width, 512); }

/* -1 in the lanes that are the second of a pair `gap` apart, and 1 in the others. */
INLINE Vec pair_signs(int gap) { return __builtin_convertvector((lane_numbers() & gap) != 0, Vec) * 2 + 1; }

static void rotate(const float *x, const float *signs, int width, float *y) {
    for (int i = 0; i < width; i += 64) {
        Vec v[64 / LANES];
        UNROLL for (int j = 0; j < 64 / LANES; j++) {
            Vec a = load(x + i + LANES * j) * load(signs + i + LANES * j);
            a = fmadd(a, pair_signs(1), swap1(a));
            v[j] = fmadd(a, pair_signs(2), swap2(a));
#if LANES >= 8
            v[j] = fmadd(v[j], pair_signs(4), swap4(v[j]));
#endif
#if LANES == 16
            v[j] = fmadd(v[j], pair_signs(8), swap8(v[j]));
#endif
        }
        butterflies(v, 64 / LANES);
        UNROLL for (int j = 0; j < 64 / LANES; j++) store(y + i + LANES * j, v[j]);
    }
    switch (rotation_size(width)) {
    case 128: rotate_across(y, width, 2); break;
    case 256: rotate_across(y, width, 4); break;
    case 512: rotate_across(y, width, 8);
    }
}

/* The smallest step at which no sum in products.h can overflow. */
static float safe_step(const float *x, int width) {
    Vec pair = ZERO, norm = ZERO;
    for (const float *span = x; span < x + width; span += SPAN) {
        Vec squares[PARTS] = {0}, largest = ZERO;
        UNROLL for (int j = 0; j < SPAN / LANES; j++) {
            Vec size = (Vec)((Ints)load(span + LANES * j) & INT32_MAX);
            largest = vmax(largest, size + swap1(size));
            squares[j % PARTS] = fmadd(size, size, squares[j % PARTS]);
        }
        Vec sums = fold(squares);
        pair = vmax(pair, largest);
        norm = vmax(norm, sums + swap1(sums));
    }
    return fmaxf(fmaxf(max_of(pair) / MAX_PAIR, sqrtf(max_of(norm)) / MAX_NORM), 1e-15f);
}

INLINE void round_span(const float *x, Vec gain, int8_t values[SPAN]) {
#ifdef __aarch64__
    UNROLL for (int i = 0; i < SPAN; i += 2 * LANES) {
        int32x4_t low = vcvtnq_s32_f32(load(x + i) * gain), high = vcvtnq_s32_f32(load(x + i + LANES) * gain);
        vst1_s8(values + i, vqmovn_s16(vqmovn_high_s32(vqmovn_s32(low), high)));
    }
#else
    /* Packing interleaves its four inputs, four values at a time. */
    Ints order = lane_numbers() % (LANES / 4) * 4 + lane_numbers() / (LANES / 4);
    UNROLL for (int i = 0; i < SPAN; i += 4 * LANES) {
        Bits ints[4];
        UNROLL for (int j = 0; j < 4; j++) ints[j] = V(cvtps_epi32)(load(x + i + LANES * j) * gain);
        Bits bytes = V(packs_epi16)(V(packs_epi32)(ints[0], ints[1]), V(packs_epi32)(ints[2], ints[3]));
        *(Bits *)(values + i) = permute(bytes, (Bits)order);
    }
#endif
}

static void quantise_token(const float *x, int width, Tile *tile, int token) {
    tile->step[token] = safe_step(x, width);
    Vec gain = splat(1 / tile->step[token]);
    for (int s = 0; s < width / SPAN; s++) round_span(x + s * SPAN, gain, tile->spans[s].values[token]);
    set_starts(tile, token, width / SPAN);
}

/* `matrix` is (outputs, inputs). */
EXPORT void pack(const float *matrix, const float *signs, int outputs, int inputs, uint8_t *weights,
                 float *steps) {
    _Alignas(64) float rotated[MAX_WIDTH];
    for (size_t n = 0; n < (size_t)outputs; n++) {
        rotate(matrix + n * inputs, signs, inputs, rotated);
        float step = safe_step(rotated, inputs);
        steps[n] = step / rotation_size(inputs);
        uint8_t *column = weights + n / PANEL * PANEL * inputs + n % PANEL * 4;
        for (int k = 0; k < inputs; k += SPAN) {
            _Alignas(64) int8_t values[SPAN];
            round_span(rotated + k, splat(1 / step), values);
            for (int i = 0; i < SPAN; i += 4) {
                uint32_t plus_128 = four_bytes(values + i) ^ 0x80808080;
                memcpy(column + (k + i) * PANEL, &plus_128, 4);
            }
        }
    }
}

typedef struct {
    const Linear *layer;
    const float *x, *norm;
    float *y;
    char *tiles;
    int tokens, tile_count, chunks;
    Finish finish;
} Job;

static void quantise_tile(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    int width = job->layer->inputs;
    _Alignas(64) float rotated[MAX_WIDTH];
    for (int t = 0; t < MIN(TILE, job->tokens - index * TILE); t++) {
        const float *x = job->x + (size_t)(index * TILE + t) * width;
        if (job->norm) layer_norm(x, width, job->norm, rotated);
        rotate(job->norm ? rotated : x, job->layer->signs, width, rotated);
        quantise_token(rotated, width, (Tile *)(job->tiles + index * tile_bytes(width)), t);
    }
}

/* Compiles the product once for each number of tokens, so that its sums stay in registers. */
static __attribute__((noinline)) void multiply(const Operands *in, int32_t sums[TILE][STRIP], int tokens) {
    switch (tokens) {
    case 1: multiply_tile(in, sums, 1); break;
    case 2: multiply_tile(in, sums, 2); break;
    case 3: multiply_tile(in, sums, 3); break;
    case 4: multiply_tile(in, sums, 4); break;
    case 5: multiply_tile(in, sums, 5); break;
    default: multiply_tile(in, sums, TILE);
    }
}

INLINE void finish_tile(const Linear *layer, const Tile *tile, int tokens, int32_t sums[TILE][STRIP],
                        int first, float *y, const Finish finish) {
    const float *steps = layer->step + first, *bias = layer->bias + first;
    size_t outputs = layer->outputs;
    for (int t = 0; t < tokens; t++, y += outputs) UNROLL for (int i = 0; i < STRIP; i += LANES) {
        Vec step = splat(tile->step[t]) * load(steps + i);
        Vec v = fmadd(__builtin_convertvector(*(Ints *)(sums[t] + i), Vec), step, load(bias + i));
        if (finish == ADD) v += load(y + i);
        if (finish == RELU) v = vmax(v, ZERO);
        if (finish == SILU) v = gated(v, v);
        if (finish == GELU) v = gelu(v);
        store(y + i, v);
    }
}

static void multiply_group(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    const Linear *layer = job->layer;
    int groups = layer->outputs / GROUP, chunk = index / groups, group = index % groups;
    int begin = job->tile_count * chunk / job->chunks, end = job->tile_count * (chunk + 1) / job->chunks;
    _Alignas(64) int32_t sums[TILE][STRIP];
    /* While the tiles go by one strip of weights, they fetch the next strip from memory, a share each. */
    Operands in = {.spans = layer->inputs / SPAN, .upcoming_step = CEIL_DIV(4 * PANEL, end - begin)};
    for (int first = group * GROUP; first < (group + 1) * GROUP; first += STRIP) {
        in.weights = layer->weights + (size_t)first * layer->inputs;
        in.upcoming = in.weights + STRIP * layer->inputs;
        UNROLL for (int n = first; n < first + STRIP; n += PANEL) {
            __builtin_prefetch(layer->step + n);
            __builtin_prefetch(layer->bias + n);
        }
        for (int i = begin; i < end; i++, in.upcoming += layer->inputs / 4 * in.upcoming_step) {
            float *y = job->y + (size_t)i * TILE * layer->outputs + first;
            int tokens = MIN(TILE, job->tokens - i * TILE);
            in.tile = (const Tile *)(job->tiles + i * tile_bytes(layer->inputs));
            for (int t = 0; t < tokens; t++) UNROLL for (int n = 0; n < STRIP; n += PANEL)
                __builtin_prefetch(y + (size_t)t * layer->outputs + n, 1);
            multiply(&in, sums, tokens);
            switch (job->finish) {
            case STORE: finish_tile(layer, in.tile, tokens, sums, first, y, STORE); break;
            case ADD: finish_tile(layer, in.tile, tokens, sums, first, y, ADD); break;
            case RELU: finish_tile(layer, in.tile, tokens, sums, first, y, RELU); break;
            case SILU: finish_tile(layer, in.tile, tokens, sums, first, y, SILU); break;
            case GELU: finish_tile(layer, in.tile, tokens, sums, first, y, GELU);
            }
        }
    }
}

void linear(Team *team, const Linear *layer, const float *x, int tokens, const float *norm, Finish finish,
            float *y, void *tiles) {
    int tile_count = CEIL_DIV(tokens, TILE);
    int chunks = CEIL_DIV(tile_count * tile_bytes(layer->inputs), CHUNK_BYTES);
    Job job = {layer, x, norm, y, tiles, tokens, tile_count, chunks, finish};
    share(team, quantise_tile, &job, tile_count);
    share(team, multiply_group, &job, chunks * (layer->outputs / GROUP));
}
