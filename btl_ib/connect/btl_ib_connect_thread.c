#include "btl_ib/connect/btl_ib_connect_thread.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"

#include <errno.h>
#include <stdlib.h>

/* A younger call is left to return by itself. */
#define BLOCKED_TIME BTL_IB_SECOND

typedef struct mca_btl_ib_connect_thread {
    mca_btl_ib_connection_t *connection;
    pthread_t thread;
    mca_btl_ib_time_t since;
    int error;
    LIST_ENTRY(mca_btl_ib_connect_thread) entry;
} call_t;

static LIST_HEAD(, mca_btl_ib_connect_thread) calls;

/* Takes no lock, so that it can be joined under one. */
static void *run(void *argument)
{
    call_t *call = argument;
    call->error = 0 == mca_btl_ib_listener_of(call->connection)->method->connect(call->connection)
                      ? 0
                      : errno;
    return NULL;
}

bool mca_btl_ib_connect_thread_start(mca_btl_ib_connection_t *connection)
{
    call_t *call = malloc(sizeof(*call));
    if (NULL == call) {
        return false;
    }
    *call = (call_t){.connection = connection, .since = mca_btl_ib_now(), .error = ECANCELED};
    if (0 != mca_btl_ib_thread_start(&call->thread, run, call)) {
        free(call);
        return false;
    }
    LIST_INSERT_HEAD(&calls, call, entry);
    connection->thread = call;
    return true;
}

static void forget(call_t *call)
{
    call->connection->thread = NULL;
    LIST_REMOVE(call, entry);
    free(call);
}

void mca_btl_ib_connect_thread_join(mca_btl_ib_connection_t *connection, bool interrupt)
{
    if (NULL != connection->thread) {
        if (interrupt) {
            pthread_cancel(connection->thread->thread);
        }
        pthread_join(connection->thread->thread, NULL);
        forget(connection->thread);
    }
}

static void collect(call_t *call)
{
    mca_btl_ib_connection_t *connection = call->connection;
    if (0 != pthread_tryjoin_np(call->thread, NULL)) {
        if (NULL == connection->lane && mca_btl_ib_now() - call->since > BLOCKED_TIME) {
            pthread_cancel(call->thread);
        }
        return;
    }
    int error = call->error;
    forget(call);
    /* A thread can be cancelled just after its call has succeeded. */
    bool out = ECANCELED == error ? mca_btl_ib_listener_of(connection)->method->is_out(connection)
                                  : 0 == error;
    if (!out && mca_btl_ib_connection_connect_ended(connection)) {
        mca_btl_ib_on_error(connection, (mca_btl_ib_cause_t){"rdma_connect", error});
    }
}

void mca_btl_ib_connect_threads_collect(void)
{
    call_t *next = LIST_FIRST(&calls);
    while (NULL != next) {
        call_t *call = next;
        next = LIST_NEXT(call, entry);
        collect(call);
    }
}

bool mca_btl_ib_connect_threads_exist(void)
{
    return !LIST_EMPTY(&calls);
}
