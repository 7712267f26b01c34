/* What the memory pool needs from the operating system. */
#pragma once
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef PYLAYERS_SANITIZE
/* Every block is a malloc of its own, of the exact size, so that AddressSanitizer sees its end. */
enum { CACHING = 0 };
#else
enum { CACHING = 1 };
#endif

/* Large blocks are mapped directly: freeing them then returns the pages, whatever else the heap holds. */
static int is_mapped(size_t size) { return CACHING && size >= 128 << 10; }

/* What follows a mapped block's header starts a page. NumPy's large arrays start just after one, and a store that
   runs slightly ahead of a load, modulo 4096, is mistaken for its source. */
enum { LEAD = 4096 - 64 };

static void *allocate_pages(size_t size) {
    void *memory;
    if (!is_mapped(size)) return posix_memalign(&memory, 64, size) ? NULL : memory;
    memory = mmap(NULL, LEAD + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    if (size >= 2 << 20) madvise(memory, LEAD + size, MADV_HUGEPAGE);
#endif
    return (char *)memory + LEAD;
}

static void free_pages(void *memory, size_t size) {
    if (is_mapped(size)) munmap((char *)memory - LEAD, LEAD + size);
    else free(memory);
}

static pthread_mutex_t pool_mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock_pool(void) { pthread_mutex_lock(&pool_mutex); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool_mutex); }
