#include "pml_ib/pml_ib_comm.h"

#include "opal/class/opal_hash_table.h"

enum {
    FIRST_NAMES = 16,
    /* A BTL's number or the size of two halves, and the envelope. */
    EAGER_HEADER = sizeof(uint32_t) + sizeof(mca_pml_ib_envelope_t),
};

mca_pml_ib_comm_t *mca_pml_ib_comms[PML_IB_LONG_NAME + 1];
static opal_hash_table_t by_name;

void mca_pml_ib_comms_open(void)
{
    OBJ_CONSTRUCT(&by_name, opal_hash_table_t);
    if (OPAL_SUCCESS != opal_hash_table_init(&by_name, FIRST_NAMES)) {
        mca_btl_ib_out_of_memory();
    }
}

void mca_pml_ib_comms_close(void)
{
    OBJ_DESTRUCT(&by_name);
    /* Most of the table's pages have never been written, and need not be now. */
    for (int context = 0; context < PML_IB_LONG_NAME; ++context) {
        if (NULL != mca_pml_ib_comms[context]) {
            mca_pml_ib_comms[context] = NULL;
        }
    }
}

mca_pml_ib_comm_t *mca_pml_ib_comm_create(ompi_communicator_t *ompi)
{
    uint32_t size = ompi->c_remote_group->grp_proc_count;
    mca_pml_ib_comm_t *comm
        = mca_btl_ib_check_allocation(calloc(1, sizeof(*comm) + size * sizeof(*comm->peers)));
    int index = mca_pml_ib_name_of(ompi, &comm->name);
    comm->envelope.source = ompi_comm_rank(ompi);
    comm->envelope.context = index >= 0 ? index : PML_IB_LONG_NAME;
    comm->size = size;
    comm->ompi = ompi;
    TAILQ_INIT(&comm->arrivals);
    mca_pml_ib_queues_open(&comm->posted);
    mca_pml_ib_queues_open(&comm->unexpected);
    mca_pml_ib_queues_open(&comm->overtakers);
    if (index >= 0) {
        mca_pml_ib_comms[index] = comm;
    } else if (OPAL_SUCCESS
               != opal_hash_table_set_value_ptr(&by_name, &comm->name, sizeof(comm->name), comm)) {
        mca_btl_ib_out_of_memory();
    }
    return comm;
}

static bool is_held(const ompi_communicator_t *ompi)
{
    return ((const opal_object_t *) ompi)->obj_reference_count > 1;
}

void mca_pml_ib_comm_destroy(mca_pml_ib_comm_t *comm)
{
    if (PML_IB_LONG_NAME != comm->envelope.context) {
        mca_pml_ib_comms[comm->envelope.context] = NULL;
    } else if (!mca_pml_ib.is_closed) {
        (void) opal_hash_table_remove_value_ptr(&by_name, &comm->name, sizeof(comm->name));
    }
    /* MPI_Finalize ends the world even if a request that the program has freed still holds it. In a
     * session that goes on, that transfer may yet come back for its peer. */
    if (is_held(comm->ompi)) {
        return;
    }
    for (uint32_t rank = 0; rank < comm->size; ++rank) {
        if (NULL != comm->peers[rank]) {
            free(comm->peers[rank]->halves);
            free(comm->peers[rank]);
        }
    }
    mca_pml_ib_queues_close(&comm->posted);
    mca_pml_ib_queues_close(&comm->unexpected);
    mca_pml_ib_queues_close(&comm->overtakers);
    free(comm);
}

mca_pml_ib_comm_t *mca_pml_ib_comm_named(const mca_pml_ib_long_name_t *name)
{
    void *comm = NULL;
    (void) opal_hash_table_get_value_ptr(&by_name, name, sizeof(*name), &comm);
    return comm;
}

size_t mca_pml_ib_write_envelope(const mca_pml_ib_comm_t *comm, int tag, char *to)
{
    mca_pml_ib_envelope_t envelope = comm->envelope;
    envelope.tag = tag;
    memcpy(to, &envelope, sizeof(envelope));
    if (OPAL_LIKELY(PML_IB_LONG_NAME != envelope.context)) {
        return sizeof(envelope);
    }
    memcpy(to + sizeof(envelope), &comm->name, sizeof(comm->name));
    return sizeof(envelope) + sizeof(comm->name);
}

mca_pml_ib_peer_t *mca_pml_ib_peer_create(mca_pml_ib_comm_t *comm, int rank)
{
    mca_pml_ib_peer_t *peer = mca_btl_ib_check_allocation(calloc(1, sizeof(*peer)));
    peer->comm = comm;
    peer->rank = rank;
    STAILQ_INIT(&peer->streams);
    STAILQ_INIT(&peer->outbox);
    return comm->peers[rank] = peer;
}

void mca_pml_ib_set_paused(mca_pml_ib_peer_t *peer, bool is_paused)
{
    peer->is_paused = is_paused;
    if (is_paused || NULL == peer->btl || PML_IB_LONG_NAME == peer->comm->envelope.context) {
        peer->short_limit = 0;
    } else if (NULL != peer->endpoint) {
        peer->short_limit = peer->eager_limit + 1;
    } else {
        peer->short_limit = NULL != peer->btl->btl->btl_sendi
                                ? MIN(peer->eager_limit, PML_IB_SHORT_ON_BTL) + 1
                                : 0;
    }
}

/* The BML's choice stands, so btl and btl_ib_exclusivity mean what they do under ob1. */
bool mca_pml_ib_find_route(mca_pml_ib_peer_t *peer)
{
    /* Open MPI makes a peer's proc and endpoint at first use, and reads them without a lock. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    PML_IB_UNLOCK();
    pthread_mutex_lock(&asking);
    ompi_proc_t *proc = ompi_comm_peer_lookup(peer->comm->ompi, peer->rank);
    mca_bml_base_endpoint_t *btls = mca_bml_base_get_endpoint(proc);
    pthread_mutex_unlock(&asking);
    if (proc->super.proc_arch != opal_proc_local_get()->proc_arch) {
        mca_btl_ib_give_up("has a peer of another architecture, which pml ib does not serve. Use "
                           "--mca pml ob1.");
    }
    mca_bml_base_btl_t *btl = NULL != btls && mca_bml_base_btl_array_get_size(&btls->btl_eager) > 0
                                  ? mca_bml_base_btl_array_get_index(&btls->btl_eager, 0)
                                  : NULL;
    bool by_core = NULL != btl && NULL != mca_pml_ib.core.endpoint_get
                   && 0 == strcmp(btl->btl->btl_component->btl_version.mca_component_name, "ib");
    mca_btl_ib_endpoint_t *endpoint
        = by_core ? mca_pml_ib.core.endpoint_get(proc->super.proc_name) : NULL;
    PML_IB_LOCK();
    if (NULL == btl || NULL != peer->btl) {
        return NULL != btl;
    }
    size_t header = EAGER_HEADER;
    header += PML_IB_LONG_NAME == peer->comm->envelope.context ? sizeof(peer->comm->name) : 0;
    peer->endpoint = endpoint;
    peer->btl = btl;
    peer->btls = btls;
    peer->is_local = OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags);
    peer->longest_message = btls->btl_max_send_size;
    if (NULL != endpoint) {
        peer->longest_message = MIN(peer->longest_message, mca_pml_ib.core.max_message(endpoint));
    }
    peer->eager_limit = MAX(MIN(btl->btl->btl_eager_limit, peer->longest_message), header) - header;
    mca_pml_ib_set_paused(peer, peer->is_paused);
    return true;
}
