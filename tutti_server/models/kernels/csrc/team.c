/* Shares pieces of work between a calling thread and its helpers.
 *
 * Each member starts on a run of neighbouring pieces, which keeps its reads sequential, and then takes
 * what others have left: a helper that the system has put aside delays only the piece it holds. */
#include "kernels.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* About 50 us: longer than the gap between two layers, short enough to leave the event loop its core. */
#ifdef __aarch64__
#define SPIN_TICKS 50000
INLINE void relax(void) { __asm__ volatile("isb"); }
static uint64_t ticks(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}
#else
#define SPIN_TICKS 150000
#define relax _mm_pause
#define ticks __rdtsc
#endif

typedef struct {
    _Alignas(64) atomic_int left;
    int end;
    Team *team;
    pthread_t thread;
    _Alignas(64) float scratch[SCRATCH_FLOATS];
} Member;

/* A counter that can be waited on. */
typedef struct {
    _Alignas(64) atomic_uint value;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} Signal;

struct Team {
    Signal posted, finished;
    _Alignas(64) atomic_int unfinished;
    atomic_int closing;
    Piece *piece;
    const void *job;
    int size, started;
    Member members[];
};

static void raise_signal(Signal *signal) {
    signal->value++;
    if (signal->sleepers) {
        pthread_mutex_lock(&signal->lock);
        pthread_mutex_unlock(&signal->lock);
        pthread_cond_broadcast(&signal->changed);
    }
}

static void await_change(Signal *signal, unsigned seen) {
    for (uint64_t start = ticks(); ticks() - start < SPIN_TICKS; relax())
        if (signal->value != seen) return;
    pthread_mutex_lock(&signal->lock);
    signal->sleepers++;
    while (signal->value == seen) pthread_cond_wait(&signal->changed, &signal->lock);
    signal->sleepers--;
    pthread_mutex_unlock(&signal->lock);
}

static void work(Member *self) {
    Team *team = self->team;
    int done = 0;
    for (int i = 0; i < team->size; i++) {
        Member *owner = &team->members[(self - team->members + i) % team->size];
        /* The job is read only after a claim: it cannot be replaced while a piece is unfinished. */
        for (int left; (left = owner->left) > 0;)
            if (atomic_compare_exchange_weak(&owner->left, &left, left - 1)) {
                team->piece(team->job, owner->end - left, self->scratch);
                done++;
            }
    }
    if (done && (team->unfinished -= done) == 0) raise_signal(&team->finished);
}

static void *help(void *member) {
    Team *team = ((Member *)member)->team;
    for (;;) {
        unsigned seen = team->posted.value;
        if (team->closing) return NULL;
        work(member);
        await_change(&team->posted, seen);
    }
}

void share(Team *team, Piece *piece, const void *job, int count) {
    if (!team || team->size == 1 || count <= 1) {
        for (int i = 0; i < count; i++) piece(job, i, team ? team->members[0].scratch : NULL);
        return;
    }
    unsigned seen = team->finished.value;
    team->piece = piece;
    team->job = job;
    team->unfinished = count;
    for (int i = 0, start = 0; i < team->size; i++) {
        int end = (int64_t)count * (i + 1) / team->size;
        team->members[i].end = end;
        team->members[i].left = end - start;
        start = end;
    }
    raise_signal(&team->posted);
    work(&team->members[0]);
    await_change(&team->finished, seen);
}

/* NULL without memory. If the system refuses a thread, the others take over its pieces. */
EXPORT Team *team_open(int size) {
    Team *team;
    if (posix_memalign((void **)&team, 64, sizeof(Team) + size * sizeof(Member))) return NULL;
    Signal quiet = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    *team = (Team){.posted = quiet, .finished = quiet, .size = size, .started = 1};
    for (int i = 0; i < size; i++) {
        team->members[i].left = 0;
        team->members[i].team = team;
    }
    for (Member *m = team->members + 1; m < team->members + size; m++, team->started++)
        if (pthread_create(&m->thread, NULL, help, m)) break;
    return team;
}

EXPORT void team_close(Team *team) {
    team->closing = 1;
    raise_signal(&team->posted);
    for (int i = 1; i < team->started; i++) pthread_join(team->members[i].thread, NULL);
    free(team);
}
