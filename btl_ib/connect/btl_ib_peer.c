/* The table of peers, and what concerns all lanes of one. */
#include "btl_ib/connect/btl_ib_method.h"

#include <stdlib.h>
#include <string.h>

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

static uint64_t key_of(opal_process_name_t name)
{
    return (uint64_t) name.jobid << 32 | name.vpid;
}

bool mca_btl_ib_leads(const mca_btl_ib_peer_t *peer)
{
    return key_of(OPAL_PROC_MY_NAME) <= key_of(peer->name);
}

mca_btl_ib_peer_t *mca_btl_ib_peer_find(opal_process_name_t name, bool create)
{
    void *found = NULL;
    if (OPAL_SUCCESS
            == opal_hash_table_get_value_uint64(&connector->peers_by_name, key_of(name), &found)
        || !create) {
        return found;
    }
    mca_btl_ib_peer_t *peer = calloc(1, sizeof(*peer));
    if (NULL == peer
        || OPAL_SUCCESS
               != opal_hash_table_set_value_uint64(&connector->peers_by_name, key_of(name), peer)) {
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
    peer->next = connector->peers;
    connector->peers = peer;
    return peer;
}

mca_btl_ib_peer_t *mca_btl_ib_peer_get(opal_process_name_t name)
{
    pthread_mutex_lock(&connector->lock);
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_find(name, true);
    pthread_mutex_unlock(&connector->lock);
    return peer;
}

static void pair_with(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record)
{
    mca_btl_ib_address_t ours[BTL_IB_MAX_ADDRESSES];
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        ours[i] = mca_btl_ib_fabric.addresses[i].wire;
    }
    mca_btl_ib_pair(ours, mca_btl_ib_fabric.address_count, record->addresses, record->address_count,
                    mca_btl_ib_leads(peer), &peer->pairing);
    for (int i = 0; i < record->address_count; ++i) {
        peer->has_atomics |= !!(record->addresses[i].flags & BTL_IB_ADDRESS_ATOMICS);
    }
    for (int i = 0; i < peer->pairing.path_count; ++i) {
        mca_btl_ib_path_t path = peer->pairing.paths[i];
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
    pthread_mutex_lock(&connector->lock);
    peer->addresses = addresses;
    peer->token = record->token;
    peer->buffer_size = record->buffer_size;
    peer->several_adapters = record->several_adapters;
    memcpy(peer->host, record->host, sizeof(peer->host));
    pair_with(peer, record);
    pthread_mutex_unlock(&connector->lock);
    return true;
}

int mca_btl_ib_path_of(const mca_btl_ib_link_t *link)
{
    const mca_btl_ib_pairing_t *pairing = &link->peer->pairing;
    for (int i = 0; i < pairing->path_count; ++i) {
        if (link->path.local == pairing->paths[i].local
            && link->path.remote == pairing->paths[i].remote) {
            return i;
        }
    }
    return -1;
}

void mca_btl_ib_abandon_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_cause_t cause)
{
    if (path < 0 || peer->pairing.path_count < 2 || 0 == mca_btl_ib_settings.recovery_timeout) {
        return;
    }
    peer->suspect_paths |= 1U << path;
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        mca_btl_ib_link_t *link = peer->lanes[i].link;
        if (NULL == link || path != mca_btl_ib_path_of(link)) {
            continue;
        }
        /* An atomic in flight may yet outlive the outage, and could not be sent again. */
        if (BTL_IB_LANE_ATOMICS == i && link->was_up) {
            link->doubted = true;
        } else {
            mca_btl_ib_link_drop(link, cause);
        }
    }
}

static void hang_up(mca_btl_ib_lane_t *lanes, int count, const char *why)
{
    for (int i = 0; i < count; ++i) {
        lanes[i].wanted = false;
        if (NULL != lanes[i].link) {
            mca_btl_ib_link_drop(lanes[i].link, (mca_btl_ib_cause_t){why, 0});
        }
    }
}

void mca_btl_ib_peer_hang_up(mca_btl_ib_peer_t *peer, const char *why)
{
    hang_up(peer->lanes, BTL_IB_LANES, why);
    hang_up(peer->served, BTL_IB_LANE_NOTICE, why);
}

void mca_btl_ib_peer_left(mca_btl_ib_peer_t *peer)
{
    peer->gone = true;
    mca_btl_ib_peer_hang_up(peer, "the peer has finalized");
    mca_btl_ib_announce_peer(peer);
}

void mca_btl_ib_peers_free(void)
{
    while (NULL != connector->peers) {
        mca_btl_ib_peer_t *peer = connector->peers;
        connector->peers = peer->next;
        free(peer->addresses);
        free(peer);
    }
}
