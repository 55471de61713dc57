#include "btl_ib/core/btl_ib_lookup.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_fault.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

mca_btl_ib_owner_t mca_btl_ib_owner;
static unsigned unknown; /* peers that wait to be looked up */
static bool told_of_refusal;

void mca_btl_ib_lookup_open(const mca_btl_ib_owner_t *owner)
{
    mca_btl_ib_owner = *owner;
    unknown = 0;
    told_of_refusal = false;
}

/* Once, since a whole host of peers would fail alike. */
static void tell_of_refusal(const mca_btl_ib_peer_t *peer, const char *why)
{
    if (!told_of_refusal) {
        told_of_refusal = true;
        mca_btl_ib_say("host %s rank %u port %s cannot use ib with rank %u%s%s: %s",
                       mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, mca_btl_ib_fabric.ports[0].name,
                       peer->name.vpid, mca_btl_ib_has_record(peer) ? " on host " : "",
                       mca_btl_ib_has_record(peer) ? peer->host->name : "", why);
    }
}

static void explain_pairing(const mca_btl_ib_peer_t *peer)
{
    const mca_btl_ib_pairing_t *pairing = &peer->host->pairing;
    if (0 == pairing->path_count) {
        mca_btl_ib_explain("no path to rank %u: %s", peer->name.vpid, pairing->reason);
    }
    int rails = MIN(pairing->rail_count, mca_btl_ib_settings.max_rails);
    for (int i = 0; i < pairing->path_count && mca_btl_ib_explaining(); ++i) {
        const mca_btl_ib_local_address_t *ours
            = &mca_btl_ib_fabric.addresses[pairing->paths[i].local];
        const mca_btl_ib_address_t *theirs = &peer->host->addresses[pairing->paths[i].remote];
        mca_btl_ib_text_t ends = {0};
        mca_btl_ib_append_address(&ends, &ours->wire);
        mca_btl_ib_append(&ends, " with ");
        mca_btl_ib_append_address(&ends, theirs);
        mca_btl_ib_explain("%s %d to rank %u: %s %s (%s)", i < rails ? "rail" : "fallback path", i,
                           peer->name.vpid, mca_btl_ib_port_of(ours)->name, ends.text,
                           mca_btl_ib_path_reason(&ours->wire, theirs));
    }
}

static void read_record(mca_btl_ib_peer_t *peer, const void *bytes, size_t size)
{
    mca_btl_ib_record_t record;
    mca_btl_ib_text_t objection = {0};
    if (!mca_btl_ib_record_read(bytes, size, &record, &objection)) {
        tell_of_refusal(peer, objection.text);
        return;
    }
    if (!mca_btl_ib_peer_describe(peer, &record)) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    explain_pairing(peer);
    /* A limited member cannot even reach itself, which matters only to windows. */
    if (0 == peer->host->pairing.path_count && 0 != strcmp(peer->host->name, mca_btl_ib_host())
        && (peer->host->pairing.misconfigured || mca_btl_ib_owner.named)) {
        tell_of_refusal(peer, peer->host->pairing.reason);
    }
}

void mca_btl_ib_look_up(mca_btl_ib_peer_t *peer)
{
    if (mca_btl_ib_has_record(peer)) {
        return;
    }
    void *bytes = NULL;
    size_t size = 0;
    mca_btl_ib_leave(); /* the launcher may have to ask another host */
    bool found = mca_btl_ib_owner.fetch_record(peer->name, &bytes, &size);
    mca_btl_ib_enter();
    peer->looked_up = true;
    if (!found) {
        mca_btl_ib_explain("no path to rank %u: it does not use ib", peer->name.vpid);
    } else if (!mca_btl_ib_has_record(peer)) {
        read_record(peer, bytes, size);
    }
    free(bytes);
}

void mca_btl_ib_look_up_later(mca_btl_ib_peer_t *peer)
{
    if (!peer->looked_up && !peer->in_lookups) {
        peer->in_lookups = true;
        ++unknown;
        mca_btl_ib_due |= BTL_IB_DUE_LOOKUPS;
    }
}

void mca_btl_ib_run_lookups(void)
{
    /* They are among the newest. */
    for (mca_btl_ib_peer_t *peer = NULL; unknown > 0; peer = peer->next) {
        peer = NULL != peer ? peer : mca_btl_ib_peers;
        if (peer->in_lookups) {
            peer->in_lookups = false;
            --unknown;
            mca_btl_ib_look_up(peer);
        }
    }
}
