/* A program of two ranks that uses the core beside the BTL, as another component would. Of btl_ib/
 * it includes only the public header. */
#ifndef CLIENT_H
#define CLIENT_H

#include "btl_ib/btl_ib_core.h"
#include "tests/stalls/scenario.h"

enum {
    TAG_NUMBERED = BTL_IB_FIRST_FREE_TAG,
    TAG_REQUEST,
    TAG_REPLY,
};

extern const mca_btl_ib_core_t *core;
extern mca_btl_ib_endpoint_t *peer;
extern int peer_rank;
extern size_t longest; /* of the messages to the peer */

/* Has MPI connect the ranks, and finds the table and the peer. Collective. */
void client_open(void);
bool on_main_thread(void);
/* Fails the test if a connection has been made since client_open. */
void expect_no_new_queue_pair(void);
/* Returns once the count has reached the goal. Unless it `polls`, it calls neither MPI nor the
 * core. */
void await_count(const atomic_int *count, int goal, bool polls);

void foreground(void);
void background(void);
void completions(void);
void rdma(void);

#endif
