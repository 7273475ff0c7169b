/* Runs a small random model through the kernels, and writes the bytes of every result to stdout. */
#include "transducer.h"
#include "whisper.h"

#include <stdio.h>
#include <stdlib.h>

Team *team_open(int size);
int cpu_is_supported(void);
size_t workspace_bytes(void);
void pack(const float *matrix, const float *signs, int outputs, int inputs, uint8_t *weights, float *steps);
void embed_frames(Team *, const Encoder *, const float *mel, int rows, const int32_t *mel_starts,
                  const int32_t *starts, void *workspace, float *x);
void run_blocks(Team *, const Encoder *, int first, int end, int rows, const int32_t *starts, const Cache *,
                void *workspace, float *x);

/* Between them, the widths take each size of rotation. */
enum { MELS = 32, CHANNELS = 64, WIDTH = 192, INNER = 512, HEADS = 4, LAYERS = 2, TAPS = 9, JOINT = 128 };
enum { VOCABULARY = 53, DURATIONS = 5, ROWS = 7, STEPS = 6, CACHE_ROOM = 64 };
/* Around the edges of a tile, a panel and each halving. */
static const int MEL_FRAMES[ROWS] = {2, 9, 24, 33, 41, 127, 264};

static void *room(size_t bytes) { return memset(aligned_alloc(64, CEIL_DIV(bytes, 64) * 64), 0, bytes); }

static float *noise(size_t count, float size) {
    static uint32_t state = 1;
    float *x = room(count * sizeof(float));
    for (size_t i = 0; i < count; i++) x[i] = (int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f * size;
    return x;
}

static Linear layer(int outputs, int inputs) {
    float *matrix = noise(outputs * inputs, .1f), *signs = noise(inputs, 1), *bias = noise(outputs, .2f);
    for (int i = 0; i < inputs; i++) signs[i] = signs[i] < 0 ? -1 : 1;
    uint8_t *weights = room(outputs * inputs);
    float *steps = room(outputs * sizeof(float));
    pack(matrix, signs, outputs, inputs, weights, steps);
    fwrite(weights, 1, outputs * inputs, stdout);
    return (Linear){weights, steps, bias, signs, inputs, outputs};
}

static Depthwise depthwise(int channels) {
    float *taps = noise(TAPS * channels, .5f);
    return (Depthwise){taps, noise(channels, .2f)};
}

/* Statements, because C leaves the order of an initialiser's calls open. */
static Encoder random_encoder(void) {
    Block *blocks = room(LAYERS * sizeof(Block));
    Encoder e = {MELS, CHANNELS, WIDTH, HEADS, LAYERS, TAPS, .blocks = blocks};
    for (int stage = 0; stage < 3; stage++) e.halve[stage] = depthwise(CHANNELS);
    e.mix1 = layer(CHANNELS, CHANNELS), e.mix2 = layer(CHANNELS, CHANNELS);
    e.input = layer(WIDTH, CHANNELS * MELS / 8), e.output = layer(JOINT, WIDTH);
    for (Block *b = blocks; b < blocks + LAYERS; b++) {
        const float **pairs[] = {&b->ff1_norm, &b->qkv_norm, &b->gate_norm,
                                 &b->ff2_norm, &b->end_norm, &b->query_biases};
        for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) *pairs[i] = noise(2 * WIDTH, 1);
        b->positions = noise(WIDTH * 2 * MAX_FRAMES, 1), b->conv = depthwise(WIDTH);
        b->ff1 = layer(INNER, WIDTH), b->ff1_out = layer(WIDTH, INNER);
        b->qkv = layer(3 * WIDTH, WIDTH), b->attention_out = layer(WIDTH, WIDTH);
        b->gate = layer(2 * WIDTH, WIDTH), b->conv_out = layer(WIDTH, WIDTH);
        b->ff2 = layer(INNER, WIDTH), b->ff2_out = layer(WIDTH, INNER);
    }
    return e;
}

static void decode(Team *team, const float *encoded, const int32_t *starts) {
    Lstm lstm;
    Transducer model = {JOINT, 1, VOCABULARY, DURATIONS, noise(VOCABULARY * JOINT, 1), &lstm};
    lstm.input = layer(4 * JOINT, JOINT), lstm.state = layer(4 * JOINT, JOINT);
    model.prediction = layer(JOINT, JOINT), model.joint = layer(GROUP, JOINT);
    Move moves[ROWS];
    Choice choices[ROWS] = {0};
    size_t bytes = 2 * ROWS * 4 * JOINT * sizeof(float);
    Steps s = {encoded, room(bytes), room(bytes), room(bytes), room(bytes), room(bytes), room(bytes), moves, choices};
    for (int count = ROWS; count > ROWS - STEPS; count--) {
        for (int row = 0; row < count; row++) moves[row] = (Move){row, starts[row + 1] - 1, choices[row].token};
        step(team, &model, &s, count);
        fwrite(s.logits, sizeof(float), count * GROUP, stdout);
        fwrite(choices, sizeof(Choice), count, stdout);
    }
}

/* One layer serves as both the encoder and the decoder. */
static void run_whisper(Team *team) {
    enum { FRAMES = 37, TOKENS = 19, PAGES = WIDTH / HEAD * TEXT_POSITIONS / PANEL };
    const float *norm = noise(2 * WIDTH, 1);
    WhisperLayer l = {norm, norm, .query_norm = norm};
    l.qkv = layer(3 * WIDTH, WIDTH), l.cross_kv = layer(2 * WIDTH, WIDTH);
    l.self_out = l.query = l.cross_out = layer(WIDTH, WIDTH);
    l.ff = layer(INNER, WIDTH), l.ff_out = layer(WIDTH, INNER);
    Whisper model = {WIDTH, 1, 1, &l, &l, norm, norm, (int32_t[]){-1, 0, -1}, l.query};
    float alignment[FRAMES], logits[WIDTH];
    size_t bytes = PAGES * sizeof(Page);
    WhisperRow row = {room(bytes), room(bytes), noise(3 * PANEL, 1), alignment, FRAMES, 0, TOKENS};
    WhisperBuffers buffers = {noise(FRAMES * WIDTH, 1), room(bytes), room(bytes), room(bytes)};
    whisper_encode(team, &model, &row, &buffers);
    whisper_step(team, &model, &row, 1, &buffers, logits);
    fwrite(alignment, sizeof alignment, 1, stdout);
    fwrite(logits, sizeof logits, 1, stdout);
}

int main(int count, char **arguments) {
    if (!cpu_is_supported()) return 2;
    Team *team = team_open(atoi(arguments[1]));
    Encoder encoder = random_encoder();
    int32_t mel_starts[ROWS + 1] = {0}, starts[ROWS + 1] = {0};
    for (int row = 0; row < ROWS; row++) {
        mel_starts[row + 1] = mel_starts[row] + MEL_FRAMES[row];
        starts[row + 1] = starts[row] + CEIL_DIV(MEL_FRAMES[row], 8);
    }
    float *mel = noise(mel_starts[ROWS] * MELS, 2), *encoded = room(starts[ROWS] * JOINT * sizeof(float));
    float *x = room(starts[ROWS] * WIDTH * sizeof(float));
    void *workspace = aligned_alloc(64, workspace_bytes());
    /* The first row follows some frames in a cache. */
    Cache caches[ROWS] = {{noise(LAYERS * CACHE_ROOM * 3 * WIDTH, 1), 19, CACHE_ROOM}};
    embed_frames(team, &encoder, mel, ROWS, mel_starts, starts, workspace, x);
    run_blocks(team, &encoder, 0, LAYERS, ROWS, starts, caches, workspace, x);
    linear(team, &encoder.output, x, starts[ROWS], NULL, STORE, encoded, workspace);
    fwrite(encoded, sizeof(float), starts[ROWS] * JOINT, stdout);
    run_whisper(team);
    decode(team, encoded, starts);
    return 0;
}
