#include "btl_ib/queues/btl_ib_handles.h"

#include "btl_ib/queues/btl_ib_qp.h"

#include "opal/class/opal_hash_table.h"

#include <errno.h>
#include <string.h>

static opal_hash_table_t handles;

void mca_btl_ib_handles_open(void)
{
    OBJ_CONSTRUCT(&handles, opal_hash_table_t);
    opal_hash_table_init(&handles, 32);
}

void mca_btl_ib_handles_close(void)
{
    void *key, *handle, *node = NULL;
    size_t size;
    while (OPAL_SUCCESS
           == opal_hash_table_get_next_key_ptr(&handles, &key, &size, &handle, node, &node)) {
        ibv_destroy_ah(handle);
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
    void *handle = NULL;
    if (OPAL_SUCCESS == opal_hash_table_get_value_ptr(&handles, &key, size, &handle)) {
        return handle;
    }
    handle = ibv_create_ah(mca_btl_ib_port_of(local)->device->pd, &route);
    if (NULL != handle
        && OPAL_SUCCESS != opal_hash_table_set_value_ptr(&handles, &key, size, handle)) {
        ibv_destroy_ah(handle);
        errno = ENOMEM;
        return NULL;
    }
    return handle;
}
