/* What the memory pool needs from the operating system. */
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef PYLAYERS_SANITIZE
/* Every block is a malloc of its own, of the exact size, so that AddressSanitizer sees its end. */
enum { CACHING = 0 };
#else
enum { CACHING = 1 };
#endif

enum {
    SMALLEST_MAPPED = 128 << 10, /* as in glibc's malloc: below it, a system call for each block costs too much */
    HUGE_PAGE = 2 << 20,
};

/* Large blocks are mapped directly: freeing them then returns the pages, whatever else the heap holds. */
static int is_mapped(size_t size) { return CACHING && size >= SMALLEST_MAPPED; }

/* What follows a mapped block's header starts a page. NumPy's large arrays start just after one, and a store that
   runs slightly ahead of a load, modulo 4096, is mistaken for its source. */
enum { PADDING = 4096 - 64 };

static void *map_pages(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* A huge page has to start at a multiple of its size, so a block of a few megabytes that lay anywhere would seldom get
   one. A product that streams its weights from memory is 7% faster on huge pages. */
static void *map_huge_pages(size_t size) {
#ifdef MADV_HUGEPAGE
    size_t page = sysconf(_SC_PAGESIZE), length = (size + page - 1) / page * page;
    char *memory = map_pages(length + HUGE_PAGE);
    if (!memory) return NULL;
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (before) munmap(memory, before);
    munmap(memory + before + length, HUGE_PAGE - before);
    madvise(memory + before, length, MADV_HUGEPAGE);
    return memory + before;
#else
    return map_pages(size);
#endif
}

static void *allocate_pages(size_t size) {
    void *memory;
    if (!is_mapped(size)) return posix_memalign(&memory, 64, size) ? NULL : memory;
    memory = size >= HUGE_PAGE ? map_huge_pages(PADDING + size) : map_pages(PADDING + size);
    return memory ? (char *)memory + PADDING : NULL;
}

static void free_pages(void *memory, size_t size) {
    if (is_mapped(size)) munmap((char *)memory - PADDING, PADDING + size);
    else free(memory);
}

/* Give back the whole pages within a range. They stay mapped, with unspecified contents. */
static void discard_pages(void *memory, size_t size) {
    uintptr_t page = sysconf(_SC_PAGESIZE);
    uintptr_t first = ((uintptr_t)memory + page - 1) / page * page, end = ((uintptr_t)memory + size) / page * page;
    if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}

static pthread_mutex_t pool_mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock_pool(void) { pthread_mutex_lock(&pool_mutex); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool_mutex); }
