/* Max pooling carries each winner's position along in the bits of a vec. */
#pragma once
#include "simd.h"

SIMD vec tag(real_bits position) { return (vec)(position - (vec_mask){0}); }
SIMD vec if_wins(vec rival, vec best, vec a, vec b) { return choose((vec_mask)((rival > best) | (rival != rival)), a, b); }
SIMD vec if_same_tag(vec a, vec b, vec v) { return (vec)((vec_mask)((vec_mask)a == (vec_mask)b) & (vec_mask)v); }
