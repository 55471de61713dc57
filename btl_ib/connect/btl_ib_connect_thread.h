/* A connect that may block, made on a thread of its own. Soft-iWARP's waits for TCP, which takes
 * two minutes on a path that drops packets. Any iWARP driver's may wait for the port mapper, and
 * cannot be interrupted then. */
#ifndef MCA_BTL_IB_CONNECT_THREAD_H
#define MCA_BTL_IB_CONNECT_THREAD_H

#include "btl_ib/connect/btl_ib_connection.h"

/* Runs the method's `connect`. False if no thread can be had. */
bool mca_btl_ib_connect_thread_start(mca_btl_ib_connection_t *connection);
/* Waits for the connection's thread, if it has one. */
void mca_btl_ib_connect_thread_join(mca_btl_ib_connection_t *connection, bool interrupt);
/* Reports the calls that have failed, and interrupts those whose connection has been dropped. */
void mca_btl_ib_connect_threads_collect(void);
bool mca_btl_ib_connect_threads_exist(void);

#endif
