/* Work stealing over a range of indices.

   Each thread starts with an equal, contiguous part of the range as its queue. It pops from the front of its own queue,
   and when that is empty steals from the back of the others'. So with cores of equal speed a thread works on the same
   data from one kernel to the next, which its cache still holds, and a slow core delays nobody.

   With 100 indices, a grain of 10 and two threads, thread 0 pops 0..30, 30..40 and 40..50. If thread 1 is still busy
   with 50..80 by then, thread 0 steals 90..100. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_QUEUES = 64,      /* further threads use another's queue; this keeps the struct at 8 KiB of stack */
    QUEUE_ALIGNMENT = 128 /* two cache lines, which processors fetch as a pair: no false sharing between queues */
};

typedef struct {
    ptrdiff_t total, grain;
    int count;
    /* The grains left in each queue, in one word for compare-and-swap: the first in the low half, the end above it. */
    struct { _Alignas(QUEUE_ALIGNMENT) uint64_t left; } queues[MAX_QUEUES];
} WorkQueues;

static inline ptrdiff_t queue_start(const WorkQueues *work, int queue) { return work->total * queue / work->count; }

static inline void partition(WorkQueues *work, ptrdiff_t total, ptrdiff_t grain, int threads) {
    work->total = total;
    work->grain = grain > total >> 30 ? grain : (total >> 30) + 1; /* so that a count of grains fits half a word */
    work->count = threads < MAX_QUEUES ? threads : MAX_QUEUES;
    for (int queue = 0; queue < work->count; queue++) {
        ptrdiff_t size = queue_start(work, queue + 1) - queue_start(work, queue);
        work->queues[queue].left = (uint64_t)((size + work->grain - 1) / work->grain) << 32;
    }
}

/* Takes half of what is left in a queue, so ranges are few at first and small near the end. */
static inline int pop_or_steal(WorkQueues *work, int thread, ptrdiff_t *first, ptrdiff_t *end) {
    for (int i = 0; i < work->count; i++) {
        int queue = (thread + i) % work->count, stealing = i > 0;
        uint64_t *left = &work->queues[queue].left, seen = __atomic_load_n(left, __ATOMIC_RELAXED);
        while ((uint32_t)seen < seen >> 32) {
            uint64_t front = (uint32_t)seen, back = seen >> 32, taken = (back - front + 1) / 2;
            uint64_t rest = stealing ? seen - (taken << 32) : seen + taken, from = stealing ? back - taken : front;
            if (__atomic_compare_exchange_n(left, &seen, rest, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
                *first = queue_start(work, queue) + (ptrdiff_t)from * work->grain;
                *end = *first + (ptrdiff_t)taken * work->grain;
                if (*end > queue_start(work, queue + 1)) *end = queue_start(work, queue + 1);
                return 1;
            }
        }
    }
    return 0;
}
