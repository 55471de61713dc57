/* The ports, and what ib's own start-up makes of them. */
#include "btl_ib/memory/btl_ib_shortage.h"
#include "tools/doctor/doctor.h"

#include <arpa/inet.h>

/* Below this, a rank's larger buffers would not stay registered. */
static const uint64_t ample_memlock = 1 << 30;

static bool is_usable(const mca_btl_ib_discovered_port_t *port)
{
    return '\0' == port->passed_over[0];
}

static void describe_tables(const mca_btl_ib_discovered_port_t *port, port_row_t *row)
{
    union ibv_gid gid;
    int index = port->address_count > 0 ? port->addresses[0].gid_index : 0;
    if (BTL_IB_IWARP != port->fabric && 0 == ibv_query_gid(port->context, port->number, index, &gid)
        && 0 != gid.global.interface_id) {
        inet_ntop(AF_INET6, gid.raw, row->gid, sizeof(row->gid));
    }
    mca_btl_ib_text_t keys = {0};
    for (int i = 0; i < port->attr.pkey_tbl_len && BTL_IB_IWARP != port->fabric; ++i) {
        __be16 key;
        if (0 == ibv_query_pkey(port->context, port->number, i, &key)
            && 0 != (ntohs(key) & BTL_IB_PARTITION)
            && keys.length + sizeof(" 0xffff") <= sizeof(row->partitions)) {
            mca_btl_ib_append(&keys, "%s0x%04x", keys.length > 0 ? " " : "", ntohs(key));
        }
    }
    PUT(row->partitions, "%s", keys.text);
}

static void describe_locality(struct ibv_device *device, port_row_t *row)
{
    static const char *const distances[]
        = {[BTL_IB_NEAR] = "near", [BTL_IB_SAME_PACKAGE] = "same socket", [BTL_IB_FAR] = "far"};
    PUT(row->distance, "%s", distances[mca_btl_ib_distance(device)]);
    read_attribute(device->ibdev_path, "device/local_cpulist", row->cpus, sizeof(row->cpus));
    char node[16];
    read_attribute(device->ibdev_path, "device/numa_node", node, sizeof(node));
    int number;
    row->numa_node = mca_btl_ib_parse_number(node, &number) ? number : -1;
}

static port_row_t *describe(const mca_btl_ib_discovered_port_t *port)
{
    static const char *const states[] = {[IBV_PORT_DOWN] = "down",
                                         [IBV_PORT_INIT] = "init",
                                         [IBV_PORT_ARMED] = "armed",
                                         [IBV_PORT_ACTIVE] = "active",
                                         [IBV_PORT_ACTIVE_DEFER] = "deferred"};
    port_row_t *row = add_rows(&report.ports, 1);
    PUT(row->host, "%s", mca_btl_ib_host());
    PUT(row->name, "%s", port->name);
    if (port->attr.state < IBV_PORT_DOWN || port->attr.state > IBV_PORT_ACTIVE_DEFER) {
        return row;
    }
    PUT(row->state, "%s", states[port->attr.state]);
    PUT(row->link_layer, "%s", BTL_IB_INFINIBAND == port->fabric ? "InfiniBand" : "Ethernet");
    PUT(row->fabric, "%s", mca_btl_ib_fabric_name(port->fabric));
    row->speed = (int32_t) port->speed;
    row->mtu = 128 << port->attr.active_mtu;
    row->lid = port->attr.lid;
    describe_tables(port, row);
    describe_locality(port->verbs_device, row);
    for (int i = 0; i < port->address_count && is_usable(port); ++i) {
        mca_btl_ib_text_t address = {0};
        mca_btl_ib_append_address(&address, &port->addresses[i].wire);
        PUT(row->addresses[i], "%s", address.text);
    }
    return row;
}

/* A bit for each port that some rank would take, wherever it is bound. */
static uint64_t ports_of_any_rank(const mca_btl_ib_discovery_t *discovery)
{
    mca_btl_ib_candidate_t candidates[BTL_IB_MAX_DISCOVERED_PORTS];
    int indices[BTL_IB_MAX_DISCOVERED_PORTS];
    int count = 0;
    for (int i = 0; i < discovery->port_count; ++i) {
        const mca_btl_ib_discovered_port_t *port = &discovery->ports[i];
        if (is_usable(port)) {
            indices[count] = i;
            candidates[count++] = (mca_btl_ib_candidate_t){.address = port->addresses[0].wire,
                                                           .adapter = port->adapter};
        }
    }
    uint64_t taken = 0;
    for (int rank = 0; rank < 2 * count; ++rank) {
        mca_btl_ib_ranking_t ranking;
        mca_btl_ib_rank_ports(candidates, count, mca_btl_ib_settings.max_rails, rank, &ranking);
        for (int i = 0; i < ranking.active_count; ++i) {
            taken |= 1ULL << indices[ranking.ports[i]];
        }
    }
    return taken;
}

static void list_ports(mca_btl_ib_discovery_t *discovery, const mca_btl_ib_ranking_t *ranking)
{
    uint64_t taken = ports_of_any_rank(discovery);
    for (int i = 0; i < discovery->port_count; ++i) {
        mca_btl_ib_discovered_port_t *port = &discovery->ports[i];
        port_row_t *row = describe(port);
        int place = 0;
        while (place < ranking->count && i != ranking->ports[place]) {
            ++place;
        }
        const char *method = mca_btl_ib_method_names[port->method];
        if (is_usable(port) && place < ranking->rail_count) {
            row->use = USED;
            PUT(row->why, "choice %d, connecting by %s", place + 1, method);
        } else if (is_usable(port) && place < ranking->active_count) {
            row->use = USED;
            PUT(row->why, "open because every rank of this host has it, connecting by %s", method);
        } else if (taken >> i & 1) {
            row->use = USED_BY_OTHER_RANKS;
            PUT(row->why, "btl_ib_max_rails is %d, and others are nearer or this rank's turn",
                mca_btl_ib_settings.max_rails);
        } else if (is_usable(port) && place < ranking->count
                   && !mca_btl_ib_may_share_transfers(
                       &port->addresses[0].wire,
                       &discovery->ports[ranking->anchor].addresses[0].wire)) {
            row->use = STANDS_BY;
            PUT(row->why, "it is much slower than choice 1, or of another fabric");
        } else if (is_usable(port) && place < ranking->count) {
            row->use = STANDS_BY;
            PUT(row->why, "btl_ib_max_rails is %d, and other ports rank higher",
                mca_btl_ib_settings.max_rails);
        } else {
            mca_btl_ib_pass_over(
                port, "a rank opens at most %d ports, and fewer if little memory can be locked",
                BTL_IB_MAX_PORTS);
            PUT(row->why, "%s", port->passed_over);
        }
    }
}

static void leave_out(mca_btl_ib_discovery_t *discovery, const char *why)
{
    for (int i = 0; i < discovery->port_count; ++i) {
        mca_btl_ib_pass_over(&discovery->ports[i], "%s", why);
    }
}

/* An idle second port is usual; one that the user asked for by name is not. */
static bool was_asked_for(const mca_btl_ib_discovered_port_t *port)
{
    const mca_btl_ib_patterns_t *list = &mca_btl_ib_settings.include;
    for (const mca_btl_ib_pattern_t *at = list->patterns; at < list->patterns + list->count; ++at) {
        if ((0 != at->port || port->limits.phys_port_cnt <= 1)
            && mca_btl_ib_pattern_names_port(at, ibv_get_device_name(port->verbs_device),
                                             port->number)) {
            return true;
        }
    }
    return false;
}

static void examine_lists(const mca_btl_ib_discovery_t *discovery)
{
    mca_btl_ib_text_t complaint = {0};
    mca_btl_ib_check_list(discovery, &complaint);
    if (complaint.length > 0) {
        add_finding(WARNING, "settings", "Correct the list, or find out why the device is gone.",
                    "%s", complaint.text);
    }
    for (int i = 0; i < discovery->port_count; ++i) {
        const mca_btl_ib_discovered_port_t *port = &discovery->ports[i];
        if (!is_usable(port) && was_asked_for(port)) {
            add_finding(WARNING, "ports", "Mend that, or take the port off the list.",
                        "%s is in btl_ib_if_include, but %s", port->name, port->passed_over);
        }
    }
}

/* `needed` is 0 if the limit lets ib start. */
static void examine_memlock(uint64_t needed, host_row_t *host)
{
    uint64_t limit = mca_btl_ib_pinning_limit();
    host->memlock_kib = UINT64_MAX == limit ? -1 : (int64_t) (limit >> 10);
    mca_btl_ib_text_t advice = {0};
    mca_btl_ib_append_limit_advice(&advice);
    if (needed > 0) {
        add_finding(ERROR, "memlock", advice.text,
                    "ib is left out: a rank needs to lock at least %llu KiB",
                    (unsigned long long) needed >> 10);
    } else if (limit < ample_memlock) {
        add_finding(WARNING, "memlock", advice.text,
                    "little memory may be locked: large messages will be copied, and windows or "
                    "connections to many peers may fail");
    }
}

static void report_no_port(const mca_btl_ib_discovery_t *discovery)
{
    if (0 == discovery->port_count) {
        add_finding(ERROR, "ports",
                    "Unless another finding says why, check with lspci that there is an adapter, "
                    "and with rdma link that its kernel driver (such as mlx5_ib) is loaded.",
                    "libibverbs finds no RDMA device");
    } else {
        add_finding(ERROR, "ports",
                    "The list of ports gives the reason for each; mend one of them.",
                    "no port is usable");
    }
}

void examine_ports(mca_btl_ib_discovery_t *discovery, const settings_verdict_t *settings,
                   host_row_t *host)
{
    mca_btl_ib_pinning_open();
    mca_btl_ib_ranking_t ranking = {0};
    mca_btl_ib_outcome_t outcome = BTL_IB_NO_PORT;
    if (settings->hold) {
        mca_btl_ib_record_t record;
        outcome = mca_btl_ib_open_ports(discovery, &ranking, &record);
        examine_lists(discovery);
    } else {
        leave_out(discovery, "the settings leave ib out");
    }
    if (BTL_IB_PORTS_OPEN == outcome) {
        mca_btl_ib_connect_close();
        mca_btl_ib_fabric_close(discovery);
    } else if (BTL_IB_LIMIT_TOO_LOW == outcome) {
        leave_out(discovery, "the locked-memory limit is too low");
    } else if (settings->hold || 0 == discovery->port_count) {
        report_no_port(discovery);
    }
    examine_memlock(
        BTL_IB_LIMIT_TOO_LOW == outcome ? mca_btl_ib_limit_needed(discovery, &ranking) : 0, host);
    list_ports(discovery, &ranking);
}
