/* Messages that have come before their receive. */
#ifndef MCA_PML_IB_UNEXPECTED_H
#define MCA_PML_IB_UNEXPECTED_H

#include "pml_ib/pml_ib_request.h"

/* An EAGER or OFFER message, taken apart. */
typedef struct {
    mca_pml_ib_envelope_t envelope;
    bool is_offer;
    mca_pml_ib_offer_t offer; /* an eager message has only its size here */
    const char *rest;
    size_t rest_size;
} mca_pml_ib_arrival_t;

typedef struct mca_pml_ib_message {
    opal_free_list_item_t super; /* not set in a long one */
    mca_pml_ib_arrival_t arrival;
    TAILQ_ENTRY(mca_pml_ib_message) in_arrivals;
    mca_pml_ib_entry_t entries[PML_IB_PATTERNS];
    char bytes[];
} mca_pml_ib_message_t;

void mca_pml_ib_unexpected_open(void);
void mca_pml_ib_unexpected_close(void);
mca_pml_ib_message_t *mca_pml_ib_message_copy(const mca_pml_ib_arrival_t *arrival);
void mca_pml_ib_message_free(mca_pml_ib_message_t *message);

void mca_pml_ib_keep(mca_pml_ib_comm_t *comm, const mca_pml_ib_arrival_t *arrival);
/* The oldest message that such a receive matches, or NULL. */
mca_pml_ib_message_t *mca_pml_ib_find_unexpected(mca_pml_ib_comm_t *comm, int source, int tag);
/* No receive or probe can match it afterwards. */
void mca_pml_ib_claim(mca_pml_ib_comm_t *comm, mca_pml_ib_message_t *message);
void mca_pml_ib_drop_unexpected(mca_pml_ib_comm_t *comm);
/* Gives a message to the receive that has matched it. Takes over the caller's step. */
void mca_pml_ib_deliver(mca_pml_ib_request_t *request, mca_pml_ib_comm_t *comm,
                        const mca_pml_ib_arrival_t *arrival);
/* Finds, claims and delivers. False if no message matches. */
bool mca_pml_ib_take_unexpected(mca_pml_ib_request_t *request, mca_pml_ib_comm_t *comm, int source,
                                int tag);

#endif
