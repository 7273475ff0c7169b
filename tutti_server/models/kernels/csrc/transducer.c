/* One step of the prediction network and the joint, for the rows of a batch that are still decoding. */
#include "transducer.h"

#include <math.h>

INLINE Vec hyperbolic_tangent(Vec x) { return gated(splat(2), x + x) - splat(1); }

static void update_cell(const float *gates, int width, float *hidden, float *cell) {
    for (int i = 0; i < width; i += LANES) {
        Vec admitted = gated(hyperbolic_tangent(load(gates + 2 * width + i)), load(gates + i));
        Vec kept = gated(load(cell + i), load(gates + width + i)) + admitted;
        store(cell + i, kept);
        store(hidden + i, gated(hyperbolic_tangent(kept), load(gates + 3 * width + i)));
    }
}

static float *state_of(const Transducer *model, const Steps *s, int row, int part) {
    return s->states + ((size_t)row * (1 + 2 * model->layers) + part) * model->width;
}

static void predict(Team *team, const Transducer *model, const Steps *s, int count) {
    size_t width = model->width, bytes = width * sizeof(float);
    int rows[count], fed = 0;
    for (const Move *move = s->moves; move < s->moves + count; move++)
        if (move->token >= 0) {
            memcpy(s->x + fed * width, model->embedding + move->token * width, bytes);
            rows[fed++] = move->row;
        }
    if (!fed) return;
    for (int layer = 0; layer < model->layers; layer++) {
        for (int i = 0; i < fed; i++)
            memcpy(s->hidden + i * width, state_of(model, s, rows[i], 1 + 2 * layer), bytes);
        linear(team, &model->lstms[layer].input, s->x, fed, NULL, STORE, s->gates, s->tiles);
        linear(team, &model->lstms[layer].state, s->hidden, fed, NULL, ADD, s->gates, s->tiles);
        for (int i = 0; i < fed; i++) {
            float *hidden = state_of(model, s, rows[i], 1 + 2 * layer);
            update_cell(s->gates + i * 4 * width, width, hidden, hidden + width);
            memcpy(s->x + i * width, hidden, bytes);
        }
    }
    linear(team, &model->prediction, s->x, fed, NULL, STORE, s->hidden, s->tiles);
    for (int i = 0; i < fed; i++) memcpy(state_of(model, s, rows[i], 0), s->hidden + i * width, bytes);
}

static int best_of(const float *x, int count) {
    Vec tops = splat(-INFINITY);
    int i = 0;
    for (; i + LANES <= count; i += LANES) tops = vmax(tops, load(x + i));
    float top = max_of(tops);
    for (; i < count; i++) top = fmaxf(top, x[i]);
    for (i = 0; i + LANES < count && max_of(load(x + i)) != top;) i += LANES;
    while (i < count - 1 && x[i] != top) i++;
    return i;
}

static Choice choose(const Transducer *model, const float *logits) {
    int token = best_of(logits, model->vocabulary), i = 0;
    Vec sums[PARTS] = {0};
    for (; i + 16 <= model->vocabulary; i += 16) UNROLL for (int j = 0; j < PARTS; j++)
        sums[j] += exponential(load(logits + i + j * LANES) - splat(logits[token]));
    float sum = sum_of(sums);
    for (; i < model->vocabulary; i++) sum += exponential(splat(logits[i] - logits[token]))[0];
    return (Choice){token, 1 / sum, best_of(logits + model->vocabulary, model->durations)};
}

void step(Team *team, const Transducer *model, const Steps *s, int count) {
    size_t width = model->width;
    predict(team, model, s, count);
    for (int i = 0; i < count; i++) {
        const float *heard = s->encoded + s->moves[i].frame * width;
        const float *said = state_of(model, s, s->moves[i].row, 0);
        for (size_t k = 0; k < width; k += LANES)
            store(s->x + i * width + k, vmax(load(heard + k) + load(said + k), ZERO));
    }
    linear(team, &model->joint, s->x, count, NULL, STORE, s->logits, s->tiles);
    for (int i = 0; i < count; i++)
        s->choices[i] = choose(model, s->logits + (size_t)i * model->joint.outputs);
}
