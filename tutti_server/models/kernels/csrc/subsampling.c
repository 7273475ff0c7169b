/* Three 3x3 convolutions of stride 2, from mel frames to encoder frames.
 *
 * Their outputs are 50 times the size of the result, so a piece takes a few frames through all three
 * and keeps only the three lines of each that the next one needs. */
#include "kernels.h"

enum { PIECE_FRAMES = 4, MAX_LINE = 4 * MAX_WIDTH };

/* A line is one time step, [frequency][channel]. Line t of a stage is kept at t % 3. */
typedef struct {
    float first[3][MAX_LINE], second[3][MAX_LINE], unmixed[MAX_LINE], tiles[MAX_LINE];
} Scratch;
_Static_assert(sizeof(Scratch) <= SCRATCH_FLOATS * sizeof(float), "subsampling outgrew the scratch");

typedef struct {
    const Encoder *encoder;
    const Packing *packing;
    const float *mel;
    float *y;
} Job;

static const float SILENCE[MAX_LINE];

/* One output line from three input lines, which have one channel if `from_mel`. */
INLINE void halve(const Depthwise *layer, const float *lines[3], int bins, int channels, float *y,
                  const int from_mel) {
    for (int c = 0; c < channels; c += LANES) {
        Vec taps[9], bias = load(layer->bias + c);
        UNROLL for (int i = 0; i < 9; i++) taps[i] = load(layer->taps + i * channels + c);
        for (int f = 0; f < bins; f += 2) {
            Vec sum = bias;
            UNROLL for (int df = -1; df <= 1; df++) if (f + df >= 0) UNROLL for (int dt = 0; dt < 3; dt++) {
                Vec x = from_mel ? splat(lines[dt][f + df]) : load(lines[dt] + (f + df) * channels + c);
                sum = fmadd(x, taps[dt * 3 + df + 1], sum);
            }
            store(y + f / 2 * channels + c, from_mel ? vmax(sum, ZERO) : sum);
        }
    }
}

static void halve_and_mix(const Encoder *e, int stage, float kept[3][MAX_LINE], int length, int t, Scratch *s,
                          float *y) {
    const float *lines[3];
    for (int i = 0, at = 2 * t - 1; i < 3; i++, at++)
        lines[i] = at >= 0 && at < length ? kept[at % 3] : SILENCE;
    int bins = e->mel_bins >> stage;
    halve(&e->halve[stage], lines, bins, e->channels, s->unmixed, 0);
    linear(NULL, stage == 1 ? &e->mix1 : &e->mix2, s->unmixed, bins / 2, NULL, RELU, y, s->tiles);
}

/* Frames `begin` to `end` of one row. */
static void subsample_row(const Encoder *e, const float *mel, int length, int begin, int end, Scratch *s,
                          float *y) {
    int first_length = CEIL_DIV(length, 2), second_length = CEIL_DIV(length, 4);
    int second = begin ? 2 * begin - 1 : 0, first = second ? 2 * second - 1 : 0;
    for (int frame = begin; frame < end; frame++) {
        for (; second < MIN(2 * frame + 2, second_length); second++) {
            for (; first < MIN(2 * second + 2, first_length); first++) {
                const float *lines[3];
                for (int i = 0, at = 2 * first - 1; i < 3; i++, at++)
                    lines[i] = at >= 0 && at < length ? mel + at * e->mel_bins : SILENCE;
                halve(&e->halve[0], lines, e->mel_bins, e->channels, s->first[first % 3], 1);
            }
            halve_and_mix(e, 1, s->first, first_length, second, s, s->second[second % 3]);
        }
        halve_and_mix(e, 2, s->second, second_length, frame, s, y + (size_t)frame * e->input.inputs);
    }
}

static void subsample_piece(const void *shared, int index, float *scratch) {
    const Job *job = shared;
    const int32_t *starts = job->packing->starts, *mel_starts = job->packing->mel_starts;
    for (int row = 0; row < job->packing->rows; row++) {
        int begin = index * PIECE_FRAMES - starts[row];
        subsample_row(job->encoder, job->mel + (size_t)mel_starts[row] * job->encoder->mel_bins,
                      mel_starts[row + 1] - mel_starts[row], begin < 0 ? 0 : begin,
                      MIN(begin + PIECE_FRAMES, starts[row + 1] - starts[row]), (Scratch *)scratch,
                      job->y + (size_t)starts[row] * job->encoder->input.inputs);
    }
}

void subsample(Team *team, const Encoder *encoder, const Packing *packing, const float *mel, float *y) {
    int pieces = CEIL_DIV(packing->starts[packing->rows], PIECE_FRAMES);
    share(team, subsample_piece, &(Job){encoder, packing, mel, y}, pieces);
}
