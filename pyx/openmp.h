/* OpenMP's calls, with stand-ins for a compiler that has none. */
#pragma once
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
static int omp_get_num_procs(void) { return 1; }
static void stop_workers(void) {}
#endif
