/* A send or a receive, from its start until both the program and the transfer have let go of it. */
#ifndef MCA_PML_IB_REQUEST_H
#define MCA_PML_IB_REQUEST_H

#include "pml_ib/pml_ib_comm.h"

#include "opal/runtime/opal_progress.h"

typedef struct mca_pml_ib_request {
    ompi_request_t super;
    unsigned holders; /* the program until it frees the request, and the transfer until it ends */
    unsigned steps;   /* that the transfer has yet to finish */
    enum {
        PML_IB_NOTHING,
        PML_IB_MESSAGE, /* it is a posted receive */
        PML_IB_REPLY,
        PML_IB_FRAGMENTS
    } awaits;

    /* The buffer. Only a convertor can reach one that is scattered, or a GPU's. */
    char *data;
    size_t size;
    bool needs_convertor;
    bool holds_more; /* it is persistent, or has a datatype or a BTL's registration */

    mca_pml_ib_entry_t entry; /* of a posted receive */
    uint64_t order;           /* among the communicator's receives */
    mca_pml_ib_peer_t *peer;
    struct mca_pml_ib_request *next_waiting; /* in its batch, or for the next progress call */
    STAILQ_ENTRY(mca_pml_ib_request) in_outbox;
    STAILQ_ENTRY(mca_pml_ib_request) in_streams;
    mca_pml_ib_task_t task;

    /* The arguments of a persistent request. */
    int rank, tag;
    mca_pml_base_send_mode_t mode;

    /* A rendezvous. */
    bool is_held_back; /* it would have been eager, but for the limit on unexpected messages */
    uint32_t id, peer_id;
    size_t wanted, moved;
    uint64_t remote;
    mca_btl_ib_region_t *region;
    mca_btl_base_registration_handle_t *handle;
    mca_btl_ib_completion_t completion;
    void *bsend_copy;

    /* The message that it is to send: a header, and the first bytes of the buffer. */
    struct {
        mca_pml_ib_kind_t kind;
        size_t header_size, data_size;
        _Alignas(8) char header[PML_IB_LONGEST_HEADER];
    } out;

    ompi_datatype_t *datatype; /* NULL unless the convertor has it */
    opal_convertor_t convertor;
} mca_pml_ib_request_t;

PML_IB_EXTERN opal_free_list_t mca_pml_ib_requests;
/* For short sends in a batch. Like ompi_request_empty, these cannot fail and have no communicator,
 * so there is next to nothing to set up or to undo. */
PML_IB_EXTERN opal_free_list_t mca_pml_ib_bare_requests;
/* For MPI_Recv in a program without threads. NULL while it is in use. */
PML_IB_EXTERN mca_pml_ib_request_t *mca_pml_ib_spare_request;
PML_IB_EXTERN unsigned mca_pml_ib_polls;

void mca_pml_ib_requests_open(void);
void mca_pml_ib_requests_close(void);
/* Without the lock. `mode` is PML_IB_RECEIVE for a receive. */
#define PML_IB_RECEIVE MCA_PML_BASE_SEND_SIZE
mca_pml_ib_request_t *mca_pml_ib_persistent_new(ompi_communicator_t *comm, int rank, int tag,
                                                mca_pml_base_send_mode_t mode);
/* For an id from the wire. NULL if no request has it. */
mca_pml_ib_request_t *mca_pml_ib_request_find(uint32_t id);
/* Without the lock. */
void mca_pml_ib_prepare_convertor(mca_pml_ib_request_t *request, const void *buffer, size_t count,
                                  ompi_datatype_t *datatype, bool is_send);
/* Copies from this offset of the buffer. Returns less than `size` where that would cut a number in
 * two. */
size_t mca_pml_ib_pack(mca_pml_ib_request_t *request, size_t offset, char *to, size_t size);
void mca_pml_ib_unpack(mca_pml_ib_request_t *request, size_t offset, const char *from, size_t size);
void mca_pml_ib_complete_later(mca_pml_ib_request_t *request);
/* Without the lock. Polls until the request is complete, and frees it. Returns its error. */
int mca_pml_ib_wait(mca_pml_ib_request_t *request, bool is_on_core, ompi_status_public_t *status);

/* The request is held, but not started. */
BTL_IB_INLINE mca_pml_ib_request_t *mca_pml_ib_request_for(ompi_communicator_t *comm, void *item)
{
    mca_pml_ib_request_t *request = item;
    OBJ_RETAIN(comm);
    request->super.req_mpi_object.comm = comm;
    request->holders = 1;
    return request;
}

BTL_IB_INLINE mca_pml_ib_request_t *mca_pml_ib_request_new(ompi_communicator_t *comm)
{
    return mca_pml_ib_request_for(
        comm, mca_btl_ib_check_allocation(opal_free_list_get_st(&mca_pml_ib_requests)));
}

/* It is started. */
BTL_IB_INLINE mca_pml_ib_request_t *mca_pml_ib_bare_request_new(void)
{
    mca_pml_ib_request_t *request
        = mca_btl_ib_check_allocation(opal_free_list_get_st(&mca_pml_ib_bare_requests));
    request->super.req_complete = REQUEST_PENDING;
    request->holders = 2;
    return request;
}

/* With or without the lock. */
BTL_IB_INLINE void mca_pml_ib_set_buffer(mca_pml_ib_request_t *request, const void *buffer,
                                         size_t count, ompi_datatype_t *datatype, bool is_send)
{
    request->size = count * datatype->super.size;
    if (OPAL_LIKELY(datatype->super.flags & mca_pml_ib.plain_flag)) {
        request->data = (char *) ((uintptr_t) buffer + datatype->super.true_lb);
    } else {
        mca_pml_ib_prepare_convertor(request, buffer, count, datatype, is_send);
    }
}

/* The caller has the first step. */
BTL_IB_INLINE void mca_pml_ib_request_start(mca_pml_ib_request_t *request)
{
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    request->super.req_status._cancelled = false;
    request->steps = 1;
    ++request->holders;
}

/* Ends a transfer that has no other step. */
BTL_IB_INLINE void mca_pml_ib_complete(mca_pml_ib_request_t *request)
{
    /* With threads, a callback can be set at any moment. */
    if (OPAL_UNLIKELY(opal_using_threads() || NULL != request->super.req_complete_cb
                      || request->holds_more || 1 == request->holders)) {
        mca_pml_ib_complete_later(request);
        return;
    }
    --request->holders;
    (void) ompi_request_complete(&request->super, true);
}

BTL_IB_INLINE void mca_pml_ib_finish_step(mca_pml_ib_request_t *request)
{
    if (0 == --request->steps) {
        mca_pml_ib_complete(request);
    }
}

/* Without the lock or threads. Waits for a request whose peer is the core's. The count runs on
 * between calls, so that the other transports always get their turn. */
BTL_IB_INLINE void mca_pml_ib_poll_core(const ompi_request_t *request)
{
    enum {
        POLLS_PER_PROGRESS = 8
    };
    while (!REQUEST_COMPLETE(request)) {
        if (OPAL_LIKELY(0 != ++mca_pml_ib_polls % POLLS_PER_PROGRESS)) {
            (void) mca_pml_ib.core.progress();
        } else {
            opal_progress();
        }
    }
}

/* How much of a stream goes into a fragment with so much room. Few end within a number. */
static inline size_t mca_pml_ib_fragment_length(const mca_pml_ib_request_t *request, size_t room)
{
    return MIN(request->wanted - request->moved, room / 16 * 16);
}

/* Sets the status of a receive that has matched. Returns how much of the message it takes. */
BTL_IB_INLINE size_t mca_pml_ib_accept(mca_pml_ib_request_t *request, int source, int tag,
                                       uint64_t size)
{
    ompi_status_public_t *status = &request->super.req_status;
    if (OPAL_UNLIKELY(size > request->size)) {
        status->MPI_ERROR = MPI_ERR_TRUNCATE;
        size = request->size;
    }
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    return status->_ucount = size;
}

/* Gives a receive a message that has come whole. */
BTL_IB_INLINE void mca_pml_ib_fill(mca_pml_ib_request_t *request, int source, int tag,
                                   const char *data, size_t size)
{
    size = mca_pml_ib_accept(request, source, tag, size);
    if (OPAL_LIKELY(!request->needs_convertor)) {
        mca_btl_ib_copy(request->data, data, size);
    } else {
        mca_pml_ib_unpack(request, 0, data, size);
    }
}

#endif
