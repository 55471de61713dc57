#include "btl_ib/connect/btl_ib_peer.h"

#include "opal/class/opal_hash_table.h"

#include <stdlib.h>
#include <string.h>

mca_btl_ib_peer_t *mca_btl_ib_peers;
static opal_hash_table_t by_name;

void mca_btl_ib_peers_open(void)
{
    OBJ_CONSTRUCT(&by_name, opal_hash_table_t);
    opal_hash_table_init(&by_name, 32);
}

void mca_btl_ib_peers_close(void)
{
    while (NULL != mca_btl_ib_peers) {
        mca_btl_ib_peer_t *peer = mca_btl_ib_peers;
        mca_btl_ib_peers = peer->next;
        free(peer->liveness);
        free(peer->addresses);
        free(peer);
    }
    OBJ_DESTRUCT(&by_name);
}

static uint64_t key_of(opal_process_name_t name)
{
    return (uint64_t) name.jobid << 32 | name.vpid;
}

bool mca_btl_ib_leads(const mca_btl_ib_peer_t *peer)
{
    return key_of(OPAL_PROC_MY_NAME) <= key_of(peer->name);
}

mca_btl_ib_peer_t *mca_btl_ib_peer_find(opal_process_name_t name)
{
    void *found = NULL;
    (void) opal_hash_table_get_value_uint64(&by_name, key_of(name), &found);
    return found;
}

mca_btl_ib_peer_t *mca_btl_ib_peer_get(opal_process_name_t name)
{
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_find(name);
    if (NULL != peer) {
        return peer;
    }
    peer = calloc(1, sizeof(*peer));
    if (NULL == peer
        || OPAL_SUCCESS != opal_hash_table_set_value_uint64(&by_name, key_of(name), peer)) {
        free(peer);
        return NULL;
    }
    peer->name = name;
    for (int i = 0; i < BTL_IB_LANES; ++i) {
        peer->lanes[i] = (mca_btl_ib_lane_t){.peer = peer, .index = i};
        if (i < BTL_IB_LANE_NOTICE) {
            peer->served[i] = peer->lanes[i];
        }
    }
    peer->next = mca_btl_ib_peers;
    return mca_btl_ib_peers = peer;
}

static void pair_with(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record)
{
    mca_btl_ib_address_t ours[BTL_IB_MAX_ADDRESSES];
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        ours[i] = mca_btl_ib_fabric.addresses[i].wire;
    }
    mca_btl_ib_pair(ours, mca_btl_ib_fabric.address_count, record->addresses, record->address_count,
                    mca_btl_ib_leads(peer), &peer->pairing);
    for (int i = 0; i < peer->pairing.path_count; ++i) {
        mca_btl_ib_path_t path = peer->pairing.paths[i];
        if (record->addresses[path.remote].flags & BTL_IB_ADDRESS_ANCHOR) {
            peer->anchor_paths |= 1U << i;
        }
        if ((record->addresses[path.remote].flags & BTL_IB_ADDRESS_ATOMICS)
            && mca_btl_ib_has_atomics(&mca_btl_ib_fabric.devices[ours[path.local].device])) {
            peer->atomic_paths |= 1U << i;
        }
    }
}

bool mca_btl_ib_peer_describe(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record)
{
    mca_btl_ib_address_t *addresses = calloc(record->address_count + 1, sizeof(*addresses));
    if (NULL == addresses) {
        return false;
    }
    memcpy(addresses, record->addresses, record->address_count * sizeof(*addresses));
    peer->looked_up = true;
    peer->tcp = record->tcp;
    peer->addresses = addresses;
    peer->token = record->token;
    peer->buffer_size = record->buffer_size;
    peer->several_adapters = record->several_adapters;
    memcpy(peer->host, record->host, sizeof(peer->host));
    pair_with(peer, record);
    return true;
}

int mca_btl_ib_path_index(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    const mca_btl_ib_pairing_t *pairing = &peer->pairing;
    for (int i = 0; i < pairing->path_count; ++i) {
        if (path.local == pairing->paths[i].local && path.remote == pairing->paths[i].remote) {
            return i;
        }
    }
    return -1;
}

void mca_btl_ib_append_peer(mca_btl_ib_text_t *text, const mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_append(text, "rank %u%s on host %s", peer->name.vpid,
                      OPAL_PROC_MY_NAME.jobid == peer->name.jobid ? "" : " of another job",
                      NULL != peer->addresses ? peer->host : "(unknown)");
}
