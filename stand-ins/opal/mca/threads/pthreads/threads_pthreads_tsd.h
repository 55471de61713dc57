/* Open MPI 5.0 and 6.0 include this header but do not install it. */
#ifndef BTL_IB_STAND_IN_TSD_H
#define BTL_IB_STAND_IN_TSD_H

#include <pthread.h>

typedef pthread_key_t opal_tsd_key_t;

static inline int opal_tsd_get(opal_tsd_key_t key, void **value)
{
    *value = pthread_getspecific(key);
    return 0;
}

#endif
