/* Whisper's transformer. models/whisper/native.py mirrors these structs. */
#pragma once

#include "kernels.h"

enum { HEAD = 64, WINDOW_FRAMES = 1500, TEXT_POSITIONS = 448 };

/* One head's keys and values at PANEL positions. A step of the decoder reads them all from memory, so
 * they are bfloat16: each word holds dimension d in its upper half and d + HEAD / 2 in its lower. */
typedef struct {
    uint32_t keys[HEAD / 2][PANEL], values[PANEL][HEAD / 2];
} Page;

/* The encoder's layers have no cross-attention, and leave its fields empty. */
typedef struct {
    const float *qkv_norm, *ff_norm;
    Linear qkv, self_out, ff, ff_out;
    const float *query_norm;
    Linear query, cross_kv, cross_out;
} WhisperLayer;

typedef struct {
    int32_t width, encoder_layers, decoder_layers;
    const WhisperLayer *encoder, *decoder;
    const float *encoder_norm, *decoder_norm;
    const int32_t *alignment_lines; /* [layer][head]: its line of WhisperRow.alignment, or -1 */
    Linear output;
} Whisper;

typedef struct {
    Page *audio, *text; /* [layer][head][page], with pages for `frames` and for TEXT_POSITIONS */
    /* Added to every score of a frame: the log of how many frames it stands for. In whole panels. */
    const float *log_counts;
    float *alignment; /* [line][frame]: the last token's scores, before the softmax */
    int32_t frames;
    int32_t position, tokens; /* of this step's input */
} WhisperRow;

/* `x` holds the input, a line for each frame or token. `wide` has room for the widest layer's output. */
typedef struct {
    float *x, *wide, *narrow;
    void *tiles;
} WhisperBuffers;

/* Fills the row's `audio`. */
EXPORT void whisper_encode(Team *, const Whisper *, const WhisperRow *, const WhisperBuffers *);
/* The rows' tokens lie end to end in `x`. Gives the logits that follow each row's last token. */
EXPORT void whisper_step(Team *, const Whisper *, const WhisperRow *, int rows, const WhisperBuffers *,
                         float *logits);
