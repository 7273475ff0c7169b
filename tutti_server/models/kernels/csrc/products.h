/* Exact integer products of a tile of tokens with a strip of outputs. Every variant gives the same sums. */
#pragma once

#include "kernels.h"

/* As many outputs as leave a tile's sums in registers. */
enum { STRIP = LANES == 16 ? GROUP : PANEL };

typedef struct {
    const Tile *tile;
    const uint8_t *weights;
    int spans;
    /* Weights to prefetch: in each of their panels, `upcoming_step` more bytes for every four inputs. */
    const uint8_t *upcoming;
    size_t upcoming_step;
} Operands;

INLINE int32_t four_bytes(const void *bytes) {
    int32_t word;
    memcpy(&word, bytes, 4);
    return word;
}

#if defined(__aarch64__)

/* Both sides of SDOT are signed, so the weights lose their 128 as they are read, and sums start at 0. */
INLINE void set_starts(Tile *tile, int token, int spans) {}

/* Adds the products with the four inputs at `lane` of each token's 16. SDOT needs that lane as a literal. */
#define DOT_LANE(lane) \
    UNROLL for (int v = 0; v < VECTORS; v++) { \
        int8x16_t weights = vreinterpretq_s8_u8(vld1q_u8(line + lane * 4 * PANEL + 16 * v) ^ 0x80); \
        UNROLL for (int t = 0; t < tokens; t++) sum[t][v] = vdotq_laneq_s32(sum[t][v], weights, x[t], lane); \
    }

/* Half a panel at a time: a whole one's sums leave too few registers for the inputs. */
INLINE void multiply_tile(const Operands *in, int32_t sums[TILE][STRIP], const int tokens) {
    enum { VECTORS = 2 };
    const uint8_t *upcoming = in->upcoming;
    for (int first = 0; first < STRIP; first += VECTORS * LANES) {
        const uint8_t *line = in->weights + 4 * first;
        int32x4_t sum[TILE][VECTORS];
        UNROLL for (int t = 0; t < tokens; t++)
            UNROLL for (int v = 0; v < VECTORS; v++) sum[t][v] = vdupq_n_s32(0);
        for (int s = 0; s < in->spans; s++)
            for (int k = 0; k < SPAN; k += 16, line += 16 * PANEL, upcoming += 2 * in->upcoming_step) {
                int8x16_t x[TILE];
                prefetch_to_l2(upcoming);
                UNROLL for (int t = 0; t < tokens; t++) x[t] = vld1q_s8(in->tile->spans[s].values[t] + k);
                DOT_LANE(0) DOT_LANE(1) DOT_LANE(2) DOT_LANE(3)
            }
        UNROLL for (int t = 0; t < tokens; t++)
            UNROLL for (int v = 0; v < VECTORS; v++) vst1q_s32(sums[t] + first + v * LANES, sum[t][v]);
    }
}

#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)

/* Assembly: given the intrinsic, GCC copies every sum to another register and back. */
#if LANES == 16
#define DOT(sum, weights, values) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(values))
#else
#define DOT(sum, weights, values) \
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(values))
#endif

INLINE void set_starts(Tile *tile, int token, int spans) {
    Ints sums = {0};
    for (int s = 0; s < spans; s++) UNROLL for (int i = 0; i < SPAN; i += sizeof(Bits))
        DOT(sums, V(set1_epi8)(-128), *(const Bits *)(tile->spans[s].values[token] + i));
    tile->start[token] = 0;
    UNROLL for (int i = 0; i < LANES; i++) tile->start[token] -= sums[i];
}

INLINE void multiply_tile(const Operands *in, int32_t sums[TILE][STRIP], const int tokens) {
    enum { VECTORS = STRIP / LANES };
    Bits sum[TILE][VECTORS], weights[VECTORS];
    const uint8_t *line = in->weights, *upcoming = in->upcoming;
    size_t panel_bytes = (size_t)in->spans * SPAN * PANEL;
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int v = 0; v < VECTORS; v++) sum[t][v] = V(set1_epi32)(in->tile->start[t]);
    for (int s = 0; s < in->spans; s++)
        for (int k = 0; k < SPAN; k += 4, line += 4 * PANEL, upcoming += in->upcoming_step) {
            UNROLL for (int p = 0; p < STRIP / PANEL; p++) prefetch_to_l2(upcoming + p * panel_bytes);
            UNROLL for (int v = 0; v < VECTORS; v++)
                weights[v] = ((const Bits *)(line + v / PARTS * panel_bytes))[v % PARTS];
            UNROLL for (int t = 0; t < tokens; t++) {
                Bits x = V(set1_epi32)(four_bytes(in->tile->spans[s].values[t] + k));
                UNROLL for (int v = 0; v < VECTORS; v++) DOT(sum[t][v], weights[v], x);
            }
        }
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int v = 0; v < VECTORS; v++) ((Bits *)sums[t])[v] = sum[t][v];
}

#else

INLINE void set_starts(Tile *tile, int token, int spans) {
    for (Span *span = tile->spans; span < tile->spans + spans; span++) {
        const __m256i *values = (const __m256i *)span->values[token], ones = _mm256_set1_epi8(1);
        __m256i pairs = _mm256_add_epi16(_mm256_maddubs_epi16(ones, values[0]),
                                         _mm256_maddubs_epi16(ones, values[1]));
        __m128i sums = _mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
        sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0x4E));
        sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0xB1));
        sums = _mm_mullo_epi16(sums, _mm_set1_epi16(-128));
        memcpy(span->starts[token], &sums, sizeof span->starts[token]);
    }
}

/* The usual AVX2 loop widens every product to 32 bits, which takes as long as the product. This one adds
 * a span's products in 16 bits and widens once. The additions may wrap on the way, but linear.c scales
 * both sides so that the span's true sum fits. */
#if LANES == 16

INLINE void multiply_tile(const Operands *in, int32_t sums[TILE][STRIP], const int tokens) {
    enum { PANELS = STRIP / PANEL };
    const uint8_t *line = in->weights, *upcoming = in->upcoming;
    size_t panel_bytes = (size_t)in->spans * SPAN * PANEL;
    UNROLL for (int t = 0; t < tokens; t++) memset(sums[t], 0, STRIP * sizeof(int32_t));
    for (int s = 0; s < in->spans; s++) {
        const Span *span = &in->tile->spans[s];
        Bits sum[TILE][PANELS], weights[PANELS];
        UNROLL for (int t = 0; t < tokens; t++)
            UNROLL for (int p = 0; p < PANELS; p++) sum[t][p] = _mm512_set1_epi32(four_bytes(span->starts[t]));
        for (int k = 0; k < SPAN; k += 4, line += 4 * PANEL, upcoming += in->upcoming_step) {
            UNROLL for (int p = 0; p < PANELS; p++) {
                prefetch_to_l2(upcoming + p * panel_bytes);
                weights[p] = *(const Bits *)(line + p * panel_bytes);
            }
            UNROLL for (int t = 0; t < tokens; t++) {
                Bits x = _mm512_set1_epi32(four_bytes(span->values[t] + k)), product;
                /* Assembly, or compilers make all the products first, and spill. */
                UNROLL for (int p = 0; p < PANELS; p++)
                    __asm__ volatile("vpmaddubsw %[x], %[weights], %[product]\n\t"
                                     "vpaddw %[product], %[sum], %[sum]"
                                     : [sum] "+v"(sum[t][p]), [product] "=&v"(product)
                                     : [x] "v"(x), [weights] "v"(weights[p]));
            }
        }
        UNROLL for (int t = 0; t < tokens; t++) UNROLL for (int p = 0; p < PANELS; p++) {
            volatile Bits *total = (Bits *)sums[t] + p;
            *total = _mm512_add_epi32(*total, _mm512_madd_epi16(sum[t][p], _mm512_set1_epi16(1)));
        }
    }
}

#else

INLINE void multiply_tile(const Operands *in, int32_t sums[TILE][STRIP], const int tokens) {
    const Bits *weights = (const Bits *)in->weights;
    size_t share = in->upcoming_step * SPAN / 4;
    UNROLL for (int t = 0; t < tokens; t++) memset(sums[t], 0, PANEL * sizeof(int32_t));
    for (int s = 0; s < in->spans; s++, weights += SPAN / 2) {
        const Span *span = &in->tile->spans[s];
        Bits low[TILE], high[TILE];
        for (size_t i = 0; i < share; i += 64) prefetch_to_l2(in->upcoming + s * share + i);
        UNROLL for (int t = 0; t < tokens; t++)
            low[t] = high[t] = _mm256_set1_epi32(four_bytes(span->starts[t]));
        UNROLL for (int k = 0; k < SPAN; k += 4) {
            Bits left = weights[k / 2], right = weights[k / 2 + 1];
            UNROLL for (int t = 0; t < tokens; t++) {
                Bits x, product;
                /* Assembly, because this needs all 16 registers and compilers reorder it into spills. */
                __asm__ volatile("vpbroadcastd %[values], %[x]\n\t"
                                 "vpmaddubsw %[x], %[left], %[product]\n\t"
                                 "vpmaddubsw %[x], %[right], %[x]\n\t"
                                 "vpaddw %[product], %[low], %[low]\n\t"
                                 "vpaddw %[x], %[high], %[high]"
                                 : [low] "+x"(low[t]), [high] "+x"(high[t]), [x] "=&x"(x),
                                   [product] "=&x"(product)
                                 : [values] "m"(*(const int8_t(*)[4])(span->values[t] + k)), [left] "x"(left),
                                   [right] "x"(right));
            }
        }
        static const volatile Bits ONES = {0x1000100010001, 0x1000100010001, 0x1000100010001, 0x1000100010001};
        Bits ones = ONES;
        UNROLL for (int t = 0; t < tokens; t++) {
            volatile Bits *sum = (Bits *)sums[t];
            sum[0] = _mm256_add_epi32(sum[0], _mm256_madd_epi16(low[t], ones));
            sum[1] = _mm256_add_epi32(sum[1], _mm256_madd_epi16(high[t], ones));
        }
    }
}

#endif
#endif
