/* The one operation that the integer product is made of, for each instruction set.

   A `words` vector is read either as 32-bit sums or as groups of four bytes. `add_dots` adds to each sum the dot
   product of its group of unsigned codes with its group of signed weights. Without VNNI, neighbouring products are first
   added in 16 bits. Codes of 7 bits are safe: 2 x 127 x 128 fits. Those of 8 bits are safe only if no two
   neighbouring weights add up to more than 128, and otherwise take `add_dots_in_parts`. */
#pragma once
#include "simd.h"
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum { WORDS = VECTOR_BYTES / 4 };
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t unsigned_words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t lane_ints __attribute__((vector_size(4 * LANES), aligned(1), may_alias)); /* one for each lane of a vec */

SIMD words load_words(const void *from) { return *(const words *)from; }
SIMD void store_words(void *to, words v) { *(words *)to = v; }
SIMD words splat_word(int32_t word) { return word - (words){0}; }
SIMD words splat_group(const void *from) {
    int32_t group;
    memcpy(&group, from, sizeof group);
    return splat_word(group);
}
SIMD lane_ints load_ints(const void *from) { return *(const lane_ints *)from; }
SIMD vec to_reals(lane_ints v) { return __builtin_convertvector(v, vec); }

/* VNNI is written in assembly, so that the compiler may use it nowhere else in a build for processors that lack it. */
#if defined(__AVX512BW__) && VECTOR_BYTES == 64
#define VNNI_INSTRUCTION "vpdpbusd"
#define VNNI_FLAG(subleaf_0, subleaf_1) (subleaf_0[2] >> 11 & 1)
#elif defined(__AVX2__) && VECTOR_BYTES == 32
#define VNNI_INSTRUCTION "%{vex%} vpdpbusd"
#define VNNI_FLAG(subleaf_0, subleaf_1) (subleaf_1[0] >> 4 & 1)
#endif

#ifdef VNNI_INSTRUCTION
enum { MAY_HAVE_VNNI = 1 };
static int has_vnni(void) {
    unsigned first[4] = {0}, second[4] = {0};
    __get_cpuid_count(7, 0, &first[0], &first[1], &first[2], &first[3]);
    __get_cpuid_count(7, 1, &second[0], &second[1], &second[2], &second[3]);
    return VNNI_FLAG(first, second);
}
#else
enum { MAY_HAVE_VNNI = 0 };
static int has_vnni(void) { return 0; }
#endif

/* Arm's dot product reads both factors as signed, so it takes no code above 127, whatever the weights. */
#if defined(__ARM_FEATURE_DOTPROD) && VECTOR_BYTES == 16
#define CODES_ARE_SIGNED 1
#else
#define CODES_ARE_SIGNED 0
#endif

SIMD shorts even_bytes(words v) { return (shorts)((unsigned_shorts)v << 8) >> 8; }
SIMD shorts odd_bytes(words v) { return (shorts)v >> 8; }

SIMD words add_dots(words sums, words codes, words weights, int vnni) {
#ifdef VNNI_INSTRUCTION
    if (vnni) {
        __asm__(VNNI_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
        return sums;
    }
    words dots;
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(dots) : "v"(codes), "v"(weights));
    __asm__("vpmaddwd %1, %0, %0" : "+v"(dots) : "v"(1 - (shorts){0}));
    return sums + dots;
#elif CODES_ARE_SIGNED
    return (words)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)weights);
#else
    shorts even_codes = (shorts)codes & 0xff, odd_codes = (shorts)((unsigned_shorts)codes >> 8);
    shorts even_weights = even_bytes(weights), odd_weights = odd_bytes(weights);
#if defined(__SSE2__) && VECTOR_BYTES == 16
    words even = (words)__builtin_ia32_pmaddwd128(even_codes, even_weights);
    return sums + even + (words)__builtin_ia32_pmaddwd128(odd_codes, odd_weights);
#else
    shorts pairs = even_codes * even_weights + odd_codes * odd_weights;
#if defined(__aarch64__) && VECTOR_BYTES == 16
    return (words)vpadalq_s16((int32x4_t)sums, (int16x8_t)pairs);
#else
    return sums + ((words)((unsigned_words)pairs << 16) >> 16) + ((words)pairs >> 16);
#endif
#endif
#endif
}

/* For any codes and weights: twice the product with the upper seven bits, and once that with the lowest. */
SIMD words add_dots_in_parts(words sums, words codes, words weights) {
    unsigned_shorts pairs = (unsigned_shorts)codes; /* as words, GCC would split them before it broadcasts them */
    words upper = add_dots((words){0}, (words)(pairs >> 1 & 0x7f7f), weights, 0);
    return add_dots(sums + upper + upper, (words)(pairs & 0x0101), weights, 0);
}

/* Not 0 where these weights are unsafe for codes of 8 bits. */
SIMD words unsafe_pairs(words weights) {
    shorts pairs = even_bytes(weights) + odd_bytes(weights);
    return (words)((pairs > 128) | (pairs < -128)) | CODES_ARE_SIGNED;
}

SIMD int any_word(words v) {
    int32_t any = 0;
    for (int i = 0; i < WORDS; i++) any |= v[i];
    return any != 0;
}

/* Four rows of four groups of bytes become four columns. Steps are in bytes. */
SIMD void transpose_groups(const int8_t *from, long from_step, int8_t *to, long to_step) {
    typedef int32_t four __attribute__((vector_size(16), aligned(1), may_alias));
    four rows[4];
    for (int i = 0; i < 4; i++) rows[i] = *(const four *)(from + i * from_step);
    four ab01 = {rows[0][0], rows[1][0], rows[0][1], rows[1][1]}, ab23 = {rows[0][2], rows[1][2], rows[0][3], rows[1][3]};
    four cd01 = {rows[2][0], rows[3][0], rows[2][1], rows[3][1]}, cd23 = {rows[2][2], rows[3][2], rows[2][3], rows[3][3]};
    *(four *)to = (four){ab01[0], ab01[1], cd01[0], cd01[1]};
    *(four *)(to + to_step) = (four){ab01[2], ab01[3], cd01[2], cd01[3]};
    *(four *)(to + 2 * to_step) = (four){ab23[0], ab23[1], cd23[0], cd23[1]};
    *(four *)(to + 3 * to_step) = (four){ab23[2], ab23[3], cd23[2], cd23[3]};
}
