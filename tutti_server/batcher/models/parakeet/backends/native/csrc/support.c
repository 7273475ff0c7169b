/* Says whether the rest of this library may be called, and so must itself run on any x86-64. */
#include "kernels.h"

#define BASELINE __attribute__((target("no-avx")))

BASELINE EXPORT int interface_version(void) { return INTERFACE; }

BASELINE EXPORT int cpu_is_supported(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
#ifdef __AVX512VNNI__
           && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw")
#endif
#ifdef __AVXVNNI__
           && __builtin_cpu_supports("avxvnni")
#endif
        ;
}
