#include "locks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

static _Thread_local bool counting;
static _Thread_local unsigned long locks;

static void count_lock(const void *caller)
{
    Dl_info place;
    if (counting && 0 != dladdr(caller, &place)) {
        locks += NULL != strstr(place.dli_fname, "mca_btl_ib");
    }
}

#define COUNTED(name)                                                                              \
    __attribute__((visibility("default"))) int name(pthread_mutex_t *mutex)                        \
    {                                                                                              \
        static __typeof__(name) *_Atomic real;                                                     \
        if (NULL == real) {                                                                        \
            real = (__typeof__(name) *) dlsym(RTLD_NEXT, #name);                                   \
        }                                                                                          \
        count_lock(__builtin_return_address(0));                                                   \
        return real(mutex);                                                                        \
    }

COUNTED(pthread_mutex_lock)
COUNTED(pthread_mutex_trylock)

void component_locks_count(void)
{
    counting = true;
    locks = 0;
}

unsigned long component_locks_stop(void)
{
    counting = false;
    return locks;
}
