/* Open MPI 5.0 and 6.0 include this header but do not install it. These types are embedded in
 * OPAL's structs, so they must be the plain pthread ones that the library was built with. */
#ifndef BTL_IB_STAND_IN_MUTEX_H
#define BTL_IB_STAND_IN_MUTEX_H

#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER  PTHREAD_COND_INITIALIZER

#define opal_thread_internal_mutex_lock(mutex)    ((void) pthread_mutex_lock(mutex))
#define opal_thread_internal_mutex_unlock(mutex)  ((void) pthread_mutex_unlock(mutex))
#define opal_thread_internal_mutex_trylock(mutex) (0 != pthread_mutex_trylock(mutex))

/* Waiting for a request uses these. It never asks for a recursive mutex. */
#define opal_thread_internal_mutex_init(mutex, recursive) ((void) pthread_mutex_init(mutex, NULL))
#define opal_thread_internal_mutex_destroy(mutex)         ((void) pthread_mutex_destroy(mutex))
#define opal_thread_internal_cond_init(condition)         ((void) pthread_cond_init(condition, NULL))
#define opal_thread_internal_cond_signal(condition)       ((void) pthread_cond_signal(condition))
#define opal_thread_internal_cond_destroy(condition)      ((void) pthread_cond_destroy(condition))

#endif
