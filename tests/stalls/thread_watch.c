/* Preloaded into a rank. Reports each call that a thread of the component makes to a function of
 * OPAL's that has no lock without MPI_THREAD_MULTIPLE. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&(name))) dlsym(RTLD_NEXT, #name))

typedef struct {
    void *(*run)(void *);
    void *argument;
} start_t;

static _Thread_local bool ours;

static void *run_marked(void *pointer)
{
    start_t start = *(start_t *) pointer;
    free(pointer);
    ours = true;
    return start.run(start.argument);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    Dl_info place;
    if (0 == dladdr((void *) start_routine, &place)
        || NULL == strstr(place.dli_fname, "mca_btl_ib")) {
        return NEXT(pthread_create)(newthread, attr, start_routine, arg);
    }
    start_t *start = malloc(sizeof(*start));
    if (NULL == start) {
        return EAGAIN;
    }
    *start = (start_t){start_routine, arg};
    fputs("thread_watch: watching a thread\n", stderr);
    return NEXT(pthread_create)(newthread, attr, run_marked, start);
}

static void check(const char *function)
{
    if (ours) {
        fprintf(stderr, "thread_watch: the component's thread called %s\n", function);
    }
}

void opal_output(int stream, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    check(__func__);
    NEXT(opal_output)(stream, "%s", text);
}

void opal_output_vverbose(int level, int stream, const char *format, va_list arguments)
{
    check(__func__);
    NEXT(opal_output_vverbose)(level, stream, format, arguments);
}

/* The macro opal_output_verbose calls this, and then opal_output. */
bool opal_output_check_verbosity(int level, int stream)
{
    check(__func__);
    return NEXT(opal_output_check_verbosity)(level, stream);
}

int opal_free_list_grow_st(void *list, size_t count, void **item)
{
    check(__func__);
    return NEXT(opal_free_list_grow_st)(list, count, item);
}

int opal_free_list_resize_mt(void *list, size_t size)
{
    check(__func__);
    return NEXT(opal_free_list_resize_mt)(list, size);
}
