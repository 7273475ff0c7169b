/* Floats, as many at a time as the instruction set takes.
 *
 * Sums are always gathered in 16 lanes and folded in one order, so every width gives the same bits. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

#if defined(__aarch64__)
#define LANES 4
#elif defined(__AVX512BW__)
#define LANES 16
#define V(operation) _mm512_##operation
#define swap4(x) _mm512_shuffle_f32x4(x, x, 0xB1)
#define swap8(x) _mm512_shuffle_f32x4(x, x, 0x4E)
#define permute(x, order) _mm512_permutexvar_epi32(order, x)
#else
#define LANES 8
#define V(operation) _mm256_##operation
#define swap4(x) _mm256_permute2f128_ps(x, x, 1)
#define permute _mm256_permutevar8x32_epi32
#endif

typedef float Vec __attribute__((vector_size(4 * LANES), may_alias));
typedef int Ints __attribute__((vector_size(4 * LANES), may_alias));
typedef unsigned Unsigneds __attribute__((vector_size(4 * LANES), may_alias));
/* What x86's integer intrinsics take, whatever its elements. */
typedef long long Bits __attribute__((vector_size(4 * LANES), may_alias));

/* The vectors that make 16 lanes. */
enum { PARTS = 16 / LANES };

#ifdef __aarch64__
#include <arm_neon.h>

#define load vld1q_f32
#define store vst1q_f32
#define splat vdupq_n_f32
#define swap1 vrev64q_f32
INLINE Vec swap2(Vec x) { return vextq_f32(x, x, 2); }
INLINE Vec fmadd(Vec a, Vec b, Vec sum) { return vfmaq_f32(sum, a, b); }
/* As on x86, `b` wins a tie between zeros or a comparison with NaN. NEON's own instructions differ. */
INLINE Vec vmax(Vec a, Vec b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE Vec vmin(Vec a, Vec b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
#else
#include <immintrin.h>

#define load V(loadu_ps)
#define store V(storeu_ps)
#define splat V(set1_ps)
#define swap1(x) V(permute_ps)(x, 0xB1)
#define swap2(x) V(permute_ps)(x, 0x4E)
#define fmadd V(fmadd_ps)
#define vmax V(max_ps)
#define vmin V(min_ps)
#endif

#define ZERO splat(0)

INLINE Ints lane_numbers(void) {
    Ints lanes;
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes;
}

/* Of 16 lanes, lane i plus lane i + 8; and of those, lane i plus lane i + 4. */
INLINE Vec fold(const Vec x[PARTS]) {
#if LANES == 16
    Vec eight = x[0] + swap8(x[0]);
    return eight + swap4(eight);
#elif LANES == 8
    Vec eight = x[0] + x[1];
    return eight + swap4(eight);
#else
    return (x[0] + x[2]) + (x[1] + x[3]);
#endif
}

INLINE float sum_of(const Vec parts[PARTS]) {
    Vec x = fold(parts);
    x += swap2(x);
    return (x + swap1(x))[0];
}

INLINE float max_of(Vec x) {
#if LANES == 16
    x = vmax(x, swap8(x));
#endif
#if LANES >= 8
    x = vmax(x, swap4(x));
#endif
    x = vmax(x, swap2(x));
    return vmax(x, swap1(x))[0];
}

/* Good to 4e-6. The clamp keeps later products clear of denormals, which are slow. */
INLINE Vec exponential(Vec x) {
    x = vmin(vmax(x, splat(-50)), splat(50));
    Vec shifted = fmadd(x, splat(1.44269504f), splat(0x1.8p23f)); /* rounds x / ln 2 into the low bits */
    Vec rest = fmadd(shifted - splat(0x1.8p23f), splat(-0.69314718f), x);
    Vec series = fmadd(rest, splat(1.f / 120), splat(1.f / 24));
    series = fmadd(fmadd(series, rest, splat(1.f / 6)), rest, splat(.5f));
    series = fmadd(fmadd(series, rest, splat(1)), rest, splat(1));
    return (Vec)((Unsigneds)series + ((Unsigneds)shifted << 23));
}

/* x * sigmoid(gate) */
INLINE Vec gated(Vec x, Vec gate) { return x / (splat(1) + exponential(-gate)); }

/* The approximation by tanh, which is good to 5e-4. */
INLINE Vec gelu(Vec x) { return gated(x, x * fmadd(x * x, splat(0.07135482f), splat(1.59576912f))); }
