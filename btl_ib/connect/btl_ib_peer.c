#include "btl_ib/connect/btl_ib_peer.h"

#include "opal/class/opal_hash_table.h"

#include <stdlib.h>
#include <string.h>

mca_btl_ib_peer_t *mca_btl_ib_peers;
static opal_hash_table_t by_name;
static uint32_t attempts;
static mca_btl_ib_peer_t *in_turn;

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
        free(peer->lanes);
        free(peer->addresses);
        free(peer);
    }
    in_turn = NULL;
    OBJ_DESTRUCT(&by_name);
}

mca_btl_ib_peer_t *mca_btl_ib_next_peer_in_turn(void)
{
    return in_turn = NULL != in_turn ? in_turn->next : mca_btl_ib_peers;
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
    peer->next = mca_btl_ib_peers;
    return mca_btl_ib_peers = peer;
}

mca_btl_ib_lane_t *mca_btl_ib_lanes_of(mca_btl_ib_peer_t *peer)
{
    if (NULL == peer->lanes
        && NULL != (peer->lanes = malloc(BTL_IB_ALL_LANES * sizeof(*peer->lanes)))) {
        for (int i = 0; i < BTL_IB_ALL_LANES; ++i) {
            peer->lanes[i] = (mca_btl_ib_lane_t){.peer = peer,
                                                 .index = i % BTL_IB_LANES,
                                                 .attempts = {attempts, peer->newest_attempt}};
        }
    }
    return peer->lanes;
}

void mca_btl_ib_lanes_free(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_attempts_t newest = {.theirs = peer->newest_attempt};
    for (int i = 0; NULL != peer->lanes && i < BTL_IB_ALL_LANES; ++i) {
        if (peer->lanes[i].listed) {
            return;
        }
        mca_btl_ib_withdraw_attempts(&newest, peer->lanes[i].attempts.theirs);
    }
    peer->newest_attempt = newest.theirs;
    free(peer->lanes);
    peer->lanes = NULL;
}

uint32_t mca_btl_ib_next_attempt(mca_btl_ib_lane_t *lane)
{
    return lane->attempts.ours = ++attempts;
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
    memcpy(peer->ud_numbers, record->ud_numbers, sizeof(peer->ud_numbers));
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
