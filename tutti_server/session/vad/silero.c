/* Silero's 16 kHz network, a frame at a time. silero.py lays the weights out in the order that they are used. */

#include <math.h>
#include <string.h>

enum { WINDOW = 576, HOP = 128, STEPS = 4, BINS = 129, SPECTRUM = 272, STATE = 128 };

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));

/* `rows` inputs, `stride` apart, through one layer; the next layer's weights are returned. Weights come in
   panels of 64 / rows outputs, as a line of biases and a line per input, so that eight sums stay in registers. */
static inline __attribute__((always_inline)) const float *
layer(const float *weights, const float *x, int rows, int stride, int inputs, float *y, int outputs) {
    const int across = 8 / rows;
    const Vector *line = (const Vector *)weights;
    for (int column = 0; column < outputs; column += 8 * across) {
        Vector sums[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) sums[i] = line[i % across];
        line += across;
        for (int k = 0; k < inputs; k++, line += across) {
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) sums[i] += line[i % across] * x[i / across * stride + k];
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) ((Vector *)(y + i / across * outputs + column))[i % across] = sums[i];
    }
    return (const float *)line;
}

static inline void relu(float *x, int count) {
    for (int i = 0; i < count; i++) x[i] = x[i] > 0 ? x[i] : 0;
}

static inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("fma", "default")))
#endif
static float frame(const float *weights, const float *window, float *hidden, float *cell) {
    float audio[WINDOW + 64], spectra[STEPS][SPECTRUM], gates[4][STATE];
    /* Time runs down the lines, with zeros around, so that what a convolution sees is one stretch of memory. */
    float bins[STEPS + 2][BINS] = {0}, first[STEPS + 1][128] = {0}, second[3][64] = {0}, third[64], both[2][STATE];

    memcpy(audio, window, WINDOW * sizeof(float));
    for (int i = 0; i < 64; i++) audio[WINDOW + i] = window[WINDOW - 2 - i];
    weights = layer(weights, audio, STEPS, HOP, 2 * HOP, *spectra, SPECTRUM);
    for (int step = 0; step < STEPS; step++)
        for (int i = 0; i < BINS; i++) {
            float real = spectra[step][i], imaginary = spectra[step][BINS + i];
            bins[step + 1][i] = sqrtf(real * real + imaginary * imaginary);
        }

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
    float score = weights[0];
    for (int i = 0; i < STATE; i++) {
        cell[i] = sigmoid(gates[1][i]) * cell[i] + sigmoid(gates[0][i]) * (2 * sigmoid(2 * gates[2][i]) - 1);
        hidden[i] = sigmoid(gates[3][i]) * (2 * sigmoid(2 * cell[i]) - 1);
        score += hidden[i] > 0 ? weights[1 + i] * hidden[i] : 0;
    }
    return sigmoid(score);
}

/* The chance of speech in each window. `state` is the LSTM's hidden state and cell, updated in place. */
void silero(const float *weights, const float *windows, int count, float *state, float *chances) {
    for (int i = 0; i < count; i++) chances[i] = frame(weights, windows + i * WINDOW, state, state + STATE);
}
