/* OpenMP's calls, with stand-ins for a compiler that has none. */
#pragma once
#include <sched.h>

#ifdef _OPENMP
#include <omp.h>
enum { HAS_OPENMP = 1 };
/* A forked child hangs on the workers that its parent had; without any, it starts its own. LLVM sees to that itself. */
#ifdef KMP_VERSION_MAJOR
static void stop_workers(void) {}
#else
static void stop_workers(void) { omp_pause_resource_all(omp_pause_soft); }
#endif
#else
enum { HAS_OPENMP = 0 };
static int omp_get_max_threads(void) { return 1; }
static void omp_set_num_threads(int threads) { (void)threads; }
static int omp_in_parallel(void) { return 0; }
static double omp_get_wtime(void) { return 0; }
static void stop_workers(void) {}
#endif

/* The cores that the caller may run on now; LLVM's omp_get_num_procs() keeps its first answer. Where OpenMP binds
   threads, the caller's own affinity is one core and says nothing. */
static int usable_cores(void) {
#ifdef _OPENMP
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0 && omp_get_proc_bind() == omp_proc_bind_false)
        return CPU_COUNT(&cores);
#endif
    return omp_get_num_procs();
#else
    return 1;
#endif
}

/* The number of different cores that a team of `threads` finds itself on. */
static int count_distinct_cores(int threads) {
#if defined(_OPENMP) && defined(__linux__)
    int cores[threads];
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++) cores[i] = sched_getcpu();
    cpu_set_t found;
    CPU_ZERO(&found);
    for (int i = 0; i < threads; i++) {
        if (cores[i] < 0 || cores[i] >= CPU_SETSIZE) return threads;
        CPU_SET(cores[i], &found);
    }
    return CPU_COUNT(&found);
#else
    return threads;
#endif
}

/* What a calling thread has learnt of its team. */
typedef struct { double next_check, pause; int cores, limit; } Crowding;
static _Thread_local Crowding crowding;

/* What a calling thread knows of OpenMP's own thread count, to tell it from a limit. */
typedef struct { int overruled, raised_to; } OpenMPCount;
static _Thread_local OpenMPCount openmp_count;
