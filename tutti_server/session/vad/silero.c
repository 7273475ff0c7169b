/* Silero's 16 kHz network, a frame at a time. silero.py lays the weights out in the order that they are used. */

#include <math.h>
#include <string.h>

enum { FRAME = 512, CONTEXT = 64, WINDOW = CONTEXT + FRAME, HOP = 128, STEPS = 4, BINS = HOP + 1, STATE = 128 };

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));
/* One value for each of a window's four short-time spectra, which are computed side by side. */
typedef float Steps __attribute__((vector_size(4 * STEPS)));

typedef struct {
    float hidden[STATE], cell[STATE], window[WINDOW], mean;
} Stream;

#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__) && defined(__GLIBC__)
#define CLONED __attribute__((target_clones("fma", "default")))
#else
#define CLONED
#endif

/* The magnitudes of four real transforms of 2 * HOP samples. Each is a radix-2 complex FFT of half that length,
   with the even samples as its real part and the odd ones as its imaginary part. */
INLINE const float *spectra(const float *weights, const float *audio, float bins[][BINS]) {
    const float *taper = weights, *cosines = taper + 2 * HOP, *sines = cosines + HOP, *reversed = sines + HOP;
    Steps re[HOP], im[HOP];
    for (int i = 0; i < HOP; i++) {
        const float *x = audio + 2 * i;
        re[(int)reversed[i]] = (Steps){x[0], x[HOP], x[2 * HOP], x[3 * HOP]} * taper[2 * i];
        im[(int)reversed[i]] = (Steps){x[1], x[HOP + 1], x[2 * HOP + 1], x[3 * HOP + 1]} * taper[2 * i + 1];
    }
#pragma GCC unroll 7
    for (int half = 1; half < HOP; half *= 2)
        for (int k = 0; k < half; k++) {
            float c = cosines[k * (HOP / half)], s = sines[k * (HOP / half)];
            for (int a = k, b = k + half; b < HOP; a += 2 * half, b += 2 * half) {
                Steps real = re[b] * c + im[b] * s, imaginary = im[b] * c - re[b] * s;
                re[b] = re[a] - real, im[b] = im[a] - imaginary;
                re[a] += real, im[a] += imaginary;
            }
        }
    for (int k = 0; k <= HOP / 2; k++) {
        int m = (HOP - k) % HOP;
        Steps even_re = re[k] + re[m], even_im = im[k] - im[m], odd_re = im[k] + im[m], odd_im = re[m] - re[k];
        Steps real = odd_re * cosines[k] + odd_im * sines[k], imaginary = odd_im * cosines[k] - odd_re * sines[k];
        Steps low = (even_re + real) * (even_re + real) + (even_im + imaginary) * (even_im + imaginary);
        Steps high = (even_re - real) * (even_re - real) + (even_im - imaginary) * (even_im - imaginary);
        for (int step = 0; step < STEPS; step++) bins[step][k] = low[step], bins[step][HOP - k] = high[step];
    }
    for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < BINS; k++) bins[step][k] = sqrtf(bins[step][k]) / 2;
    return reversed + HOP;
}

/* `rows` inputs, `stride` apart, through one layer; the next layer's weights are returned. Weights come in
   panels of 64 / rows outputs, as a line of biases and a line per input, so that eight sums stay in registers. */
INLINE const float *
layer(const float *weights, const float *x, int rows, int stride, int inputs, float *y, int outputs) {
    const int across = 8 / rows, dense = rows == STEPS;
    /* After a ReLU most inputs are zero, and their weights need not be read. */
    int used[3 * BINS], count = dense ? inputs : 0;
    for (int k = 0; k < inputs && !dense; k++) {
        used[count] = k;
        count += fabsf(x[k]) + fabsf(x[(rows - 1) * stride + k]) > 0;
    }
    const Vector *panel = (const Vector *)weights;
    for (int column = 0; column < outputs; column += 8 * across, panel += (1 + inputs) * across) {
        Vector sums[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) sums[i] = panel[i % across];
        for (long n = 0; n < count; n++) {
            long k = dense ? n : used[n];
            const Vector *line = panel + (1 + k) * across;
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) sums[i] += line[i % across] * x[i / across * stride + k];
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) ((Vector *)(y + i / across * outputs + column))[i % across] = sums[i];
    }
    return (const float *)panel;
}

INLINE void relu(float *x, int count) {
    for (int i = 0; i < count; i++) x[i] = x[i] > 0 ? x[i] : 0;
}

/* tanh to within 1e-6. Unlike the library's, it has no call or branch, so loops over it are vectorized. */
INLINE float squash(float x) {
    float y = fabsf(x) / 8;
    float e = 1 + y * (1 + y * (1.f / 2 + y * (1.f / 6 + y * (1.f / 24 + y * (1.f / 120)))));
    e *= e, e *= e, e *= e, e *= e;
    return copysignf(1 - 2 / (1 + e), x);
}

INLINE float sigmoid(float x) { return (1 + squash(x / 2)) / 2; }

CLONED static float network(const float *weights, Stream *stream, float gain) {
    float audio[WINDOW + 64], gates[4][STATE], *hidden = stream->hidden, *cell = stream->cell;
    /* Time runs down the lines, with zeros around, so that what a convolution sees is one stretch of memory. */
    float bins[STEPS + 2][BINS] = {0}, first[STEPS + 1][128] = {0}, second[3][64] = {0}, third[64], both[2][STATE];

    for (int i = 0; i < WINDOW; i++) audio[i] = (stream->window[i] - stream->mean) * gain;
    for (int i = 0; i < 64; i++) audio[WINDOW + i] = audio[WINDOW - 2 - i];
    weights = spectra(weights, audio, bins + 1);

    weights = layer(weights, (float *)bins, STEPS, BINS, 3 * BINS, (float *)first + 128, 128);
    relu((float *)first, 5 * 128);
    weights = layer(weights, (float *)first, 2, 2 * 128, 3 * 128, (float *)second + 64, 64);
    relu((float *)second, 3 * 64);
    weights = layer(weights, (float *)second, 1, 0, 3 * 64, third, 64);
    relu(third, 64);
    weights = layer(weights, third, 1, 0, 64, both[0], STATE);
    relu(both[0], STATE);

    memcpy(both[1], hidden, sizeof both[1]);
    weights = layer(weights, (float *)both, 1, 0, 2 * STATE, (float *)gates, 4 * STATE);
    for (int i = 0; i < STATE; i++) {
        cell[i] = sigmoid(gates[1][i]) * cell[i] + sigmoid(gates[0][i]) * squash(gates[2][i]);
        both[1][i] = hidden[i] = sigmoid(gates[3][i]) * squash(cell[i]);
    }
    relu(both[1], STATE);
    float score = weights[0];
    for (int i = 0; i < STATE; i++) score += weights[1 + i] * both[1][i];
    return sigmoid(score);
}

/* Slide the window on by a frame, and return its peak about its mean. */
float silero_push(Stream *stream, const float *frame) {
    enum { LANES = 16 };
    float *window = stream->window, sums[LANES] = {0}, peaks[LANES] = {0}, sum = 0, peak = 0;
    memcpy(window, window + FRAME, CONTEXT * sizeof(float));
    memcpy(window + CONTEXT, frame, FRAME * sizeof(float));
    for (int at = 0; at < WINDOW; at += LANES)
        for (int i = 0; i < LANES; i++) sums[i] += window[at + i];
    for (int i = 0; i < LANES; i++) sum += sums[i];
    float mean = stream->mean = sum / WINDOW;
    for (int at = 0; at < WINDOW; at += LANES)
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++) {
            float size = fabsf(window[at + i] - mean);
            peaks[i] = size > peaks[i] ? size : peaks[i];
        }
    for (int i = 0; i < LANES; i++) peak = peaks[i] > peak ? peaks[i] : peak;
    return peak;
}

/* The chance of speech in the window, less its mean and raised by `gain`. Advances the LSTM. */
float silero_chance(const float *weights, Stream *stream, float gain) { return network(weights, stream, gain); }
