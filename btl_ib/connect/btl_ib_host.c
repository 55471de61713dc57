#include "btl_ib/connect/btl_ib_host.h"

#include "btl_ib/connect/btl_ib_cabling.h"
#include "btl_ib/fabric/btl_ib_fabric.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

mca_btl_ib_host_t mca_btl_ib_unknown_host = {.name = "(unknown)"};
static void *hosts;

static size_t size_for(int address_count)
{
    return offsetof(mca_btl_ib_host_t, addresses) + address_count * sizeof(mca_btl_ib_address_t);
}

static int compare(const void *left, const void *right)
{
    const mca_btl_ib_host_t *a = left, *b = right;
    size_t start = offsetof(mca_btl_ib_host_t, address_count);
    return a->address_count != b->address_count
               ? a->address_count - b->address_count
               : memcmp((const char *) a + start, (const char *) b + start,
                        size_for(a->address_count) - start);
}

bool mca_btl_ib_carries_atomics(const mca_btl_ib_host_t *host, int path)
{
    mca_btl_ib_path_t ends = host->pairing.paths[path];
    return (host->addresses[ends.remote].flags & BTL_IB_ADDRESS_ATOMICS)
           && mca_btl_ib_has_atomics(
               mca_btl_ib_port_of(&mca_btl_ib_fabric.addresses[ends.local])->device);
}

static bool pair_with(mca_btl_ib_host_t *host)
{
    mca_btl_ib_address_t ours[BTL_IB_MAX_ADDRESSES];
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        ours[i] = mca_btl_ib_fabric.addresses[i].wire;
    }
    mca_btl_ib_path_t paths[BTL_IB_MAX_PATHS];
    host->pairing.paths = paths;
    mca_btl_ib_pair(ours, mca_btl_ib_fabric.address_count, host->addresses, host->address_count,
                    host->we_lead, &host->pairing);
    host->pairing.paths = calloc(host->pairing.path_count + 1, sizeof(*paths));
    for (int i = 0; NULL != host->pairing.paths && i < host->pairing.path_count; ++i) {
        host->pairing.paths[i] = paths[i];
        host->atomic_paths += mca_btl_ib_carries_atomics(host, i);
    }
    return NULL != host->pairing.paths;
}

static void destroy(void *host)
{
    free(((mca_btl_ib_host_t *) host)->pairing.paths);
    free(host);
}

mca_btl_ib_host_t *mca_btl_ib_host_of(const mca_btl_ib_record_t *record, bool we_lead)
{
    mca_btl_ib_host_t *host = calloc(1, size_for(record->address_count + 1));
    if (NULL == host) {
        return NULL;
    }
    host->address_count = record->address_count;
    host->we_lead = we_lead;
    host->several_adapters = record->several_adapters;
    host->ip_count = record->tcp.count;
    memcpy(host->ips, record->tcp.ips, sizeof(host->ips));
    memcpy(host->name, record->host, sizeof(host->name));
    for (int i = 0; i < record->address_count; ++i) {
        host->addresses[i] = record->addresses[i];
        host->addresses[i].listener = 0;
    }
    mca_btl_ib_host_t **found = tsearch(host, &hosts, compare);
    if (NULL == found || host != *found) {
        free(host);
        return NULL != found ? *found : NULL;
    }
    if (!pair_with(host) || !mca_btl_ib_cabling_attach(host)) {
        (void) tdelete(host, &hosts, compare);
        destroy(host);
        return NULL;
    }
    return host;
}

void mca_btl_ib_hosts_close(void)
{
    mca_btl_ib_cablings_close();
    tdestroy(hosts, destroy);
    hosts = NULL;
}
