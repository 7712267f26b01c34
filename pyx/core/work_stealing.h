/* Work that is dealt out evenly, and evened out again if some cores turn out slower than others. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { MOST_SHARES = 64 };

typedef struct {
    ptrdiff_t total, grain;
    int count;
    /* The grains that are left of each share: the first in the low half, the end in the high half. */
    struct { _Alignas(128) uint64_t left; } shares[MOST_SHARES];
} Work;

static inline ptrdiff_t share_start(const Work *work, int share) { return work->total * share / work->count; }

static inline void deal(Work *work, ptrdiff_t total, ptrdiff_t grain, int threads) {
    work->total = total, work->grain = grain > total >> 30 ? grain : (total >> 30) + 1;
    work->count = threads < MOST_SHARES ? threads : MOST_SHARES;
    for (int share = 0; share < work->count; share++) {
        ptrdiff_t size = share_start(work, share + 1) - share_start(work, share);
        work->shares[share].left = (uint64_t)((size + work->grain - 1) / work->grain) << 32;
    }
}

/* A thread takes half of what is left of its own share from the front, which keeps its data in its cache from one
   kernel to the next. When that is done, it takes from the back of the others' shares. */
static inline int claim(Work *work, int thread, ptrdiff_t *first, ptrdiff_t *end) {
    for (int i = 0; i < work->count; i++) {
        int share = (thread + i) % work->count;
        uint64_t *left = &work->shares[share].left, seen = __atomic_load_n(left, __ATOMIC_RELAXED);
        while ((uint32_t)seen < seen >> 32) {
            uint64_t front = (uint32_t)seen, back = seen >> 32, taken = (back - front + 1) / 2;
            uint64_t rest = i ? seen - (taken << 32) : seen + taken, from = i ? back - taken : front;
            if (__atomic_compare_exchange_n(left, &seen, rest, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
                *first = share_start(work, share) + (ptrdiff_t)from * work->grain;
                *end = *first + (ptrdiff_t)taken * work->grain;
                if (*end > share_start(work, share + 1)) *end = share_start(work, share + 1);
                return 1;
            }
        }
    }
    return 0;
}
