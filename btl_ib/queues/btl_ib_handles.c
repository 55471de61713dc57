#include "btl_ib/queues/btl_ib_handles.h"

#include "btl_ib/base/btl_ib_clock.h"
#include "btl_ib/queues/btl_ib_qp.h"

#include "opal/class/opal_hash_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A neighbour that does not answer ARP holds the caller up for a second. */
#define TIME_BETWEEN_TRIES (4 * BTL_IB_SECOND)

typedef struct {
    struct ibv_ah *handle;
    mca_btl_ib_time_t timed_out_at;
} entry_t;

static opal_hash_table_t handles;

void mca_btl_ib_handles_open(void)
{
    OBJ_CONSTRUCT(&handles, opal_hash_table_t);
    opal_hash_table_init(&handles, 32);
}

void mca_btl_ib_handles_close(void)
{
    void *key, *found, *node = NULL;
    size_t size;
    while (OPAL_SUCCESS
           == opal_hash_table_get_next_key_ptr(&handles, &key, &size, &found, node, &node)) {
        const entry_t *entry = found;
        if (NULL != entry->handle) {
            ibv_destroy_ah(entry->handle);
        }
        free(found);
    }
    OBJ_DESTRUCT(&handles);
}

struct ibv_ah *mca_btl_ib_handle_for(const mca_btl_ib_local_address_t *local,
                                     const mca_btl_ib_address_t *remote)
{
    struct ibv_ah_attr route = mca_btl_ib_route(local, remote);
    struct {
        uint16_t lid;
        uint8_t port, gid_index, gid[16];
    } key = {route.dlid, local->wire.port, route.grh.sgid_index, {0}};
    memcpy(key.gid, route.grh.dgid.raw, sizeof(key.gid));
    size_t size = route.is_global ? sizeof(key) : sizeof(key) - sizeof(key.gid);
    void *found = NULL;
    if (OPAL_SUCCESS != opal_hash_table_get_value_ptr(&handles, &key, size, &found)
        && (NULL == (found = calloc(1, sizeof(entry_t)))
            || OPAL_SUCCESS != opal_hash_table_set_value_ptr(&handles, &key, size, found))) {
        free(found);
        errno = ENOMEM;
        return NULL;
    }
    entry_t *entry = found;
    if (OPAL_LIKELY(NULL != entry->handle)) {
        return entry->handle;
    }
    if (0 != entry->timed_out_at && mca_btl_ib_now() - entry->timed_out_at < TIME_BETWEEN_TRIES) {
        errno = ETIMEDOUT;
        return NULL;
    }
    entry->handle = ibv_create_ah(mca_btl_ib_port_of(local)->device->pd, &route);
    entry->timed_out_at = NULL == entry->handle && ETIMEDOUT == errno ? mca_btl_ib_now() : 0;
    return entry->handle;
}
