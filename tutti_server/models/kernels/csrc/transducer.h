/* What a step of the transducer takes and gives. network.py mirrors it. */
#pragma once

#include "kernels.h"

typedef struct {
    Linear input, state;
} Lstm;

typedef struct {
    int32_t width, layers, vocabulary, durations;
    const float *embedding;
    const Lstm *lstms;
    Linear prediction, joint;
} Transducer;

/* A row to score at a frame, after feeding it `token` unless that is negative; and the answer. */
typedef struct {
    int32_t row, frame, token;
} Move;

typedef struct {
    int32_t token;
    float probability;
    int32_t duration_index;
} Choice;

typedef struct {
    const float *encoded;
    float *states; /* [row][the prediction, then each layer's hidden and cell][width] */
    /* Room for one line a row: */
    float *x, *hidden, *gates, *logits;
    void *tiles;
    const Move *moves;
    Choice *choices;
} Steps;

EXPORT void step(Team *, const Transducer *, const Steps *, int count);
