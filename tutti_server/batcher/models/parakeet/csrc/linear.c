/* A linear layer in int8: normalise, rotate and quantise the tokens; multiply; scale and finish.
 *
 * Tokens and weights get the same Hadamard rotation. It leaves their products as they were, and spreads
 * any outlier over all the inputs, so that few levels are enough. */
#include "kernels.h"

#include <math.h>

/* By Cauchy-Schwarz a 16-bit sum fits if both sides' norms are at most sqrt(32767) = 181.02. Rounding
 * adds at most sqrt(SPAN / 2) / 2 to a norm. */
#define MAX_NORM (181 - sqrtf(SPAN / 2) / 2)
/* Two neighbouring products are first added with saturation: 255 * (127 + 1 from rounding) fits. */
#define MAX_PAIR 127.f
/* Quantised tokens that are multiplied by all the weights before the next are: they stay in L2. */
#define CHUNK_BYTES (200 * 1024)

void layer_norm(const float *x, int width, const float *norm, float *y) {
    Vec sums[4] = {0}, squares[4] = {0};
    for (int i = 0; i < width; i += 32) UNROLL for (int j = 0; j < 4; j++) sums[j] += load(x + i + 8 * j);
    Vec mean = splat(sum_of(sums[0] + sums[1] + sums[2] + sums[3]) / width);
    for (int i = 0; i < width; i += 32) UNROLL for (int j = 0; j < 4; j++) {
        Vec centred = load(x + i + 8 * j) - mean;
        squares[j] = fmadd(centred, centred, squares[j]);
    }
    Vec gain = splat(1 / sqrtf(sum_of(squares[0] + squares[1] + squares[2] + squares[3]) / width + 1e-5f));
    for (int i = 0; i < width; i += 8)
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
        for (int i = 0; i < 64; i += 8) {
            Vec v[8];
            UNROLL for (int j = 0; j < count; j++) v[j] = load(run + i + 64 * j);
            butterflies(v, count);
            UNROLL for (int j = 0; j < count; j++) store(run + i + 64 * j, v[j]);
        }
}

static int rotation_size(int width) { return MIN(width & -width, 512); }

static void rotate(const float *x, const float *balance, int width, float *y) {
    for (int i = 0; i < width; i += 64) {
        Vec v[8];
        UNROLL for (int j = 0; j < 8; j++) {
            Vec a = load(x + i + 8 * j) * load(balance + i + 8 * j);
            a = fmadd(a, (Vec){1, -1, 1, -1, 1, -1, 1, -1}, swap1(a));
            a = fmadd(a, (Vec){1, 1, -1, -1, 1, 1, -1, -1}, swap2(a));
            v[j] = fmadd(a, (Vec){1, 1, 1, 1, -1, -1, -1, -1}, swap4(a));
        }
        butterflies(v, 8);
        UNROLL for (int j = 0; j < 8; j++) store(y + i + 8 * j, v[j]);
    }
    switch (rotation_size(width)) {
    case 128: rotate_across(y, width, 2); break;
    case 256: rotate_across(y, width, 4); break;
    case 512: rotate_across(y, width, 8);
    }
}

/* The smallest step at which no sum in products.c can overflow. */
static float safe_step(const float *x, int width) {
    Vec pair = ZERO, norm = ZERO;
    for (const float *span = x; span < x + width; span += SPAN) {
        Vec squares = ZERO;
        UNROLL for (int i = 0; i < SPAN; i += 8) {
            Vec size = _mm256_andnot_ps(splat(-0.f), load(span + i));
            pair = vmax(pair, size + swap1(size));
            squares = fmadd(size, size, squares);
        }
        squares += swap4(squares);
        norm = vmax(norm, squares + swap1(squares));
    }
    return fmaxf(fmaxf(max_of(pair) / MAX_PAIR, sqrtf(max_of(norm)) / MAX_NORM), 1e-15f);
}

INLINE __m256i round_32(const float *x, Vec gain) {
    __m256i ints[4];
    UNROLL for (int j = 0; j < 4; j++) ints[j] = _mm256_cvtps_epi32(load(x + 8 * j) * gain);
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(ints[0], ints[1]), _mm256_packs_epi32(ints[2], ints[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static void quantise_token(const float *x, int width, Tile *tile, int token) {
    tile->step[token] = safe_step(x, width);
    Vec gain = splat(1 / tile->step[token]);
    int32_t total = 0;
    for (Span *span = tile->spans; span < tile->spans + width / SPAN; span++, x += SPAN) {
        __m256i pairs = _mm256_setzero_si256();
        UNROLL for (int i = 0; i < SPAN; i += 32) {
            __m256i bytes = round_32(x + i, gain);
            _mm256_storeu_si256((__m256i *)(span->values[token] + i), bytes);
            pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes));
        }
        __v8hi sums = (__v8hi)_mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
        sums += (__v8hi)_mm_shuffle_epi32((__m128i)sums, 0x4E);
        sums += (__v8hi)_mm_shuffle_epi32((__m128i)sums, 0xB1);
        UNROLL for (int half = 0; half < 2; half++) span->starts[token][half] = (int16_t)(-128 * sums[half]);
        total += sums[0] + sums[1];
    }
    tile->start[token] = -128 * total;
}

/* `matrix` is (outputs, inputs), and `unbalance` the reciprocal of the layer's `balance`. */
EXPORT void pack(const float *matrix, const float *unbalance, int outputs, int inputs, uint8_t *weights,
                 float *steps) {
    _Alignas(32) float rotated[MAX_WIDTH];
    for (size_t n = 0; n < (size_t)outputs; n++) {
        rotate(matrix + n * inputs, unbalance, inputs, rotated);
        float step = safe_step(rotated, inputs);
        steps[n] = step / rotation_size(inputs);
        uint8_t *column = weights + n / PANEL * PANEL * inputs + n % PANEL * 4;
        for (int k = 0; k < inputs; k += 32) {
            __m256i bytes = round_32(rotated + k, splat(1 / step)) ^ _mm256_set1_epi8(-128);
            for (int i = 0; i < 32; i += 4) memcpy(column + (k + i) * PANEL, (uint8_t *)&bytes + i, 4);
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
    _Alignas(32) float rotated[MAX_WIDTH];
    for (int t = 0; t < MIN(TILE, job->tokens - index * TILE); t++) {
        const float *x = job->x + (size_t)(index * TILE + t) * width;
        if (job->norm) layer_norm(x, width, job->norm, rotated);
        rotate(job->norm ? rotated : x, job->layer->balance, width, rotated);
        quantise_token(rotated, width, (Tile *)(job->tiles + index * tile_bytes(width)), t);
    }
}

INLINE void finish_tile(const Linear *layer, const Operands *in, int32_t sums[TILE][GROUP], int first,
                        int count, float *y, const Finish finish) {
    for (int n = 0; n < count; n += PANEL)
        for (int t = 0; t < in->tokens; t++) UNROLL for (int i = n; i < n + PANEL; i += 8) {
            float *out = y + (size_t)t * layer->outputs + i;
            Vec step = splat(in->tile->step[t]) * load(layer->step + first + i);
            Vec v = fmadd(_mm256_cvtepi32_ps(*(__m256i *)(sums[t] + i)), step, load(layer->bias + first + i));
            if (finish == ADD) v += load(out);
            if (finish == RELU) v = vmax(v, ZERO);
            if (finish == SILU) v = gated(v, v);
            store(out, v);
        }
}

static void multiply_group(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    const Linear *layer = job->layer;
    const Product *product = &PRODUCTS[layer->product];
    int groups = layer->outputs / GROUP, chunk = index / groups, group = index % groups;
    int begin = job->tile_count * chunk / job->chunks, end = job->tile_count * (chunk + 1) / job->chunks;
    int count = product->panels * PANEL;
    _Alignas(64) int32_t sums[TILE][GROUP];
    /* While the tiles go by one run of weights, they fetch the next run from memory, a share each. */
    Operands in = {.spans = layer->inputs / SPAN, .upcoming_lines = CEIL_DIV(count * SPAN / 64, end - begin)};
    for (int first = group * GROUP; first < (group + 1) * GROUP; first += count) {
        in.weights = layer->weights + (size_t)first * layer->inputs;
        in.upcoming = in.weights + count * layer->inputs;
        for (int i = begin; i < end; i++, in.upcoming += in.spans * in.upcoming_lines * 64) {
            float *y = job->y + (size_t)i * TILE * layer->outputs + first;
            in.tile = (const Tile *)(job->tiles + i * tile_bytes(layer->inputs));
            in.tokens = MIN(TILE, job->tokens - i * TILE);
            for (int t = 0; t < in.tokens; t++) __builtin_prefetch(y + (size_t)t * layer->outputs, 1);
            product->multiply(&in, sums);
            switch (job->finish) {
            case STORE: finish_tile(layer, &in, sums, first, count, y, STORE); break;
            case ADD: finish_tile(layer, &in, sums, first, count, y, ADD); break;
            case RELU: finish_tile(layer, &in, sums, first, count, y, RELU); break;
            case SILU: finish_tile(layer, &in, sums, first, count, y, SILU);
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
