#include "pml_ib/pml_ib_send.h"

#include "pml_ib/pml_ib_btl_route.h"
#include "pml_ib/pml_ib_core_route.h"
#include "pml_ib/pml_ib_rendezvous.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Each refusal of buffer space polls once, which may end an earlier buffered send. */
    BSEND_TRIES = 16,
    PATIENCE_SECONDS = 10,
};

static void start(mca_pml_ib_request_t *request, int tag)
{
    ompi_status_public_t *status = &request->super.req_status;
    mca_pml_ib_request_start(request);
    status->MPI_SOURCE = request->peer->comm->envelope.source;
    status->MPI_TAG = tag;
    status->_ucount = request->size;
}

/* Releases the lock meanwhile. */
static void send_or_offer(mca_pml_ib_request_t *request, int tag, bool is_synchronous)
{
    mca_pml_ib_peer_t *peer = request->peer;
    start(request, tag);
    request->out.header_size = mca_pml_ib_write_envelope(peer->comm, tag, request->out.header);
    /* What has been sent will all arrive, whatever the receiver says meanwhile. */
    bool has_room
        = !peer->is_paused
          && MAX(peer->waiting_bytes, peer->unpolled_bytes) <= mca_pml_ib.unexpected_limit;
    /* Two packets cost less than to pin both buffers and wait for a read. */
    bool may_halve = NULL != peer->endpoint && !request->needs_convertor;
    bool is_eager = !is_synchronous && request->size <= (size_t) peer->eager_limit << may_halve;
    request->is_held_back = is_eager && !has_room;
    if (!is_eager || !has_room) {
        mca_pml_ib_offer(
            request, has_room && request->size + sizeof(mca_pml_ib_offer_t) <= peer->eager_limit);
        return;
    }
    request->out.kind = PML_IB_EAGER;
    request->out.data_size = request->size;
    if (request->size > peer->eager_limit) {
        mca_pml_ib_core_send_halves(request);
    } else if (NULL == peer->endpoint) {
        mca_pml_ib_btl_send(request);
    } else if (!mca_pml_ib_core_send_eager(request)) {
        return;
    }
    mca_pml_ib_finish_step(request);
}

/* A copy goes by a request of its own, which the program never sees. Releases the lock meanwhile.
 */
static int send_buffered(mca_pml_ib_request_t *request, int tag)
{
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    char *copy = NULL;
    PML_IB_UNLOCK();
    for (int i = 0; i < BSEND_TRIES && NULL == copy && request->size > 0; ++i) {
        copy = mca_pml_ib_bsend_alloc(comm, request->size);
    }
    if (NULL != copy) {
        (void) mca_pml_ib_pack(request, 0, copy, request->size);
    }
    PML_IB_LOCK();
    if (NULL == copy && request->size > 0) {
        return MPI_ERR_BUFFER;
    }
    mca_pml_ib_request_t *carrier = mca_pml_ib_request_new(comm);
    carrier->peer = request->peer;
    carrier->data = carrier->bsend_copy = copy;
    carrier->size = request->size;
    carrier->holders = 0;
    send_or_offer(carrier, tag, false);
    start(request, tag);
    mca_pml_ib_complete(request);
    return OMPI_SUCCESS;
}

/* Releases the lock meanwhile. */
static int send_in_mode(mca_pml_ib_request_t *request, int rank, int tag,
                        mca_pml_base_send_mode_t mode)
{
    request->peer = mca_pml_ib_peer(request->super.req_mpi_object.comm->c_pml_comm, rank);
    if (OPAL_UNLIKELY(NULL == request->peer->btl) && !mca_pml_ib_find_route(request->peer)) {
        return OMPI_ERR_UNREACH;
    }
    if (OPAL_UNLIKELY(MCA_PML_BASE_SEND_BUFFERED == mode)) {
        return send_buffered(request, tag);
    }
    send_or_offer(request, tag, MCA_PML_BASE_SEND_SYNCHRONOUS == mode);
    return OMPI_SUCCESS;
}

__attribute__((noinline)) static int isend_any(const void *buffer, size_t count,
                                               ompi_datatype_t *datatype, int rank, int tag,
                                               mca_pml_base_send_mode_t mode,
                                               ompi_communicator_t *comm, ompi_request_t **result)
{
    PML_IB_LOCK();
    mca_pml_ib_request_t *request = mca_pml_ib_request_new(comm);
    mca_pml_ib_set_buffer(request, buffer, count, datatype, true);
    int error = send_in_mode(request, rank, tag, mode);
    mca_pml_ib_leave();
    *result = &request->super;
    if (OPAL_UNLIKELY(OMPI_SUCCESS != error)) {
        (void) ompi_request_free(result);
    }
    return error;
}

/* The shortest ways out, for a contiguous eager message. They release the lock. Each calls as
 * little as it can, and the next only as its last act, so that few registers have to be saved. */

BTL_IB_INLINE int send_now(const mca_pml_ib_peer_t *peer, int tag, const char *data, size_t size,
                           char *message)
{
    mca_pml_ib_write_eager(message, peer->comm, tag, data, size);
    mca_pml_ib.core.commit(peer->endpoint, BTL_IB_MATCHING_TAGS + PML_IB_EAGER,
                           sizeof(mca_pml_ib_envelope_t) + size);
    PML_IB_UNLOCK();
    return OMPI_SUCCESS;
}

__attribute__((noinline)) static int send_in_batch(const mca_pml_ib_peer_t *peer, int tag,
                                                   const char *data, size_t size,
                                                   ompi_request_t **result,
                                                   mca_btl_ib_message_t *batch)
{
    mca_pml_ib_request_t *request = mca_pml_ib_bare_request_new();
    *result = &request->super;
    mca_pml_ib_write_eager(
        mca_pml_ib_join_batch(request, batch, sizeof(mca_pml_ib_envelope_t) + size), peer->comm,
        tag, data, size);
    PML_IB_UNLOCK();
    return OMPI_SUCCESS;
}

__attribute__((noinline)) static int send_in_slot(const mca_pml_ib_peer_t *peer, int tag,
                                                  const char *data, size_t size, char *message)
{
    return send_now(peer, tag, data, size, message);
}

/* When there is no inline slot or batch at hand. */
__attribute__((noinline)) static int find_room(mca_pml_ib_peer_t *peer, int tag, const char *data,
                                               size_t size, ompi_request_t **result)
{
    mca_btl_ib_endpoint_t *endpoint = peer->endpoint;
    size_t length = sizeof(mca_pml_ib_envelope_t) + size;
    if (NULL != endpoint) {
        char *message = mca_pml_ib.core.reserve_buffer(endpoint, length);
        if (NULL != message) {
            return send_now(peer, tag, data, size, message);
        }
        if (length <= BTL_IB_LONGEST_IN_BATCH) {
            return send_in_batch(peer, tag, data, size, result, mca_pml_ib_start_batch(endpoint));
        }
    }
    PML_IB_UNLOCK();
    if (NULL == endpoint && !opal_using_threads()
        && mca_pml_ib_btl_send_short(peer, tag, data, size)) {
        return OMPI_SUCCESS;
    }
    return isend_any(data, size, MPI_BYTE, peer->rank, tag, MCA_PML_BASE_SEND_STANDARD,
                     peer->comm->ompi, result);
}

/* A message that goes at once needs no request of its own. */
BTL_IB_INLINE int isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                        int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                        ompi_request_t **result)
{
    if (OPAL_UNLIKELY(mode < MCA_PML_BASE_SEND_READY
                      || !(datatype->super.flags & mca_pml_ib.plain_flag)
                      || !mca_btl_ib_try_lock(&mca_pml_ib.core))) {
        return isend_any(buffer, count, datatype, rank, tag, mode, comm, result);
    }
    mca_pml_ib_peer_t *peer = comm->c_pml_comm->peers[rank];
    size_t size = count * datatype->super.size, length = sizeof(mca_pml_ib_envelope_t) + size;
    if (OPAL_UNLIKELY(NULL == peer || size >= peer->short_limit)) {
        PML_IB_UNLOCK();
        return isend_any(buffer, count, datatype, rank, tag, mode, comm, result);
    }
    const char *data = (const char *) ((uintptr_t) buffer + datatype->super.true_lb);
    if (OPAL_LIKELY(NULL != peer->endpoint)) {
        mca_btl_ib_message_t *batch = mca_btl_ib_open_batch(peer->endpoint, length);
        if (NULL != batch) {
            return send_in_batch(peer, tag, data, size, result, batch);
        }
        const mca_btl_ib_slot_t *slot = (const mca_btl_ib_slot_t *) peer->endpoint;
        if (length < slot->limit) {
            *result = &ompi_request_empty;
            return send_in_slot(peer, tag, data, size, slot->message);
        }
    }
    *result = &ompi_request_empty;
    return find_room(peer, tag, data, size, result);
}

int mca_pml_ib_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                     ompi_request_t **result)
{
    return isend(buffer, count, datatype, rank, tag, mode, comm, result);
}

/* A program that counts on more buffering than MPI promises would stop here without a word. */
BTL_IB_COLD static void wait_while_paused(const ompi_request_t *request, int rank)
{
    static atomic_bool has_told;
    for (time_t since = time(NULL); !REQUEST_COMPLETE(request) && !has_told; opal_progress()) {
        if (time(NULL) - since > PATIENCE_SECONDS && !atomic_exchange(&has_told, true)) {
            dprintf(
                STDERR_FILENO,
                "btl/ib: host %s rank %u waits in MPI_Send, because rank %d of its communicator "
                "holds too many of its messages that no receive has matched. If that rank waits "
                "too, raise pml_ib_unexpected_limit.\n",
                opal_process_info.nodename, OPAL_PROC_MY_NAME.vpid, rank);
        }
    }
}

__attribute__((noinline)) static int wait_for_send(ompi_request_t *request,
                                                   const ompi_communicator_t *comm, int rank)
{
    const mca_pml_ib_peer_t *peer = comm->c_pml_comm->peers[rank];
    if (OPAL_UNLIKELY(((mca_pml_ib_request_t *) request)->is_held_back)) {
        wait_while_paused(request, rank);
    }
    return mca_pml_ib_wait((mca_pml_ib_request_t *) request, NULL != peer->endpoint,
                           MPI_STATUS_IGNORE);
}

int mca_pml_ib_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    ompi_request_t *request;
    int error = isend(buffer, count, datatype, rank, tag, mode, comm, &request);
    return OPAL_LIKELY(&ompi_request_empty == request) || OMPI_SUCCESS != error
               ? error
               : wait_for_send(request, comm, rank);
}

int mca_pml_ib_isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
                          int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                          ompi_request_t **result)
{
    mca_pml_ib_request_t *request = mca_pml_ib_persistent_new(comm, rank, tag, mode);
    mca_pml_ib_set_buffer(request, buffer, count, datatype, true);
    *result = &request->super;
    return OMPI_SUCCESS;
}

int mca_pml_ib_start_send(mca_pml_ib_request_t *request)
{
    PML_IB_LOCK();
    int error = send_in_mode(request, request->rank, request->tag, request->mode);
    mca_pml_ib_leave();
    return error;
}
