/* The FastConformer encoder. One call runs many blocks, so that no layer waits for Python's lock. */
#include "kernels.h"

enum { CONV_CHANNELS = 64 };

typedef struct {
    float wide[MAX_FRAMES * MAX_WIDTH], narrow[MAX_FRAMES * MAX_WIDTH];
    float tiles[MAX_FRAMES * MAX_WIDTH / 2];
} Workspace;

typedef struct {
    const Encoder *encoder;
    const Block *block;
    const Packing *packing;
    Workspace *work;
    float *x;
} Job;

/* Gate, depthwise convolution and SiLU, for some channels of one row. */
static void convolve(const void *shared, int index, float *padded) {
    const Job *job = shared;
    int width = job->encoder->width, taps = job->encoder->taps;
    int row = index % job->packing->rows, channel = index / job->packing->rows * CONV_CHANNELS;
    int start = job->packing->starts[row], frames = job->packing->starts[row + 1] - start;
    memset(padded, 0, (frames + taps) * CONV_CHANNELS * sizeof(float));
    for (int t = 0; t < frames; t++) UNROLL for (int c = 0; c < CONV_CHANNELS; c += LANES) {
        const float *x = job->work->wide + (size_t)(start + t) * 2 * width + channel + c;
        __builtin_prefetch(x + 8 * width);
        __builtin_prefetch(x + 9 * width);
        store(padded + (t + taps / 2) * CONV_CHANNELS + c, gated(load(x), load(x + width)));
    }
    float *cache = cached(job->encoder, job->block, job->packing, row);
    int before = job->packing->caches[row].frames;
    for (int t = -MIN(before, taps / 2); cache && t < frames; t++) {
        float *kept = cache + (size_t)(before + t) * 3 * width + channel;
        float *line = padded + (t + taps / 2) * CONV_CHANNELS;
        memcpy(t < 0 ? line : kept, t < 0 ? kept : line, CONV_CHANNELS * sizeof(float));
    }
    const Depthwise *conv = &job->block->conv;
    for (int t = 0; t < frames; t++) {
        Vec sums[CONV_CHANNELS / LANES];
        UNROLL for (int c = 0; c < CONV_CHANNELS; c += LANES)
            sums[c / LANES] = load(conv->bias + channel + c);
        for (int k = 0; k < taps; k++) UNROLL for (int c = 0; c < CONV_CHANNELS; c += LANES) {
            Vec tap = load(conv->taps + k * width + channel + c);
            sums[c / LANES] = fmadd(load(padded + (t + k) * CONV_CHANNELS + c), tap, sums[c / LANES]);
        }
        float *y = job->work->narrow + (size_t)(start + t) * width + channel;
        UNROLL for (int c = 0; c < CONV_CHANNELS; c += LANES)
            store(y + c, gated(sums[c / LANES], sums[c / LANES]));
    }
}

static void end_block(const void *shared, int frame, float *scratch) {
    const Job *job = shared;
    float *x = job->x + (size_t)frame * job->encoder->width;
    layer_norm(x, job->encoder->width, job->block->end_norm, x);
}

EXPORT size_t workspace_bytes(void) { return sizeof(Workspace); }

/* The first block's input. Here and below, the rows make at most MAX_FRAMES encoder frames together, and each
 * at least one. */
EXPORT void embed_frames(Team *team, const Encoder *encoder, const float *mel, int rows,
                         const int32_t *mel_starts, const int32_t *starts, Workspace *w, float *x) {
    subsample(team, encoder, &(Packing){rows, mel_starts, starts, NULL}, mel, w->wide);
    linear(team, &encoder->input, w->wide, starts[rows], NULL, STORE, x, w->tiles);
}

/* Takes `x` through the blocks from `first` up to `end`, in place. */
EXPORT void run_blocks(Team *team, const Encoder *encoder, int first, int end, int rows, const int32_t *starts,
                       const Cache *caches, Workspace *w, float *x) {
    Packing packing = {rows, NULL, starts, caches};
    int frames = starts[rows];
    for (const Block *b = encoder->blocks + first; b < encoder->blocks + end; b++) {
        Job job = {encoder, b, &packing, w, x};
        linear(team, &b->ff1, x, frames, b->ff1_norm, SILU, w->wide, w->tiles);
        linear(team, &b->ff1_out, w->wide, frames, NULL, ADD, x, w->tiles);

        linear(team, &b->qkv, x, frames, b->qkv_norm, STORE, w->wide, w->tiles);
        attend(team, encoder, b, &packing, w->wide, w->narrow);
        linear(team, &b->attention_out, w->narrow, frames, NULL, ADD, x, w->tiles);

        linear(team, &b->gate, x, frames, b->gate_norm, STORE, w->wide, w->tiles);
        share(team, convolve, &job, rows * (encoder->width / CONV_CHANNELS));
        linear(team, &b->conv_out, w->narrow, frames, NULL, ADD, x, w->tiles);

        linear(team, &b->ff2, x, frames, b->ff2_norm, SILU, w->wide, w->tiles);
        linear(team, &b->ff2_out, w->wide, frames, NULL, ADD, x, w->tiles);
        share(team, end_block, &job, frames);
    }
}
