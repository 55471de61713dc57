#include "btl_ib/connect/btl_ib_peer.h"

#include <stdlib.h>
#include <sys/param.h>

mca_btl_ib_peer_t *mca_btl_ib_peers;
static mca_btl_ib_peer_t *in_turn;
static uint32_t attempts;

/* OPAL's hash table would take as much memory for a peer as the peer itself does. */
static struct {
    mca_btl_ib_peer_t **buckets;
    uint32_t size, count; /* the size is a power of two */
} by_name;

void mca_btl_ib_peers_close(void)
{
    while (NULL != mca_btl_ib_peers) {
        mca_btl_ib_peer_t *peer = mca_btl_ib_peers;
        mca_btl_ib_peers = peer->next;
        free(peer->liveness);
        free(peer->lanes);
        if (peer->host->address_count > BTL_IB_FEW_ADDRESSES) {
            free(peer->numbers.many);
        }
        free(peer);
    }
    mca_btl_ib_hosts_close();
    free((void *) by_name.buckets);
    by_name.buckets = NULL;
    by_name.size = by_name.count = 0;
    in_turn = NULL;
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

/* The peers of a rank are often a fixed stride apart, so the higher bits count too. */
static mca_btl_ib_peer_t **bucket_of(opal_process_name_t name)
{
    uint32_t hash = (name.vpid + name.jobid * 0x85ebca6bU) * 2654435761U;
    return &by_name.buckets[(uint64_t) hash * by_name.size >> 32];
}

static void enter(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_peer_t **bucket = bucket_of(peer->name);
    peer->next_in_bucket = *bucket;
    *bucket = peer;
}

static bool grow_table(void)
{
    uint32_t size = MAX(2 * by_name.size, 32);
    mca_btl_ib_peer_t **buckets = (mca_btl_ib_peer_t **) calloc(size, sizeof(void *));
    if (NULL == buckets) {
        return false;
    }
    free((void *) by_name.buckets);
    by_name.buckets = buckets;
    by_name.size = size;
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        enter(peer);
    }
    return true;
}

mca_btl_ib_peer_t *mca_btl_ib_peer_find(opal_process_name_t name)
{
    mca_btl_ib_peer_t *peer = 0 != by_name.size ? *bucket_of(name) : NULL;
    while (NULL != peer && key_of(name) != key_of(peer->name)) {
        peer = peer->next_in_bucket;
    }
    return peer;
}

mca_btl_ib_peer_t *mca_btl_ib_peer_get(opal_process_name_t name)
{
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_find(name);
    if (NULL != peer) {
        return peer;
    }
    if ((by_name.count == by_name.size && !grow_table())
        || NULL == (peer = malloc(sizeof(*peer)))) {
        return NULL;
    }
    *peer = (mca_btl_ib_peer_t){
        .name = name, .host = &mca_btl_ib_unknown_host, .next = mca_btl_ib_peers};
    ++by_name.count;
    enter(peer);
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

bool mca_btl_ib_peer_describe(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record)
{
    mca_btl_ib_host_t *host = mca_btl_ib_host_of(record, mca_btl_ib_leads(peer));
    if (NULL == host
        || (host->address_count > BTL_IB_FEW_ADDRESSES
            && NULL
                   == (peer->numbers.many
                       = calloc(host->address_count, sizeof(mca_btl_ib_numbers_t))))) {
        return false;
    }
    peer->looked_up = true;
    peer->host = host;
    peer->token = record->token;
    peer->buffer_size = record->buffer_size;
    peer->tcp_port = record->tcp.port;
    for (int i = 0; i < host->address_count; ++i) {
        mca_btl_ib_numbers_of(peer)[i]
            = (mca_btl_ib_numbers_t){record->addresses[i].listener, record->ud_numbers[i]};
    }
    return true;
}

mca_btl_ib_address_t mca_btl_ib_address_of(mca_btl_ib_peer_t *peer, int index)
{
    mca_btl_ib_address_t address = peer->host->addresses[index];
    address.listener = mca_btl_ib_numbers_of(peer)[index].listener;
    return address;
}

int mca_btl_ib_path_index(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path)
{
    const mca_btl_ib_pairing_t *pairing = &peer->host->pairing;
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
                      peer->host->name);
}
