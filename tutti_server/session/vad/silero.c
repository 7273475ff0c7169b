/* Silero's 16 kHz network and the rules around it, for many streams at once. silero_onnx.py explains the rules,
   and silero.py lays the weights out in the order that they are used.

   The weights do not fit a core's cache, so each part of them serves a group of frames before the next is read.
   Every sum takes its terms in one order, so a verdict does not depend on the group. */

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { FRAME = 512, CONTEXT = 64, WINDOW = CONTEXT + FRAME, HOP = 128, STEPS = 4, BINS = HOP + 1, STATE = 128 };
enum { SILENCE, LIKELY, SPEECH };
enum { GROUP = 24, RECENT_FRAMES = 6, FRAMES_AFTER_FALL = 15, FRAMES_AFTER_SPEECH = 30, TICK_FRAMES = 5 };

static const double STARTS_AT = 0.5, ENDS_BELOW = 0.35, SURE_AT = 0.9, ABOVE_A_TICK = 0.995;
static const double WANTED_PEAK = 0.1, LEAST_PEAK = 0.005, PEAK_DECAY = 0.995, FALLEN = 1. / 6, BACKGROUND = 0.15;
static const float FADE = 0.95f;

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));
/* One value for each of a window's four short-time spectra, which are computed side by side. */
typedef float Steps __attribute__((vector_size(4 * STEPS)));

/* All zeros at first. */
typedef struct {
    float chance, hidden[STATE], cell[STATE], context[CONTEXT], recent_peaks[RECENT_FRAMES];
    double peak;
    /* The count of frames, and the first frames that no longer follow a fall, speech, a fade and silence closely. */
    int64_t frame, fall_ends, speech_ends, fade_ends, tick_ends;
    int verdict;
} Stream;

/* One frame on its way through the network. Time runs down the lines, with zeros around that are never written,
   so that what a convolution sees is one stretch of memory. */
typedef struct {
    _Alignas(64) float first[STEPS + 1][128];
    float second[3][64], third[64], fourth[STATE], hidden[STATE], gates[4][STATE], bins[STEPS + 2][BINS];
    /* A layer's inputs that are not zero. */
    int used_count;
    uint16_t used[3 * 128];
    Stream *stream;
    uint8_t *verdict;
} Pass;

#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__) && defined(__GLIBC__)
#define CLONED __attribute__((target_clones("fma", "default")))
#else
#define CLONED
#endif
/* The same part of another pass. */
#define OF_PASS(part, n) ((float *)((char *)(part) + (n) * sizeof(Pass)))

/* The magnitudes of four real transforms of 2 * HOP samples. Each is a radix-2 complex FFT of half that length,
   with the even samples as its real part and the odd ones as its imaginary part. */
INLINE void spectra(const float *weights, const float *audio, float bins[][BINS]) {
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
}

/* `rows` inputs of each pass, `stride` apart, through one layer; the next layer's weights are returned. Weights come
   in panels of 64 / rows outputs, as a line of biases and a line per input, so that eight sums stay in registers. */
INLINE const float *layer(
    const float *weights, Pass *passes, int count, const float *xs, int rows, int stride, int inputs, float *ys,
    int outputs
) {
    const int across = 8 / rows, dense = rows == STEPS;
    /* After a ReLU most inputs are zero, and their weights need not be read. */
    for (int p = 0; p < count && !dense; p++) {
        const float *x = OF_PASS(xs, p);
        int used = 0;
        for (int k = 0; k < inputs; k++) {
            passes[p].used[used] = k;
            used += x[k] + x[(rows - 1) * stride + k] > 0;
        }
        passes[p].used_count = used;
    }
    const Vector *panel = (const Vector *)weights;
    for (int column = 0; column < outputs; column += 8 * across, panel += (1 + inputs) * across)
        for (int p = 0; p < count; p++) {
            const float *x = OF_PASS(xs, p);
            float *y = OF_PASS(ys, p) + column;
            Vector sums[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) sums[i] = panel[i % across];
            for (long n = 0, used = dense ? inputs : passes[p].used_count; n < used; n++) {
                long k = dense ? n : passes[p].used[n];
                const Vector *line = panel + (1 + k) * across;
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++) sums[i] += line[i % across] * x[i / across * stride + k];
            }
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) ((Vector *)(y + i / across * outputs))[i % across] = sums[i];
        }
    return (const float *)panel;
}

/* Adds the hidden state's part to the gates, from panels of 16 outputs. It has no zeros, so four passes share each
   weight that is loaded. Those past `count` are left over from earlier, and no one reads them. */
INLINE const float *recur(const float *weights, Pass *passes, int count) {
    const Vector *panel = (const Vector *)weights;
    for (int column = 0; column < 4 * STATE; column += 16, panel += 2 * STATE)
        for (Pass *four = passes; four < passes + count; four += 4) {
            Vector sums[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) sums[i] = ((Vector *)((float *)four[i / 2].gates + column))[i % 2];
            for (int k = 0; k < STATE; k++)
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++) sums[i] += panel[2 * k + i % 2] * four[i / 2].hidden[k];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) ((Vector *)((float *)four[i / 2].gates + column))[i % 2] = sums[i];
        }
    return (const float *)panel;
}

INLINE void relu(float *xs, int count, int size) {
    for (int p = 0; p < count; p++) {
        float *x = OF_PASS(xs, p);
        for (int i = 0; i < size; i++) x[i] = x[i] > 0 ? x[i] : 0;
    }
}

/* tanh to within 1e-6. Unlike the library's, it has no call or branch, so loops over it are vectorized. */
INLINE float squash(float x) {
    float y = fabsf(x) / 8;
    float e = 1 + y * (1 + y * (1.f / 2 + y * (1.f / 6 + y * (1.f / 24 + y * (1.f / 120)))));
    e *= e, e *= e, e *= e, e *= e;
    return copysignf(1 - 2 / (1 + e), x);
}

INLINE float sigmoid(float x) { return (1 + squash(x / 2)) / 2; }

/* Float input can hold anything, and one NaN would stay in the LSTM for good. */
INLINE float tame(float x) {
    x = x < 1 ? x : 1;
    return x > -1 ? x : -1;
}

/* Takes a window's mean from it, and returns its peak. */
INLINE float centre(float *window) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, peaks[LANES] = {0}, sum = 0, peak = 0;
    for (int at = 0; at < WINDOW; at += LANES)
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++) sums[i] += window[at + i];
    for (int i = 0; i < LANES; i++) sum += sums[i];
    for (int at = 0; at < WINDOW; at += LANES)
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++) {
            float size = fabsf(window[at + i] -= sum / WINDOW);
            peaks[i] = size > peaks[i] ? size : peaks[i];
        }
    for (int i = 0; i < LANES; i++) peak = peaks[i] > peak ? peaks[i] : peak;
    return peak;
}

/* GCC 12 for ARM crashes on a loop over fmax. */
INLINE double larger(double a, double b) { return a > b ? a : b; }

static void follow_level(Stream *stream, float peak) {
    stream->recent_peaks[stream->frame++ % RECENT_FRAMES] = peak;
    stream->peak = larger(larger(peak, stream->peak * PEAK_DECAY), LEAST_PEAK);
    if (stream->verdict) return;
    double recent = LEAST_PEAK;
    for (int i = 0; i < RECENT_FRAMES; i++) recent = larger(recent, stream->recent_peaks[i]);
    if (recent < FALLEN * stream->peak) stream->peak = recent, stream->fall_ends = stream->frame + FRAMES_AFTER_FALL;
}

static void fade_memory(Stream *stream) {
    int masked = stream->frame < stream->speech_ends;
    for (int i = 0; i < RECENT_FRAMES && i < stream->frame; i++)
        masked &= stream->recent_peaks[i] > BACKGROUND * stream->peak;
    if (!masked && stream->frame >= stream->fall_ends) return;
    stream->fade_ends = stream->frame + FRAMES_AFTER_SPEECH;
    for (int i = 0; i < STATE; i++) stream->cell[i] *= FADE;
}

static int next_verdict(Stream *stream) {
    if (stream->chance >= ENDS_BELOW)
        stream->speech_ends = stream->frame + FRAMES_AFTER_SPEECH;
    else
        fade_memory(stream);
    if (stream->chance < (stream->verdict ? ENDS_BELOW : STARTS_AT)) {
        stream->tick_ends = stream->frame + TICK_FRAMES;
        return SILENCE;
    }
    int may_be_tick = stream->frame < stream->fade_ends && stream->frame < stream->tick_ends;
    return stream->chance >= (may_be_tick ? ABOVE_A_TICK : SURE_AT) ? SPEECH : LIKELY;
}

/* From a frame to its spectra. */
CLONED static void begin(const float *weights, Pass *pass, const float *frame) {
    Stream *stream = pass->stream;
    float window[WINDOW + 64];
    for (int i = 0; i < FRAME; i++) window[CONTEXT + i] = tame(frame[i]);
    /* After zeros, a DC offset would start with a step. */
    for (int i = 0; i < CONTEXT; i++) window[i] = stream->frame ? stream->context[i] : window[CONTEXT];
    memcpy(stream->context, window + FRAME, sizeof stream->context);
    follow_level(stream, centre(window));
    float gain = larger(1, WANTED_PEAK / stream->peak);
    for (int i = 0; i < WINDOW; i++) window[i] *= gain;
    for (int i = 0; i < 64; i++) window[WINDOW + i] = window[WINDOW - 2 - i];
    spectra(weights, window, pass->bins + 1);
    memcpy(pass->hidden, stream->hidden, sizeof pass->hidden);
}

/* From spectra to verdicts. */
CLONED static void finish(const float *weights, Pass *passes, int count) {
    float *bins = *passes->bins, *first = *passes->first, *second = *passes->second;
    weights += 5 * HOP; /* Those of `spectra`. */
    weights = layer(weights, passes, count, bins, STEPS, BINS, 3 * BINS, first + 128, 128);
    relu(first + 128, count, STEPS * 128);
    weights = layer(weights, passes, count, first, 2, 2 * 128, 3 * 128, second + 64, 64);
    relu(second + 64, count, 2 * 64);
    weights = layer(weights, passes, count, second, 1, 0, 3 * 64, passes->third, 64);
    relu(passes->third, count, 64);
    weights = layer(weights, passes, count, passes->third, 1, 0, 64, passes->fourth, STATE);
    relu(passes->fourth, count, STATE);
    weights = layer(weights, passes, count, passes->fourth, 1, 0, STATE, *passes->gates, 4 * STATE);
    weights = recur(weights, passes, count);

    for (Pass *pass = passes; pass < passes + count; pass++) {
        Stream *stream = pass->stream;
        float(*restrict gates)[STATE] = pass->gates, *restrict hidden = stream->hidden, *restrict cell = stream->cell;
        float terms[STATE], score = weights[0];
        for (int i = 0; i < STATE; i++) {
            cell[i] = sigmoid(gates[1][i]) * cell[i] + sigmoid(gates[0][i]) * squash(gates[2][i]);
            hidden[i] = sigmoid(gates[3][i]) * squash(cell[i]);
        }
        for (int i = 0; i < STATE; i++) terms[i] = hidden[i] > 0 ? hidden[i] : 0;
        for (int i = 0; i < STATE; i++) score += weights[1 + i] * terms[i];
        stream->chance = sigmoid(score);
        *pass->verdict = stream->verdict = next_verdict(stream);
    }
}

const int silero_stream_bytes = sizeof(Stream);

/* `audio` holds `frames[s]` frames of each of `count` different streams in turn, and `verdicts` gets one for each. */
void silero_judge(
    const float *weights, Stream **streams, const int *frames, int count, const float *audio, uint8_t *verdicts
) {
    static _Thread_local Pass passes[GROUP];
    /* A frame's gain depends on the verdict before it, so a group holds at most one frame of a stream. */
    for (int step = 0, more = 1; more; step++) {
        int waiting = more = 0;
        for (long s = 0, at = step; s < count; at += frames[s++]) {
            if (step >= frames[s]) continue;
            more = 1;
            passes[waiting].stream = streams[s], passes[waiting].verdict = verdicts + at;
            begin(weights, passes + waiting, audio + at * FRAME);
            if (++waiting == GROUP) finish(weights, passes, GROUP), waiting = 0;
        }
        if (waiting) finish(weights, passes, waiting);
    }
}
