#include "pml_ib/pml_ib_receive.h"

#include "pml_ib/pml_ib_unexpected.h"

#include "ompi/message/message.h"

BTL_IB_INLINE void post(mca_pml_ib_request_t *request, mca_pml_ib_comm_t *comm, int source, int tag)
{
    request->awaits = PML_IB_MESSAGE;
    request->order = comm->posts++;
    request->entry.key = mca_pml_ib_key(source, tag);
    if (OPAL_UNLIKELY(MPI_ANY_SOURCE == source || MPI_ANY_TAG == tag)) {
        ++comm->wildcards;
    }
    mca_pml_ib_queues_append(&comm->posted, &request->entry);
}

BTL_IB_INLINE void match_or_post(mca_pml_ib_request_t *request, int source, int tag)
{
    mca_pml_ib_comm_t *comm = request->super.req_mpi_object.comm->c_pml_comm;
    mca_pml_ib_request_start(request);
    if (!mca_pml_ib_take_unexpected(request, comm, source, tag)) {
        post(request, comm, source, tag);
    }
}

__attribute__((noinline)) static int irecv_any(void *buffer, size_t count,
                                               ompi_datatype_t *datatype, int source, int tag,
                                               ompi_communicator_t *comm, ompi_request_t **result)
{
    PML_IB_LOCK();
    mca_pml_ib_request_t *request = mca_pml_ib_request_new(comm);
    *result = &request->super;
    mca_pml_ib_set_buffer(request, buffer, count, datatype, false);
    match_or_post(request, source, tag);
    mca_pml_ib_leave();
    return OMPI_SUCCESS;
}

/* Whether a receive can be posted without the lock, a convertor or a search. */
BTL_IB_INLINE bool is_simple(const mca_pml_ib_comm_t *comm, const ompi_datatype_t *datatype)
{
    return !opal_using_threads() && TAILQ_EMPTY(&comm->arrivals)
           && (datatype->super.flags & mca_pml_ib.plain_flag);
}

BTL_IB_INLINE void post_simply(mca_pml_ib_request_t *request, void *buffer, size_t count,
                               const ompi_datatype_t *datatype, int source, int tag,
                               mca_pml_ib_comm_t *comm)
{
    request->data = (char *) ((uintptr_t) buffer + datatype->super.true_lb);
    request->size = count * datatype->super.size;
    mca_pml_ib_request_start(request);
    post(request, comm, source, tag);
}

int mca_pml_ib_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                     ompi_communicator_t *ompi, ompi_request_t **result)
{
    mca_pml_ib_comm_t *comm = ompi->c_pml_comm;
    void *item;
    if (OPAL_UNLIKELY(!is_simple(comm, datatype)
                      || NULL == (item = opal_lifo_pop_st(&mca_pml_ib_requests.super)))) {
        return irecv_any(buffer, count, datatype, source, tag, ompi, result);
    }
    *result = item;
    post_simply(mca_pml_ib_request_for(ompi, item), buffer, count, datatype, source, tag, comm);
    return OMPI_SUCCESS;
}

__attribute__((noinline)) static int receive_and_wait(void *buffer, size_t count,
                                                      ompi_datatype_t *datatype, int source,
                                                      int tag, ompi_communicator_t *comm,
                                                      ompi_status_public_t *status)
{
    const mca_pml_ib_peer_t *peer = MPI_ANY_SOURCE != source && !opal_using_threads()
                                        ? comm->c_pml_comm->peers[source]
                                        : NULL;
    ompi_request_t *request;
    (void) mca_pml_ib_irecv(buffer, count, datatype, source, tag, comm, &request);
    return mca_pml_ib_wait((mca_pml_ib_request_t *) request, NULL != peer && NULL != peer->endpoint,
                           status);
}

int mca_pml_ib_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int source, int tag,
                    ompi_communicator_t *ompi, ompi_status_public_t *status)
{
    mca_pml_ib_comm_t *comm = ompi->c_pml_comm;
    mca_pml_ib_request_t *request;
    if (OPAL_UNLIKELY(!is_simple(comm, datatype) || MPI_ANY_SOURCE == source
                      || NULL == comm->peers[source] || NULL == comm->peers[source]->endpoint
                      || NULL == (request = mca_pml_ib_spare_request))) {
        return receive_and_wait(buffer, count, datatype, source, tag, ompi, status);
    }
    /* The call itself keeps the communicator, so the request need not. */
    mca_pml_ib_spare_request = NULL;
    request->holders = 1;
    post_simply(request, buffer, count, datatype, source, tag, comm);
    mca_pml_ib_poll_core(&request->super);
    request->holders = 0;
    mca_pml_ib_spare_request = request;
    if (MPI_STATUS_IGNORE != status) {
        OMPI_COPY_STATUS(status, request->super.req_status, false);
    }
    return request->super.req_status.MPI_ERROR;
}

int mca_pml_ib_irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int source,
                          int tag, ompi_communicator_t *comm, ompi_request_t **result)
{
    mca_pml_ib_request_t *request = mca_pml_ib_persistent_new(comm, source, tag, PML_IB_RECEIVE);
    mca_pml_ib_set_buffer(request, buffer, count, datatype, false);
    *result = &request->super;
    return OMPI_SUCCESS;
}

void mca_pml_ib_start_receive(mca_pml_ib_request_t *request)
{
    PML_IB_LOCK();
    match_or_post(request, request->rank, request->tag);
    mca_pml_ib_leave();
}

/* Without the lock. With `claimed`, it takes the message that it finds. */
static bool look(int source, int tag, ompi_communicator_t *comm, ompi_message_t **claimed,
                 ompi_status_public_t *status)
{
    PML_IB_LOCK();
    mca_pml_ib_message_t *message = mca_pml_ib_find_unexpected(comm->c_pml_comm, source, tag);
    if (NULL == message) {
        PML_IB_UNLOCK();
        opal_progress();
        return false;
    }
    const mca_pml_ib_arrival_t *arrival = &message->arrival;
    if (MPI_STATUS_IGNORE != status) {
        status->MPI_SOURCE = arrival->envelope.source;
        status->MPI_TAG = arrival->envelope.tag;
        status->_ucount = arrival->offer.size;
        status->_cancelled = false;
    }
    if (NULL != claimed) {
        mca_pml_ib_claim(comm->c_pml_comm, message);
        OBJ_RETAIN(comm);
        *claimed = mca_btl_ib_check_allocation(opal_free_list_get_st(&ompi_message_free_list));
        (*claimed)->comm = comm;
        (*claimed)->req_ptr = message;
        (*claimed)->peer = arrival->envelope.source;
        (*claimed)->count = arrival->offer.size;
    }
    mca_pml_ib_leave();
    return true;
}

int mca_pml_ib_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
                       ompi_message_t **message, ompi_status_public_t *status)
{
    *message = MPI_MESSAGE_NULL;
    *found = look(source, tag, comm, message, status);
    return OMPI_SUCCESS;
}

int mca_pml_ib_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                      ompi_status_public_t *status)
{
    OBJ_RETAIN(comm); /* another thread may free it meanwhile */
    while (!look(source, tag, comm, message, status)) {
    }
    OBJ_RELEASE(comm);
    return OMPI_SUCCESS;
}

int mca_pml_ib_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
                      ompi_status_public_t *status)
{
    *found = look(source, tag, comm, NULL, status);
    return OMPI_SUCCESS;
}

int mca_pml_ib_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return mca_pml_ib_mprobe(source, tag, comm, NULL, status);
}

/* ompi_message_return would need the 128-bit atomics of Open MPI's own build. Our lock does. */
static void free_handle(ompi_message_t *handle)
{
    if (MPI_UNDEFINED != handle->m_f_to_c_index) {
        (void) opal_pointer_array_set_item(&ompi_message_f_to_c_table, handle->m_f_to_c_index,
                                           NULL);
        handle->m_f_to_c_index = MPI_UNDEFINED;
    }
    opal_free_list_return_st(&ompi_message_free_list, &handle->super);
}

int mca_pml_ib_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                      ompi_message_t **claimed, ompi_request_t **result)
{
    ompi_communicator_t *comm = (*claimed)->comm;
    mca_pml_ib_message_t *message = (*claimed)->req_ptr;
    PML_IB_LOCK();
    mca_pml_ib_request_t *request = mca_pml_ib_request_new(comm);
    mca_pml_ib_set_buffer(request, buffer, count, datatype, false);
    mca_pml_ib_request_start(request);
    mca_pml_ib_deliver(request, comm->c_pml_comm, &message->arrival);
    mca_pml_ib_message_free(message);
    free_handle(*claimed);
    mca_pml_ib_leave();
    OBJ_RELEASE(comm);
    *claimed = MPI_MESSAGE_NULL;
    *result = &request->super;
    return OMPI_SUCCESS;
}

int mca_pml_ib_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
                     ompi_message_t **claimed, ompi_status_public_t *status)
{
    ompi_request_t *request;
    (void) mca_pml_ib_imrecv(buffer, count, datatype, claimed, &request);
    return mca_pml_ib_wait((mca_pml_ib_request_t *) request, false, status);
}
