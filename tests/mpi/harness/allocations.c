#include "allocations.h"

#include <dlfcn.h>
#include <stddef.h>

#ifndef __has_feature
#    define __has_feature(name) 0
#endif

static _Thread_local unsigned long allocations;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)                                  \
    || __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)

/* A sanitizer owns malloc, and offers a hook on each allocation. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *));
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void count_allocation(const volatile void *memory, size_t size)
{
    (void) memory;
    (void) size;
    allocations++;
}

static void ignore_free(const volatile void *memory)
{
    (void) memory;
}

__attribute__((constructor)) static void install_hooks(void)
{
    __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free);
}

#else

#    define COUNTED(type, name, parameters, arguments)                                             \
        __attribute__((visibility("default"))) type name parameters;                               \
        type name parameters                                                                       \
        {                                                                                          \
            static __typeof__(name) *_Atomic real;                                                 \
            if (NULL == real) {                                                                    \
                real = (__typeof__(name) *) dlsym(RTLD_NEXT, #name);                               \
            }                                                                                      \
            allocations++;                                                                         \
            return real arguments;                                                                 \
        }

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *memory, size_t size), (memory, size))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(int, posix_memalign, (void **memory, size_t alignment, size_t size),
        (memory, alignment, size))

#endif

unsigned long allocations_made(void)
{
    return allocations;
}
