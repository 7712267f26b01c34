/* The compiler's vector types under short names, so that Cython can use them at any width. */
#pragma once
#include <stdint.h>
#include <string.h>
#if defined(__AVX512F__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <xmmintrin.h> /* parsing all of immintrin.h takes as long as compiling a small module */
#endif

/* Kernels rely on `cdef inline` to fold constant arguments and to vectorise across calls. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define SIMD static CYTHON_INLINE

#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

enum { SINGLE = sizeof(REAL) == 4, LANES = VECTOR_BYTES / sizeof(REAL) };
typedef REAL vec __attribute__((vector_size(VECTOR_BYTES)));
typedef REAL loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL))));
typedef REAL quad __attribute__((vector_size(4 * sizeof(REAL)), aligned(sizeof(REAL))));
typedef __typeof__(_Generic((REAL)0, float: (int32_t)0, double: (int64_t)0)) real_bits;
typedef real_bits vec_mask __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits quad_indices __attribute__((vector_size(4 * sizeof(REAL))));

SIMD vec load(const REAL *from) { return *(const loose_vec *)from; }
SIMD void store(REAL *to, vec v) { *(loose_vec *)to = v; }
SIMD vec splat(REAL x) { return x - (vec){0}; }
SIMD vec choose(vec_mask where, vec a, vec b) { return (vec)((where & (vec_mask)a) | (~where & (vec_mask)b)); }

/* The larger of each pair of lanes; b's lane if either is NaN. */
SIMD vec larger(vec a, vec b) {
#if defined(__AVX512F__) || (defined(__AVX2__) && VECTOR_BYTES == 32)
    if (SINGLE) __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    else __asm__("vmaxpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    return choose((vec_mask)(a > b), a, b);
#endif
}

/* GCC clamps with nine instructions to bounds that it knows, and with two to bounds that it does not. Adding
   a variable that is always 0 hides a constant from it. */
int unknown_zero;
SIMD REAL disguised(REAL constant) { return constant + (REAL)unknown_zero; }

/* Written out, since GCC keeps a loop over halves of 64 bytes as a loop, through memory. */
SIMD REAL lane_sum(vec v) {
    typedef REAL narrow __attribute__((vector_size(16)));
    union { vec whole; narrow parts[4]; } u = {v};
    narrow sum = u.parts[0];
    if (VECTOR_BYTES == 32) sum += u.parts[1];
    if (VECTOR_BYTES == 64) sum = (sum + u.parts[2]) + (u.parts[1] + u.parts[3]);
    return SINGLE ? (sum[0] + sum[2 * SINGLE]) + (sum[1] + sum[3 * SINGLE]) : sum[0] + sum[1];
}

/* The largest lane. It may miss a NaN, as `larger` does. */
SIMD REAL lane_max(vec v) {
    REAL lanes[LANES];
    store(lanes, v);
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < half; i++) lanes[i] = lanes[i] > lanes[i + half] ? lanes[i] : lanes[i + half];
    return lanes[0];
}

/* The first `count` lanes only, for 0 <= count <= LANES; the other lanes load as zero. */
SIMD vec load_some(const REAL *from, long count) {
#if defined(__AVX512F__)
    return (vec)_mm512_maskz_loadu_ps((1u << count * (sizeof(REAL) / 4)) - 1, from);
#elif defined(__AVX2__) && VECTOR_BYTES == 32 && !defined(PYLAYERS_SANITIZE)
    typedef int32_t words __attribute__((vector_size(32)));
    typedef float floats __attribute__((vector_size(32)));
    words wanted = (words){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(count * (sizeof(REAL) / 4));
    return (vec)__builtin_ia32_maskloadps256((const floats *)from, wanted);
#else
    vec v = {0};
    memcpy(&v, from, count * sizeof(REAL));
    return v;
#endif
}

SIMD void store_some(REAL *to, vec v, long count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (1u << count * (sizeof(REAL) / 4)) - 1, (__m512)v);
#else
    /* AVX2's masked store is slower than this on AMD. */
    REAL lanes[LANES], *from = lanes;
    store(lanes, v);
    for (int part = LANES; part > 0; part /= 2)
        if (count & part) {
            memcpy(to, from, part * sizeof(REAL));
            to += part, from += part;
        }
#endif
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_indices){__VA_ARGS__})
#endif

SIMD void transpose_4x4(const REAL *from, long from_step, REAL *to, long to_step) {
    quad a = *(const quad *)from, b = *(const quad *)(from + from_step);
    quad c = *(const quad *)(from + 2 * from_step), d = *(const quad *)(from + 3 * from_step);
    quad ab01 = SHUFFLE(a, b, 0, 4, 1, 5), ab23 = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd01 = SHUFFLE(c, d, 0, 4, 1, 5), cd23 = SHUFFLE(c, d, 2, 6, 3, 7);
    *(quad *)to = SHUFFLE(ab01, cd01, 0, 1, 4, 5);
    *(quad *)(to + to_step) = SHUFFLE(ab01, cd01, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_step) = SHUFFLE(ab23, cd23, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_step) = SHUFFLE(ab23, cd23, 2, 3, 6, 7);
}

/* Eight rows of four become four rows of eight. */
SIMD void transpose_8x4(const REAL *from, long from_step, REAL *to, long to_step) {
#if defined(__AVX2__) && __has_builtin(__builtin_shufflevector)
    if (SINGLE) {
        typedef REAL octet __attribute__((vector_size(8 * sizeof(REAL)), aligned(sizeof(REAL))));
        octet rows[4], low[2], high[2];
        for (int i = 0; i < 4; i++) {
            quad upper = *(const quad *)(from + i * from_step), lower = *(const quad *)(from + (i + 4) * from_step);
            rows[i] = __builtin_shufflevector(upper, lower, 0, 1, 2, 3, 4, 5, 6, 7);
        }
        for (int i = 0; i < 2; i++) {
            low[i] = __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
            high[i] = __builtin_shufflevector(rows[2 * i], rows[2 * i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
        }
        for (int i = 0; i < 2; i++, to += 2 * to_step) {
            const octet *pairs = i ? high : low;
            *(octet *)to = __builtin_shufflevector(pairs[0], pairs[1], 0, 1, 8, 9, 4, 5, 12, 13);
            *(octet *)(to + to_step) = __builtin_shufflevector(pairs[0], pairs[1], 2, 3, 10, 11, 6, 7, 14, 15);
        }
        return;
    }
#endif
    transpose_4x4(from, from_step, to, to_step);
    transpose_4x4(from + 4 * from_step, from_step, to + 4, to_step);
}

/* A copy that bypasses the cache, saving the read of each line it writes. Call stream_fence() when done. */
SIMD void stream(REAL *to, const REAL *from, long count) {
    long i = 0;
#ifdef __x86_64__
    for (; i < count && (uintptr_t)(to + i) % VECTOR_BYTES; i++) to[i] = from[i];
    for (; i + LANES <= count; i += LANES) {
#if VECTOR_BYTES == 16
        _mm_stream_ps((float *)(to + i), (__m128)load(from + i));
#elif VECTOR_BYTES == 32 || defined(__AVX512F__)
        __asm__("vmovntps %1, %0" : "=m"(*(vec *)(to + i)) : "x"(load(from + i)));
#else
        store(to + i, load(from + i));
#endif
    }
#endif
    for (; i < count; i++) to[i] = from[i];
}

#ifdef __x86_64__
SIMD void stream_fence(void) { _mm_sfence(); }
/* Arithmetic on denormal numbers is many times slower on Intel. This makes the calling thread treat them as zero, until
   it passes the result to restore_denormals(). */
SIMD unsigned flush_denormals(void) {
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
    unsigned state = _mm_getcsr();
    _mm_setcsr(state | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    return state;
}
SIMD void restore_denormals(unsigned state) { _mm_setcsr(state); }
#else
SIMD void stream_fence(void) {}
SIMD unsigned flush_denormals(void) { return 0; }
SIMD void restore_denormals(unsigned state) { (void)state; }
#endif
