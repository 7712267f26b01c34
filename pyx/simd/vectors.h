/* Vector operations that the convolutions and the product need beyond those of simd.h. */
#pragma once
#include "simd.h"

/* The first `count` lanes, where `count` may exceed LANES. Whole vectors go without masks, which on AMD would hide them
   from the processor's prefetcher. These are used many times in unrolled loops, so long ways round are out of line. */
static __attribute__((noinline, unused)) void copy_part(REAL *to, const REAL *from, long count) {
    for (long i = 0; i < count; i++) to[i] = from[i];
}

SIMD vec load_first(const REAL *from, long count) {
    if (__builtin_expect(count >= LANES, 1)) return load(from);
#if defined(__AVX512F__) || (defined(__AVX2__) && VECTOR_BYTES == 32)
    return load_some(from, count);
#else
    REAL lanes[LANES] = {0};
    copy_part(lanes, from, count);
    return load(lanes);
#endif
}

SIMD void store_first(REAL *to, vec v, long count) {
    if (__builtin_expect(count >= LANES, 1)) store(to, v);
    else store_some(to, v, count);
}

/* Into the second-level cache, for what the first could not keep until it is used. */
SIMD void prefetch_far(const void *address) { __builtin_prefetch(address, 0, 2); }

/* Lane i of the result is lane picks[i] of a and b, put end to end. */
SIMD vec pick(vec a, vec b, vec_mask picks) {
#ifdef __clang__
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = picks[i] < LANES ? a[picks[i]] : b[picks[i] - LANES];
    return v;
#else
    return __builtin_shuffle(a, b, picks);
#endif
}

/* Within each square of 2 x 2 blocks of this side, swap the upper right block with the lower left. */
SIMD void swap_blocks(vec *rows, int side) {
    vec_mask upper = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) upper[i] = i & side ? LANES + i - side : i;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        if (!(i & side)) {
            vec a = rows[i], b = rows[i + side];
            rows[i] = pick(a, b, upper), rows[i + side] = pick(a, b, upper + side);
        }
}

/* Transpose LANES vectors, in registers. */
SIMD void transpose_vectors(vec *rows) {
    if (LANES > 8) swap_blocks(rows, 8);
    if (LANES > 4) swap_blocks(rows, 4);
    if (LANES > 2) swap_blocks(rows, 2);
    swap_blocks(rows, 1);
}
