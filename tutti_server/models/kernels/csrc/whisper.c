/* Whisper's encoder, and a step of its decoder, each in one call so that no layer waits for Python's lock. */
#include "whisper.h"

enum { LINE = (CEIL_DIV(WINDOW_FRAMES, PANEL) + 3) * PANEL, HALF = HEAD / 2 };
enum { TEXT_PAGES = TEXT_POSITIONS / PANEL };

#include "panels.h"

typedef struct {
    float keys[LINE * HEAD], values[LINE * HEAD];
    float queries[TILE][LINE], scores[TILE][LINE], mixed[TILE][LINE];
} Scratch;
_Static_assert(sizeof(Scratch) <= SCRATCH_FLOATS * sizeof(float), "attention outgrew the scratch");

typedef struct {
    const Whisper *model;
    const WhisperRow *rows;
    const WhisperBuffers *buffers;
    const int *starts; /* each row's first line in the buffers */
    int layer;
} Job;

/* One head of the encoder's self-attention. Queries come scaled from their weights. */
static void attend_frames(const void *shared, int head, float *scratch) {
    const Job *job = shared;
    Scratch *s = (Scratch *)scratch;
    size_t width = job->model->width;
    int frames = job->rows->frames;
    const float *qkv = job->buffers->wide + head * HEAD;
    gather(s->keys, s->values, qkv, width, HEAD, frames);
    for (int first = 0; first < frames; first += TILE) {
        int count = MIN(TILE, frames - first);
        for (int t = 0; t < TILE; t++)
            memcpy(s->queries[t], qkv + (first + MIN(t, count - 1)) * 3 * width, HEAD * sizeof(float));
        multiply(s->queries, s->keys, HEAD, frames, s->scores);
        float totals[TILE];
        for (int t = 0; t < count; t++) totals[t] = weigh(s->scores[t], job->rows->log_counts, frames);
        multiply(s->scores, s->values, frames, HEAD, s->mixed);
        float *y = job->buffers->narrow + first * width + head * HEAD;
        for (int t = 0; t < count; t++, y += width)
            for (int k = 0; k < HEAD; k += LANES) store(y + k, load(s->mixed[t] + k) * splat(1 / totals[t]));
    }
}

INLINE Unsigneds pair(const float *x) {
    return (((Unsigneds)load(x) + 0x8000) & 0xFFFF0000) | (((Unsigneds)load(x + HALF) + 0x8000) >> 16);
}
INLINE Vec upper(const uint32_t *pairs) { return (Vec)(*(const Unsigneds *)pairs & 0xFFFF0000); }
INLINE Vec lower(const uint32_t *pairs) { return (Vec)(*(const Unsigneds *)pairs << 16); }

static void remember(Page *pages, int position, const float *key, const float *value) {
    Page *page = pages + position / PANEL;
    int place = position % PANEL;
    if (!place) memset(page->keys, 0, sizeof page->keys); /* Its empty places are multiplied too. */
    for (int k = 0; k < HALF; k += LANES) {
        Unsigneds keys = pair(key + k);
        UNROLL for (int i = 0; i < LANES; i++) page->keys[k + i][place] = keys[i];
        *(Unsigneds *)(page->values[place] + k) = pair(value + k);
    }
}

static void score_keys(const float *query, const Page *page, int count, float *scores) {
    for (int first = 0; first < count; first += PANEL, page++) {
        Vec sums[2][2][PARTS] = {0}; /* Four chains, so that no addition waits for the last. */
        UNROLL for (int k = 0; k < HALF; k++) {
            __builtin_prefetch(page[1].keys[k]);
            prefetch_to_l2((const char *)page->values + 64 * k);
            UNROLL for (int p = 0; p < PARTS; p++) {
                const uint32_t *pairs = page->keys[k] + p * LANES;
                sums[k % 2][0][p] = fmadd(splat(query[k]), upper(pairs), sums[k % 2][0][p]);
                sums[k % 2][1][p] = fmadd(splat(query[k + HALF]), lower(pairs), sums[k % 2][1][p]);
            }
        }
        UNROLL for (int p = 0; p < PARTS; p++)
            store(scores + first + p * LANES, (sums[0][0][p] + sums[0][1][p]) + (sums[1][0][p] + sums[1][1][p]));
    }
}

static void mix_values(float *scores, const float *by_key, const Page *pages, int count, float *y) {
    Vec share = splat(1 / weigh(scores, by_key, count)), sums[2][HALF / LANES] = {0};
    for (int j = 0; j < count; j++) UNROLL for (int k = 0; k < HALF / LANES; k++) {
        const uint32_t *pairs = pages[j / PANEL].values[j % PANEL] + k * LANES;
        sums[0][k] = fmadd(splat(scores[j]), upper(pairs), sums[0][k]);
        sums[1][k] = fmadd(splat(scores[j]), lower(pairs), sums[1][k]);
    }
    UNROLL for (int half = 0; half < 2; half++) UNROLL for (int k = 0; k < HALF / LANES; k++)
        store(y + half * HALF + k * LANES, sums[half][k] * share);
}

static int heads_of(const Job *job) { return job->model->width / HEAD; }

static Page *audio_pages(const Job *job, int row, int head) {
    return job->rows[row].audio + (job->layer * heads_of(job) + head) * CEIL_DIV(job->rows[row].frames, PANEL);
}

static void remember_frames(const void *shared, int head, float *scratch) {
    const Job *job = shared;
    size_t width = job->model->width;
    Page *pages = audio_pages(job, 0, head);
    const float *key = job->buffers->wide + head * HEAD;
    for (int j = 0; j < job->rows->frames; j++, key += 2 * width) remember(pages, j, key, key + width);
}

/* One head of one row's self-attention in the decoder. */
static void attend_text(const void *shared, int index, float *scores) {
    static const float NO_BIAS[TEXT_POSITIONS];
    const Job *job = shared;
    size_t width = job->model->width;
    int heads = heads_of(job), head = index % heads, line = job->starts[index / heads];
    const WhisperRow *row = job->rows + index / heads;
    Page *pages = row->text + (job->layer * heads + head) * TEXT_PAGES;
    for (int position = row->position; position < row->position + row->tokens; position++, line++) {
        const float *query = job->buffers->wide + line * 3 * width + head * HEAD;
        remember(pages, position, query + width, query + 2 * width);
        score_keys(query, pages, position + 1, scores);
        mix_values(scores, NO_BIAS, pages, position + 1, job->buffers->narrow + line * width + head * HEAD);
    }
}

/* One head of one row's cross-attention. */
static void attend_audio(const void *shared, int index, float *scores) {
    const Job *job = shared;
    size_t width = job->model->width;
    int heads = heads_of(job), head = index % heads, r = index / heads;
    int aligned = job->model->alignment_lines[job->layer * heads + head];
    const WhisperRow *row = job->rows + r;
    const Page *pages = audio_pages(job, r, head);
    for (int line = job->starts[r]; line < job->starts[r + 1]; line++) {
        size_t offset = line * width + head * HEAD;
        score_keys(job->buffers->wide + offset, pages, row->frames, scores);
        if (aligned >= 0) memcpy(row->alignment + aligned * row->frames, scores, row->frames * sizeof(float));
        mix_values(scores, row->log_counts, pages, row->frames, job->buffers->narrow + offset);
    }
}

static void feed_forward(Team *team, const WhisperLayer *layer, const WhisperBuffers *b, int lines) {
    linear(team, &layer->ff, b->x, lines, layer->ff_norm, GELU, b->wide, b->tiles);
    linear(team, &layer->ff_out, b->wide, lines, NULL, ADD, b->x, b->tiles);
}

void whisper_encode(Team *team, const Whisper *model, const WhisperRow *row, const WhisperBuffers *b) {
    Job job = {model, row, b};
    for (const WhisperLayer *layer = model->encoder; layer < model->encoder + model->encoder_layers; layer++) {
        linear(team, &layer->qkv, b->x, row->frames, layer->qkv_norm, STORE, b->wide, b->tiles);
        share(team, attend_frames, &job, heads_of(&job));
        linear(team, &layer->self_out, b->narrow, row->frames, NULL, ADD, b->x, b->tiles);
        feed_forward(team, layer, b, row->frames);
    }
    for (; job.layer < model->decoder_layers; job.layer++) {
        const Linear *cross_kv = &model->decoder[job.layer].cross_kv;
        linear(team, cross_kv, b->x, row->frames, model->encoder_norm, STORE, b->wide, b->tiles);
        share(team, remember_frames, &job, heads_of(&job));
    }
}

void whisper_step(Team *team, const Whisper *model, const WhisperRow *rows, int count, const WhisperBuffers *b,
                  float *logits) {
    int starts[count + 1], lines = starts[0] = 0;
    for (int r = 0; r < count; r++) starts[r + 1] = lines += rows[r].tokens;
    for (Job job = {model, rows, b, starts}; job.layer < model->decoder_layers; job.layer++) {
        const WhisperLayer *layer = model->decoder + job.layer;
        linear(team, &layer->qkv, b->x, lines, layer->qkv_norm, STORE, b->wide, b->tiles);
        share(team, attend_text, &job, count * heads_of(&job));
        linear(team, &layer->self_out, b->narrow, lines, NULL, ADD, b->x, b->tiles);

        linear(team, &layer->query, b->x, lines, layer->query_norm, STORE, b->wide, b->tiles);
        share(team, attend_audio, &job, count * heads_of(&job));
        linear(team, &layer->cross_out, b->narrow, lines, NULL, ADD, b->x, b->tiles);
        feed_forward(team, layer, b, lines);
    }
    size_t width = model->width;
    for (int r = 0; r < count; r++)
        memcpy(b->narrow + r * width, b->x + (starts[r + 1] - 1) * width, width * sizeof(float));
    linear(team, &model->output, b->narrow, count, model->decoder_norm, STORE, logits, b->tiles);
}
