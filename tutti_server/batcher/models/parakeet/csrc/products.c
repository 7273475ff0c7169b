/* The integer inner loops, one for each instruction set. All give exactly the same sums. */
#include "kernels.h"

#if defined(__clang__) || __GNUC__ < 11
#define HAS_AVX_VNNI 0
#else
#define HAS_AVX_VNNI 1
#endif

INLINE void prefetch_upcoming(const Operands *in, int span) {
    const uint8_t *line = in->upcoming + span * in->upcoming_lines * 64;
    for (int i = 0; i < in->upcoming_lines; i++) _mm_prefetch((const char *)line + i * 64, _MM_HINT_T1);
}

INLINE int32_t four_bytes(const void *bytes) {
    int32_t word;
    memcpy(&word, bytes, 4);
    return word;
}

/* The usual AVX2 loop widens every product to 32 bits, which takes as long as the product. This one adds
 * a span's products in 16 bits and widens once. The additions may wrap on the way, but linear.c scales
 * both sides so that the span's true sum fits. */
INLINE void avx2_tile(const Operands *in, int32_t sums[TILE][GROUP], const int tokens) {
    const __m256i *weights = (const __m256i *)in->weights;
    UNROLL for (int t = 0; t < tokens; t++) memset(sums[t], 0, PANEL * sizeof(int32_t));
    for (int s = 0; s < in->spans; s++, weights += SPAN / 2) {
        const Span *span = &in->tile->spans[s];
        __m256i low[TILE], high[TILE];
        prefetch_upcoming(in, s);
        UNROLL for (int t = 0; t < tokens; t++) low[t] = high[t] = _mm256_set1_epi32(four_bytes(span->starts[t]));
        UNROLL for (int k = 0; k < SPAN; k += 4) {
            __m256i left = _mm256_loadu_si256(weights + k / 2), right = _mm256_loadu_si256(weights + k / 2 + 1);
            UNROLL for (int t = 0; t < tokens; t++) {
                __m256i x, product;
                /* Assembly, because this needs all 16 registers and compilers reorder it into spills. */
                __asm__ volatile("vpbroadcastd %[values], %[x]\n\t"
                                 "vpmaddubsw %[x], %[left], %[product]\n\t"
                                 "vpmaddubsw %[x], %[right], %[x]\n\t"
                                 "vpaddw %[product], %[low], %[low]\n\t"
                                 "vpaddw %[x], %[high], %[high]"
                                 : [low] "+x"(low[t]), [high] "+x"(high[t]), [x] "=&x"(x), [product] "=&x"(product)
                                 : [values] "m"(*(const int8_t(*)[4])(span->values[t] + k)), [left] "x"(left),
                                   [right] "x"(right));
            }
        }
        static const volatile __m256i ONES = {0x1000100010001, 0x1000100010001, 0x1000100010001, 0x1000100010001};
        __m256i ones = ONES;
        UNROLL for (int t = 0; t < tokens; t++) {
            volatile __m256i *sum = (__m256i *)sums[t];
            sum[0] = _mm256_add_epi32(sum[0], _mm256_madd_epi16(low[t], ones));
            sum[1] = _mm256_add_epi32(sum[1], _mm256_madd_epi16(high[t], ones));
        }
    }
}

/* Compiles `tile` once for each number of tokens, so that its sums stay in registers. */
#define FOR_EACH_HEIGHT(name, tile, attributes)                                  \
    attributes static void name(const Operands *in, int32_t sums[TILE][GROUP]) { \
        switch (in->tokens) {                                                    \
        case 1: tile(in, sums, 1); break;                                        \
        case 2: tile(in, sums, 2); break;                                        \
        case 3: tile(in, sums, 3); break;                                        \
        case 4: tile(in, sums, 4); break;                                        \
        case 5: tile(in, sums, 5); break;                                        \
        default: tile(in, sums, TILE);                                           \
        }                                                                        \
    }

/* With VNNI one instruction multiplies and adds into 32 bits. A token's sums take `vectors` registers. */
#define VNNI(name, features, Ints, vectors, broadcast, dot)                                            \
    __attribute__((target(features))) INLINE void name##_tile(const Operands *in,                      \
                                                              int32_t sums[TILE][GROUP], int tokens) { \
        enum { PER_PANEL = PANEL * 4 / sizeof(Ints) };                                                 \
        Ints sum[TILE][vectors], weights[vectors];                                                     \
        UNROLL for (int t = 0; t < tokens; t++)                                                        \
            UNROLL for (int v = 0; v < vectors; v++) sum[t][v] = broadcast(in->tile->start[t]);        \
        for (int s = 0; s < in->spans; s++) {                                                          \
            prefetch_upcoming(in, s);                                                                  \
            for (int k = 0; k < SPAN; k += 4) {                                                        \
                UNROLL for (int v = 0; v < vectors; v++) {                                             \
                    size_t input = (size_t)(v / PER_PANEL * in->spans + s) * SPAN + k;                 \
                    weights[v] = ((const Ints *)(in->weights + input * PANEL))[v % PER_PANEL];         \
                }                                                                                      \
                UNROLL for (int t = 0; t < tokens; t++) {                                              \
                    Ints x = broadcast(four_bytes(in->tile->spans[s].values[t] + k));                  \
                    UNROLL for (int v = 0; v < vectors; v++) dot(sum[t][v], weights[v], x);            \
                }                                                                                      \
            }                                                                                          \
        }                                                                                              \
        UNROLL for (int t = 0; t < tokens; t++)                                                        \
            UNROLL for (int v = 0; v < vectors; v++) ((Ints *)sums[t])[v] = sum[t][v];                 \
    }                                                                                                  \
    FOR_EACH_HEIGHT(name, name##_tile, __attribute__((target(features))))

/* Assembly again: given the intrinsic, GCC copies every sum to another register and back. */
#define DOT_512(sum, w, x) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x))
#define DOT_256(sum, w, x) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(w), "x"(x))

FOR_EACH_HEIGHT(avx2, avx2_tile, )
VNNI(avx512_vnni, "avx512f,avx512vnni", __m512i, 4, _mm512_set1_epi32, DOT_512)
#if HAS_AVX_VNNI
VNNI(avx_vnni, "avxvnni", __m256i, 2, _mm256_set1_epi32, DOT_256)
#else
#define avx_vnni NULL
#endif

const Product PRODUCTS[] = {{avx2, 1}, {avx_vnni, 1}, {avx512_vnni, 4}};

/* These two are called first, and so must run on any x86-64. */
#define BASELINE __attribute__((target("no-avx")))

BASELINE EXPORT int tutti_interface(void) { return INTERFACE; }

/* Bit i says that this CPU can run PRODUCTS[i]. */
BASELINE EXPORT int usable_products(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    int usable = __builtin_cpu_supports("avx512vnni") ? 5 : 1;
#if HAS_AVX_VNNI
    if (__builtin_cpu_supports("avxvnni")) usable |= 2;
#endif
    return usable;
}
