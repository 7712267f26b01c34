/* Vector operations in which each lane goes its own way. A tag is a position, carried in the bits of a vec. */
#pragma once
#include "simd.h"

SIMD vec tag(real_bits position) { return (vec)(position - (vec_mask){0}); }
SIMD vec load_tags(const real_bits *positions) {
    vec v;
    memcpy(&v, positions, sizeof v);
    return v;
}
SIMD vec add_tags(vec a, vec b) { return (vec)((vec_mask)a + (vec_mask)b); }
SIMD vec if_same_tag(vec a, vec b, vec v) { return (vec)((vec_mask)((vec_mask)a == (vec_mask)b) & (vec_mask)v); }
SIMD vec if_nonzero(vec a, vec v) { return (vec)((vec_mask)(a != 0) & (vec_mask)v); }

/* NaN beats everything. */
SIMD vec if_wins(vec rival, vec best, vec a, vec b) {
    return choose((vec_mask)((rival > best) | (rival != rival)), a, b);
}

SIMD vec load_from(const REAL *from, const real_bits *positions) {
    vec v = {0};
    for (int i = 0; i < LANES; i++) v[i] = from[positions[i]];
    return v;
}
