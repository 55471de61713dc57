#include "btl_ib/connect/btl_ib_cabling.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_HOLD (500 * BTL_IB_MS)
/* A restored path that lasts so much longer than it was held back is forgiven its past. */
#define PROBATION (60 * BTL_IB_SECOND)

enum {
    MOST_RELAPSES = 6 /* each makes the hold four times as long, up to half an hour */
};

mca_btl_ib_watched_t mca_btl_ib_watched;
static void *cablings;

static int compare_cablings(const void *left, const void *right)
{
    const mca_btl_ib_cabling_t *a = left, *b = right;
    if (a->fingerprint != b->fingerprint) {
        return a->fingerprint < b->fingerprint ? -1 : 1;
    }
    return strcmp(a->host_name, b->host_name);
}

static uint32_t hash_of(const mca_btl_ib_address_t *address)
{
    uint32_t hash = address->pkey;
    for (size_t i = 0; i < sizeof(address->gid); ++i) {
        hash = (hash ^ address->gid[i]) * 16777619U;
    }
    return hash;
}

/* The address's place among the host's if they were sorted. */
static uint8_t place_of(const mca_btl_ib_host_t *host, int index)
{
    const mca_btl_ib_address_t *address = &host->addresses[index];
    uint8_t place = 0;
    for (int i = 0; i < host->address_count; ++i) {
        int order = memcmp(host->addresses[i].gid, address->gid, sizeof(address->gid));
        order = 0 != order ? order : host->addresses[i].pkey - address->pkey;
        place += order < 0 || (0 == order && i < index);
    }
    return place;
}

bool mca_btl_ib_cabling_attach(mca_btl_ib_host_t *host)
{
    mca_btl_ib_cabling_t *cabling
        = calloc(1, sizeof(*cabling) + host->address_count * sizeof(*cabling->at));
    if (NULL == cabling) {
        return false;
    }
    cabling->host_name = host->name;
    cabling->fingerprint = (uint64_t) host->address_count << 56;
    for (int i = 0; i < host->address_count; ++i) {
        cabling->fingerprint += hash_of(&host->addresses[i]);
        host->places[i] = place_of(host, i);
    }
    mca_btl_ib_cabling_t **found = tsearch(cabling, &cablings, compare_cablings);
    host->cabling = NULL != found ? *found : NULL;
    if (cabling != host->cabling) {
        free(cabling);
    }
    return NULL != found;
}

void mca_btl_ib_cablings_close(void)
{
    tdestroy(cablings, free);
    cablings = NULL;
    LIST_INIT(&mca_btl_ib_watched.list);
}

bool mca_btl_ib_has_answered(const mca_btl_ib_host_t *host)
{
    bool has_answered = host->cabling->has_lost;
    for (int i = 0; i < host->address_count; ++i) {
        has_answered |= 0 != host->cabling->at[i].proven;
    }
    return has_answered;
}

mca_btl_ib_time_t mca_btl_ib_hold_time(const mca_btl_ib_cabling_t *cabling)
{
    return FIRST_HOLD << 2 * cabling->relapses;
}

void mca_btl_ib_watch(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_cabling_t *cabling = peer->host->cabling;
    if (!cabling->is_watched) {
        cabling->is_watched = true;
        LIST_INSERT_HEAD(&mca_btl_ib_watched.list, cabling, in_watched);
    }
    cabling->witness = peer;
    mca_btl_ib_watched.next_due = 0;
}

void mca_btl_ib_hasten_checks(void)
{
    mca_btl_ib_cabling_t *cabling;
    LIST_FOREACH (cabling, &mca_btl_ib_watched.list, in_watched) {
        cabling->failed_at = mca_btl_ib_now();
        cabling->next_check = 0;
    }
    mca_btl_ib_watched.next_due = 0;
}

static void note_loss(mca_btl_ib_cabling_t *cabling, mca_btl_ib_time_t now)
{
    cabling->has_lost = true;
    if (0 == cabling->restored_at) {
        return; /* one outage takes several paths, and counts once */
    }
    if (now - cabling->restored_at > mca_btl_ib_hold_time(cabling) + PROBATION) {
        cabling->relapses = 0;
    } else if (cabling->relapses < MOST_RELAPSES) {
        ++cabling->relapses;
    }
    cabling->restored_at = 0;
}

void mca_btl_ib_note_failure(mca_btl_ib_peer_t *peer, int path)
{
    mca_btl_ib_cabling_t *cabling = peer->host->cabling;
    mca_btl_ib_reach_t *reach = mca_btl_ib_reach_of(peer->host, path);
    uint32_t bit = mca_btl_ib_bit_in_reach(peer->host, path);
    if (reach->proven & bit) {
        note_loss(cabling, mca_btl_ib_now());
    }
    if ((reach->proven | ~reach->failed) & bit) {
        cabling->failed_at = mca_btl_ib_now();
        cabling->next_check = 0;
    }
    reach->failed |= bit;
    reach->proven &= ~bit;
    reach->steady &= ~bit;
    mca_btl_ib_watch(peer);
}

void mca_btl_ib_restore(mca_btl_ib_peer_t *peer, int path)
{
    mca_btl_ib_reach_t *reach = mca_btl_ib_reach_of(peer->host, path);
    uint32_t bit = mca_btl_ib_bit_in_reach(peer->host, path);
    reach->proven |= bit;
    if (reach->failed & bit) {
        reach->failed &= ~bit;
        reach->steady &= ~bit;
        peer->host->cabling->restored_at = mca_btl_ib_now();
        peer->host->cabling->has_improved = true;
        mca_btl_ib_watch(peer);
    }
}
