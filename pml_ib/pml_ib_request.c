#include "pml_ib/pml_ib_request.h"

enum {
    CACHE_LINE = 64,
    PER_GROWTH = 64,
    LONGEST_NUMBER = 64,
};

opal_free_list_t mca_pml_ib_requests, mca_pml_ib_bare_requests;
mca_pml_ib_request_t *mca_pml_ib_spare_request;
unsigned mca_pml_ib_polls;
static opal_pointer_array_t by_id;

static int free_request(ompi_request_t **base);
static int free_bare(ompi_request_t **base);

static int cancel(ompi_request_t *base, int unused)
{
    (void) unused;
    mca_pml_ib_request_t *request = (mca_pml_ib_request_t *) base;
    PML_IB_LOCK();
    /* MPI lets a send, or a receive that has matched, complete instead. */
    if (PML_IB_MESSAGE == request->awaits) {
        mca_pml_ib_comm_t *comm = base->req_mpi_object.comm->c_pml_comm;
        uint64_t key = request->entry.key;
        mca_pml_ib_queues_remove(&comm->posted, &request->entry);
        comm->wildcards -= 0 != mca_pml_ib_pattern((int) (key >> 32), (int) key);
        request->awaits = PML_IB_NOTHING;
        base->req_status = ompi_status_empty;
        base->req_status._cancelled = true;
        mca_pml_ib_complete(request);
    }
    mca_pml_ib_leave();
    return OMPI_SUCCESS;
}

static void construct(mca_pml_ib_request_t *request)
{
    memset(&request->holders, 0, sizeof(*request) - offsetof(mca_pml_ib_request_t, holders));
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_free = free_request;
    request->super.req_cancel = cancel;
    OBJ_CONSTRUCT(&request->convertor, opal_convertor_t);
    int id = opal_pointer_array_add(&by_id, request);
    request->id = id;
    if (id < 0) {
        mca_btl_ib_out_of_memory();
    }
}

static void destruct(mca_pml_ib_request_t *request)
{
    OMPI_REQUEST_FINI(&request->super);
    OBJ_DESTRUCT(&request->convertor);
}

static OBJ_CLASS_INSTANCE(mca_pml_ib_request_t, ompi_request_t, construct, destruct);

static int make_bare(opal_free_list_item_t *item, void *unused)
{
    (void) unused;
    ompi_request_t *request = (ompi_request_t *) item;
    request->req_type = OMPI_REQUEST_NULL;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_free = free_bare;
    request->req_mpi_object.comm = NULL;
    return OPAL_SUCCESS;
}

/* It starts empty, so this cannot fail. */
static void open_list(opal_free_list_t *list, opal_free_list_item_init_fn_t prepare)
{
    OBJ_CONSTRUCT(list, opal_free_list_t);
    (void) opal_free_list_init(list, sizeof(mca_pml_ib_request_t), CACHE_LINE,
                               OBJ_CLASS(mca_pml_ib_request_t), 0, 0, 0, -1, PER_GROWTH, NULL, 0,
                               NULL, prepare, NULL);
}

void mca_pml_ib_requests_open(void)
{
    OBJ_CONSTRUCT(&by_id, opal_pointer_array_t);
    if (OPAL_SUCCESS != opal_pointer_array_init(&by_id, 0, INT_MAX, 64 * PER_GROWTH)) {
        mca_btl_ib_out_of_memory();
    }
    open_list(&mca_pml_ib_requests, NULL);
    open_list(&mca_pml_ib_bare_requests, make_bare);
    mca_pml_ib_spare_request
        = mca_btl_ib_check_allocation(opal_free_list_get_st(&mca_pml_ib_requests));
}

/* A transport may yet refer to a request that the program has left unfinished, so then all stay. */
void mca_pml_ib_requests_close(void)
{
    for (int id = 0; id < opal_pointer_array_get_size(&by_id); ++id) {
        const mca_pml_ib_request_t *request = mca_pml_ib_request_find(id);
        if (NULL != request && request->holders > 0) {
            return;
        }
    }
    opal_free_list_return_st(&mca_pml_ib_requests, &mca_pml_ib_spare_request->super.super);
    OBJ_DESTRUCT(&mca_pml_ib_requests);
    OBJ_DESTRUCT(&mca_pml_ib_bare_requests);
    OBJ_DESTRUCT(&by_id);
}

mca_pml_ib_request_t *mca_pml_ib_persistent_new(ompi_communicator_t *comm, int rank, int tag,
                                                mca_pml_base_send_mode_t mode)
{
    PML_IB_LOCK();
    mca_pml_ib_request_t *request = mca_pml_ib_request_new(comm);
    PML_IB_UNLOCK();
    OMPI_REQUEST_INIT(&request->super, true);
    request->super.req_start = mca_pml.pml_start;
    request->super.req_status = ompi_status_empty;
    request->holds_more = true;
    request->rank = rank;
    request->tag = tag;
    request->mode = mode;
    return request;
}

mca_pml_ib_request_t *mca_pml_ib_request_find(uint32_t id)
{
    return id < (uint32_t) opal_pointer_array_get_size(&by_id) ? by_id.addr[id] : NULL;
}

void mca_pml_ib_prepare_convertor(mca_pml_ib_request_t *request, const void *buffer, size_t count,
                                  ompi_datatype_t *datatype, bool is_send)
{
    request->data = NULL;
    if (0 == request->size) {
        return;
    }
    opal_convertor_t *convertor = &request->convertor;
    (void) (is_send ? opal_convertor_copy_and_prepare_for_send(
                ompi_mpi_local_convertor, &datatype->super, count, buffer, 0, convertor)
                    : opal_convertor_copy_and_prepare_for_recv(
                        ompi_mpi_local_convertor, &datatype->super, count, buffer, 0, convertor));
    if (mca_btl_ib_is_plain(convertor)) {
        opal_convertor_get_current_pointer(convertor, (void **) &request->data);
        opal_convertor_cleanup(convertor);
        return;
    }
    OBJ_RETAIN(datatype);
    request->datatype = datatype;
    request->needs_convertor = request->holds_more = true;
}

static size_t convert(mca_pml_ib_request_t *request, size_t offset, char *to, size_t size)
{
    (void) opal_convertor_set_position(&request->convertor, &offset);
    return mca_btl_ib_pack(&request->convertor, &(void *){to}, size);
}

size_t mca_pml_ib_pack(mca_pml_ib_request_t *request, size_t offset, char *to, size_t size)
{
    if (!request->needs_convertor || 0 == size) {
        mca_btl_ib_copy(to, (char *) ((uintptr_t) request->data + offset), size);
        return size;
    }
    size_t packed = convert(request, offset, to, size);
    if (OPAL_UNLIKELY(0 == packed)) {
        /* A receive that is too short ends within this number. */
        char number[LONGEST_NUMBER];
        packed = convert(request, offset, number, sizeof(number));
        packed = MIN(packed, size);
        memcpy(to, number, packed);
    }
    return packed;
}

void mca_pml_ib_unpack(mca_pml_ib_request_t *request, size_t offset, const char *from, size_t size)
{
    if (!request->needs_convertor || 0 == size) {
        mca_btl_ib_copy((char *) ((uintptr_t) request->data + offset), from, size);
        return;
    }
    struct iovec data = {(void *) from, size};
    uint32_t count = 1;
    /* Open MPI goes astray if it moves forwards from the middle of a number. */
    if (offset != request->convertor.bConverted && 0 != request->convertor.partial_length) {
        (void) opal_convertor_set_position(&request->convertor, &(size_t){0});
    }
    (void) opal_convertor_set_position(&request->convertor, &offset);
    (void) opal_convertor_unpack(&request->convertor, &data, &count, &size);
}

/* Releases the lock, since the last release of a communicator comes back to this component. */
__attribute__((noinline)) static void let_go_and_unlock(mca_pml_ib_request_t *request)
{
    if (0 != --request->holders) {
        PML_IB_UNLOCK();
        return;
    }
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    OMPI_REQUEST_FINI(&request->super);
    if (NULL == comm) {
        request->super.req_state = OMPI_REQUEST_ACTIVE;
        opal_free_list_return_st(&mca_pml_ib_bare_requests, &request->super.super);
        PML_IB_UNLOCK();
        return;
    }
    ompi_datatype_t *datatype = request->datatype;
    if (NULL != datatype) {
        opal_convertor_cleanup(&request->convertor);
    }
    request->datatype = NULL;
    request->needs_convertor = request->holds_more = false;
    request->super.req_persistent = false;
    request->super.req_complete_cb = NULL;
    opal_free_list_return_st(&mca_pml_ib_requests, &request->super.super);
    PML_IB_UNLOCK();
    if (NULL != datatype) {
        OBJ_RELEASE(datatype);
    }
    OBJ_RELEASE(comm);
}

__attribute__((noinline)) static int free_with_lock(mca_pml_ib_request_t *request)
{
    PML_IB_LOCK();
    let_go_and_unlock(request);
    return OMPI_SUCCESS;
}

/* Most requests hold nothing but their communicator, and are not the last that does. */
static int free_request(ompi_request_t **base)
{
    mca_pml_ib_request_t *request = (mca_pml_ib_request_t *) *base;
    *base = MPI_REQUEST_NULL;
    opal_object_t *comm = (opal_object_t *) request->super.req_mpi_object.comm;
    if (OPAL_UNLIKELY(opal_using_threads() || request->holds_more || 1 != request->holders
                      || 1 == comm->obj_reference_count
                      || MPI_UNDEFINED != request->super.req_f_to_c_index)) {
        return free_with_lock(request);
    }
    (void) opal_obj_update(comm, -1);
    request->holders = 0;
    opal_free_list_return_st(&mca_pml_ib_requests, &request->super.super);
    return OMPI_SUCCESS;
}

static int free_bare(ompi_request_t **base)
{
    mca_pml_ib_request_t *request = (mca_pml_ib_request_t *) *base;
    *base = MPI_REQUEST_NULL;
    if (OPAL_UNLIKELY(opal_using_threads() || 1 != request->holders
                      || MPI_UNDEFINED != request->super.req_f_to_c_index)) {
        return free_with_lock(request);
    }
    request->holders = 0;
    opal_free_list_return_st(&mca_pml_ib_bare_requests, &request->super.super);
    return OMPI_SUCCESS;
}

static void run_completion(mca_pml_ib_task_t *task)
{
    mca_pml_ib_request_t *request = PML_IB_OWNER(task, mca_pml_ib_request_t, task);
    mca_btl_base_registration_handle_t *handle = request->handle;
    void *bsend_copy = request->bsend_copy;
    request->handle = NULL;
    request->bsend_copy = NULL;
    PML_IB_UNLOCK();
    if (NULL != handle) {
        mca_bml_base_deregister_mem(request->peer->btl, handle);
    }
    if (NULL != bsend_copy) {
        mca_pml_ib_bsend_free(request->super.req_mpi_object.comm, bsend_copy);
    }
    (void) ompi_request_complete(&request->super, true);
    PML_IB_LOCK();
    let_go_and_unlock(request);
    PML_IB_LOCK();
}

void mca_pml_ib_complete_later(mca_pml_ib_request_t *request)
{
    mca_pml_ib_add_task(&request->task, run_completion);
}

int mca_pml_ib_wait(mca_pml_ib_request_t *request, bool is_on_core, ompi_status_public_t *status)
{
    ompi_request_t *base = &request->super;
    if (is_on_core && !opal_using_threads()) {
        mca_pml_ib_poll_core(base);
    }
    int error = ompi_request_wait(&base, status);
    if (OPAL_UNLIKELY(MPI_REQUEST_NULL != base)) {
        (void) ompi_request_free(&base); /* it has failed */
    }
    return error;
}
