/* Says whether the rest of this library may be called, and so must itself run on any CPU of its family. */
#include "kernels.h"

#ifdef __x86_64__
#define BASELINE __attribute__((target("no-avx")))
#else
#define BASELINE
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

BASELINE EXPORT int interface_version(void) { return INTERFACE; }

BASELINE EXPORT int cpu_is_supported(void) {
#if defined(__aarch64__) && defined(__APPLE__)
    return 1; /* Every Arm Mac has the dot product. */
#elif defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
#ifdef __AVX512BW__
           && __builtin_cpu_supports("avx512bw")
#endif
#ifdef __AVX512VNNI__
           && __builtin_cpu_supports("avx512vnni")
#endif
#ifdef __AVXVNNI__
           && __builtin_cpu_supports("avxvnni")
#endif
        ;
#endif
}
