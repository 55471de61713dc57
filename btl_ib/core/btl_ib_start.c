#include "btl_ib/core/btl_ib_start.h"

#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/memory/btl_ib_shortage.h"

#include <errno.h>
#include <string.h>

/* The queues and buffers of one address, at most. */
enum {
    STANDBY_BYTES = 100 << 10
};

static void append_ports(mca_btl_ib_text_t *text, const mca_btl_ib_discovery_t *discovery)
{
    mca_btl_ib_append(text, "no usable port:");
    if (0 == discovery->port_count) {
        mca_btl_ib_append(text, " libibverbs finds no RDMA device; check the adapter's driver and "
                                "its provider (ibverbs-providers) with ibv_devinfo, and that a "
                                "container has /dev/infiniband.");
    }
    for (int i = 0; i < discovery->port_count; ++i) {
        mca_btl_ib_append(text, " %s was passed over: %s.", discovery->ports[i].name,
                          discovery->ports[i].passed_over);
    }
}

/* To exclude a range that this host is not in, or an interface without RDMA, is no mistake. */
static bool may_match_nothing(const mca_btl_ib_pattern_t *pattern)
{
    return !mca_btl_ib_including()
           && ('\0' == pattern->name[0] || 0 != if_nametoindex(pattern->text));
}

void mca_btl_ib_check_list(const mca_btl_ib_discovery_t *discovery, mca_btl_ib_text_t *complaint)
{
    const mca_btl_ib_patterns_t *list = mca_btl_ib_list_in_force();
    mca_btl_ib_text_t unmatched = {0};
    for (int i = 0; i < list->count && discovery->port_count > 0; ++i) {
        if (!(discovery->patterns_matched >> i & 1) && !may_match_nothing(&list->patterns[i])) {
            mca_btl_ib_append(&unmatched, " \"%s\"", list->patterns[i].text);
        }
    }
    if (unmatched.length > 0) {
        mca_btl_ib_append(
            complaint, "%sbtl_ib_if_%s has%s, which no RDMA port here matches; the choices are%s",
            complaint->length > 0 ? " " : "", mca_btl_ib_including() ? "include" : "exclude",
            unmatched.text, discovery->choices.text);
    }
}

static const char *address_rule(const mca_btl_ib_discovered_port_t *port)
{
    if (mca_btl_ib_routed_by_lid(&port->addresses[0].wire)) {
        return BTL_IB_AUTO != mca_btl_ib_settings.pkey
                   ? "as btl_ib_pkey says"
                   : "one per partition, full memberships first";
    }
    if (BTL_IB_ROCE != port->fabric) {
        return "one per subnet, IPv4 first";
    }
    return BTL_IB_AUTO != mca_btl_ib_settings.gid_index
               ? "as btl_ib_gid_index says"
               : "one per subnet: RoCE v2 before v1, and IPv4 before IPv6 before link-local";
}

static void append_addresses(mca_btl_ib_text_t *line, const mca_btl_ib_discovered_port_t *port)
{
    for (int i = 0; i < port->address_count; ++i) {
        const mca_btl_ib_local_address_t *address = &port->addresses[i];
        mca_btl_ib_append(line, "; ");
        mca_btl_ib_append_address(line, &address->wire);
        if (BTL_IB_ROCE == port->fabric) {
            mca_btl_ib_append(line, " at GID index %d", address->gid_index);
        } else if (mca_btl_ib_routed_by_lid(&address->wire)) {
            mca_btl_ib_append(line, " at pkey index %d", address->pkey_index);
        }
        mca_btl_ib_append(line, "%s",
                          address->wire.flags & BTL_IB_ADDRESS_UNROUTED ? ", not routed" : "");
    }
    mca_btl_ib_append(line, " (%s)", address_rule(port));
}

/* `place` is the port's in the ranking, or past its end. */
static void explain_port(const mca_btl_ib_discovered_port_t *port, int place,
                         const mca_btl_ib_ranking_t *ranking)
{
    static const char *const distances[] = {"near", "same socket", "far"};
    mca_btl_ib_text_t line = {0};
    mca_btl_ib_append(&line, "%s (%s, %u Mbit/s, %s) ", port->name,
                      mca_btl_ib_fabric_name(port->fabric), port->speed, distances[port->distance]);
    if (place == ranking->count) {
        mca_btl_ib_explain("%sis left closed: a rank opens at most %d ports, and fewer if little "
                           "memory can be locked",
                           line.text, BTL_IB_MAX_PORTS);
        return;
    }
    if (place < ranking->rail_count) {
        mca_btl_ib_append(&line, "is choice %d", place + 1);
    } else if (place < ranking->active_count) {
        mca_btl_ib_append(&line, "is open because every rank of this host has it");
    } else if (ranking->rail_count < mca_btl_ib_settings.max_rails) {
        mca_btl_ib_append(&line,
                          "stands by, as it is much slower than choice 1, or of another fabric");
    } else {
        mca_btl_ib_append(&line, "stands by, as btl_ib_max_rails is %d",
                          mca_btl_ib_settings.max_rails);
    }
    mca_btl_ib_append(&line, ", by %s %s", mca_btl_ib_method_names[port->method],
                      BTL_IB_AUTO == mca_btl_ib_settings.connect ? "as its fabric's default"
                                                                 : "as btl_ib_connect says");
    append_addresses(&line, port);
    mca_btl_ib_explain("%s", line.text);
}

static void explain_choice(const mca_btl_ib_discovery_t *discovery,
                           const mca_btl_ib_ranking_t *ranking)
{
    for (int i = 0; i < discovery->port_count; ++i) {
        const mca_btl_ib_discovered_port_t *port = &discovery->ports[i];
        int place = 0;
        while (place < ranking->count && i != ranking->ports[place]) {
            ++place;
        }
        if ('\0' != port->passed_over[0]) {
            mca_btl_ib_explain("%s was passed over: %s", port->name, port->passed_over);
        } else {
            explain_port(port, place, ranking);
        }
    }
}

uint64_t mca_btl_ib_limit_needed(const mca_btl_ib_discovery_t *discovery,
                                 const mca_btl_ib_ranking_t *ranking)
{
    uint64_t adapters = 0;
    for (int i = 0; i < ranking->active_count; ++i) {
        adapters |= UINT64_C(1) << discovery->ports[ranking->ports[i]].adapter;
    }
    return mca_btl_ib_pinning_needed(__builtin_popcountll(adapters));
}

static void tell_of_limit(const mca_btl_ib_owner_t *owner, uint64_t needed)
{
    if (!owner->named && !owner->spans_hosts) {
        mca_btl_ib_explain("left out: too little memory can be locked");
        return; /* shared memory carries this job anyway */
    }
    mca_btl_ib_text_t advice = {0};
    mca_btl_ib_append_limit_advice(&advice);
    mca_btl_ib_say_once_per_host("ib is left out: each rank needs to lock at least %llu KiB. %s",
                                 (unsigned long long) needed >> 10, advice.text);
}

/* An IPv6 address that is tentative or a duplicate is listed like any other, but cannot be bound.
 * It is the port's first without a listener. */
static bool drop_unbound_address(mca_btl_ib_discovered_port_t *port, const mca_btl_ib_port_t *open)
{
    int index = 0;
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        const mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[i];
        index += open == mca_btl_ib_port_of(address) && 0 != address->wire.listener;
    }
    if (1 == port->address_count || BTL_IB_METHOD_RDMACM != port->method) {
        return false;
    }
    mca_btl_ib_text_t address = {0};
    mca_btl_ib_append_address(&address, &port->addresses[index].wire);
    mca_btl_ib_explain("%s cannot listen at %s", port->name, address.text);
    memmove(&port->addresses[index], &port->addresses[index + 1],
            (--port->address_count - index) * sizeof(*port->addresses));
    return true;
}

static bool listen_on_ports(mca_btl_ib_discovery_t *discovery, const mca_btl_ib_ranking_t *ranking,
                            mca_btl_ib_record_t *record)
{
    mca_btl_ib_cause_t cause;
    const mca_btl_ib_port_t *failed = mca_btl_ib_connect_open(record, &cause);
    if (NULL == failed) {
        return true;
    }
    mca_btl_ib_discovered_port_t *port
        = &discovery->ports[ranking->ports[failed - mca_btl_ib_fabric.ports]];
    if (!((EADDRNOTAVAIL == cause.error || ENODEV == cause.error)
          && drop_unbound_address(port, failed))) {
        mca_btl_ib_text_t why = {0};
        mca_btl_ib_append_cause(&why, cause);
        mca_btl_ib_pass_over(port, "it cannot listen: %s", why.text);
    }
    return false;
}

/* The ports that stand by may take a quarter of what the others leave. */
static void fit_standby_ports(const mca_btl_ib_discovery_t *discovery,
                              mca_btl_ib_ranking_t *ranking)
{
    uint64_t room = (mca_btl_ib_pinning_limit() - mca_btl_ib_limit_needed(discovery, ranking)) / 4;
    uint64_t taken = 0;
    for (int i = ranking->active_count; i < ranking->count; ++i) {
        taken += (uint64_t) discovery->ports[ranking->ports[i]].address_count * STANDBY_BYTES;
        if (taken > room) {
            ranking->count = i;
        }
    }
}

/* A port or address that fails to open is passed over, and the rest are ranked again. */
mca_btl_ib_outcome_t mca_btl_ib_open_ports(mca_btl_ib_discovery_t *discovery,
                                           mca_btl_ib_ranking_t *ranking,
                                           mca_btl_ib_record_t *record)
{
    mca_btl_ib_pinning_open();
    for (;;) {
        mca_btl_ib_discovery_rank(discovery, opal_process_info.my_local_rank, ranking);
        if (0 == ranking->count) {
            return BTL_IB_NO_PORT;
        }
        if (mca_btl_ib_pinning_limit() < mca_btl_ib_limit_needed(discovery, ranking)) {
            return BTL_IB_LIMIT_TOO_LOW;
        }
        fit_standby_ports(discovery, ranking);
        if (mca_btl_ib_fabric_open(discovery, ranking)) {
            if (listen_on_ports(discovery, ranking, record)) {
                return BTL_IB_PORTS_OPEN;
            }
            mca_btl_ib_fabric_close(discovery);
        }
    }
}

bool mca_btl_ib_has_device(void)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (NULL != devices) {
        ibv_free_device_list(devices);
    }
    return NULL != devices && count > 0;
}

bool mca_btl_ib_start(const mca_btl_ib_owner_t *owner, mca_btl_ib_record_t *record)
{
    mca_btl_ib_discovery_t *discovery = mca_btl_ib_discover();
    if (NULL == discovery) {
        return false;
    }
    if (0 == discovery->port_count) {
        mca_btl_ib_explain("left out: libibverbs finds no RDMA device");
    }
    mca_btl_ib_ranking_t ranking;
    mca_btl_ib_outcome_t outcome = mca_btl_ib_open_ports(discovery, &ranking, record);
    explain_choice(discovery, &ranking);
    mca_btl_ib_text_t notice = {0};
    if (BTL_IB_LIMIT_TOO_LOW == outcome) {
        tell_of_limit(owner, mca_btl_ib_limit_needed(discovery, &ranking));
    } else if (BTL_IB_NO_PORT == outcome && owner->named) {
        append_ports(&notice, discovery);
    } else if (BTL_IB_NO_PORT == outcome) {
        mca_btl_ib_text_t reason = {0};
        append_ports(&reason, discovery);
        owner->on_no_port(reason.text);
    }
    mca_btl_ib_check_list(discovery, &notice);
    if (notice.length > 0) {
        mca_btl_ib_say_once_per_host("%s", notice.text);
    }
    mca_btl_ib_discovery_free(discovery);
    return BTL_IB_PORTS_OPEN == outcome;
}
