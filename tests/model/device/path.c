/* Addressing: whether a packet gets from one port to another, and address handles. */
#include <endian.h>
#include <netinet/ip.h>

#include "model.h"

#define FULL_MEMBER 0x8000

bool gid_is_ipv4(const union ibv_gid *gid)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return 0 == memcmp(gid->raw, mapped, sizeof(mapped));
}

static bool same_gid(const union ibv_gid *a, const union ibv_gid *b)
{
    return 0 == memcmp(a->raw, b->raw, sizeof(a->raw));
}

const struct port *route_port(const struct route *route)
{
    return &fabric->adapters[route->adapter].ports[route->port - 1];
}

bool address_is_on_link(const struct address *address, const union ibv_gid *other)
{
    unsigned bytes = address->prefix_bits / 8, bits = address->prefix_bits % 8;
    return 0 == memcmp(address->gid.raw, other->raw, bytes)
           && (0 == bits || 0 == (address->gid.raw[bytes] ^ other->raw[bytes]) >> (8 - bits));
}

static bool is_routable(const struct address *address)
{
    return !address->v1 && !(0xfe == address->gid.raw[0] && 0x80 == address->gid.raw[1]);
}

static const char *ethernet_obstacle(const struct port *from, const struct ibv_ah_attr *ah,
                                     const struct port *to)
{
    const struct address *source = &from->gids[ah->grh.sgid_index];
    const char *obstacle = "the destination GID is not the peer's";
    for (const struct address *target = to->gids; target < to->gids + to->gid_count; target++) {
        if (!target->valid || !same_gid(&target->gid, &ah->grh.dgid)) {
            continue;
        }
        if (source->v1 != target->v1 || gid_is_ipv4(&source->gid) != gid_is_ipv4(&target->gid)) {
            obstacle = "the GIDs differ in RoCE version or address family";
        } else if (!address_is_on_link(source, &target->gid)) {
            if (is_routable(source) && is_routable(target)) {
                return NULL;
            }
            obstacle = "RoCE v1 and link-local GIDs are not routed";
        } else if (source->vlan != target->vlan) {
            obstacle = "the GIDs are on different VLANs";
        } else {
            return NULL;
        }
    }
    return obstacle;
}

static const char *infiniband_obstacle(const struct port *from, const struct ibv_ah_attr *ah,
                                       const struct port *to)
{
    if (from->prefix != to->prefix) {
        return "the destination LID is not a router's";
    }
    /* hfi1 takes an extended LID from a GID that is made of it. */
    bool by_gid = to->extended_lid && ah->is_global && same_gid(&ah->grh.dgid, &to->gids[1].gid);
    if (!by_gid && (to->extended_lid || ah->dlid != to->lid)) {
        return "the destination LID is not the peer's";
    }
    if (0 == (from->sls & to->sls & (1U << ah->sl))) {
        return "the fabric does not carry this service level";
    }
    if (!ah->is_global) {
        return to->grh ? "the peer needs a GRH" : NULL;
    }
    if (!by_gid && !same_gid(&ah->grh.dgid, &to->gids[0].gid)) {
        return "the destination GID is not the peer's";
    }
    return NULL;
}

static const char *address_obstacle(const struct port *from, const struct ibv_ah_attr *ah,
                                    const struct port *to)
{
    if (from->kind != to->kind || 0 != strcmp(from->fabric, to->fabric)) {
        return "the ports are on different fabrics";
    }
    return KIND_IB == from->kind ? infiniband_obstacle(from, ah, to)
                                 : ethernet_obstacle(from, ah, to);
}

/* Why a packet of `from` cannot reach the queue pair whose route is `to`; NULL if it can. */
const char *path_obstacle(const struct route *from, const struct route *to)
{
    const char *obstacle = address_obstacle(route_port(from), &from->ah, route_port(to));
    if (NULL != obstacle) {
        return obstacle;
    }
    uint16_t ours = route_port(from)->pkeys[from->pkey_index];
    uint16_t theirs = route_port(to)->pkeys[to->pkey_index];
    if (0 == (ours & ~FULL_MEMBER) || 0 != ((ours ^ theirs) & ~FULL_MEMBER)) {
        return "the queue pairs share no partition";
    }
    return 0 == ((ours | theirs) & FULL_MEMBER) ? "both are limited members" : NULL;
}

/* The port that would answer a neighbour request for this address. */
const struct port *path_resolve(const struct port *from, const struct ibv_ah_attr *ah)
{
    for (unsigned i = 0; i < fabric->adapter_count && port_is_up(from); i++) {
        const struct adapter *adapter = &fabric->adapters[i];
        for (const struct port *to = adapter->ports; to < adapter->ports + adapter->port_count;
             to++) {
            if (port_is_up(to) && NULL == address_obstacle(from, ah, to)) {
                return to;
            }
        }
    }
    return NULL;
}

/* The same on IPoIB, where a neighbour request stays within a partition. */
const struct port *path_resolve_ipoib(const struct port *from, const union ibv_gid *ip)
{
    for (unsigned i = 0; i < fabric->adapter_count && port_is_up(from); i++) {
        const struct adapter *adapter = &fabric->adapters[i];
        for (const struct port *to = adapter->ports; to < adapter->ports + adapter->port_count;
             to++) {
            if (port_is_up(to) && to->ipoib.valid && same_gid(&to->ipoib.gid, ip)
                && 0 == strcmp(from->fabric, to->fabric) && from->prefix == to->prefix
                && from->ipoib_pkey == to->ipoib_pkey) {
                return to;
            }
        }
    }
    return NULL;
}

/* What the kernel checks of an address. A wrong one that passes only loses packets. */
int path_validate(const struct ibv_context *context, const struct ibv_ah_attr *ah)
{
    const struct port *port = port_of(context, ah->port_num);
    if (NULL == port || ah->sl > 15) {
        return EINVAL;
    }
    if (ah->is_global
            ? ah->grh.sgid_index >= port->gid_count || !port->gids[ah->grh.sgid_index].valid
            : KIND_IB != port->kind || port->grh) {
        trace("the address lacks a GRH, or its source GID is a hole");
        return EINVAL;
    }
    if (KIND_IB == port->kind && 0 != ah->src_path_bits) {
        broken_rule("path-bits", "src_path_bits is %u on a port whose LMC is 0", ah->src_path_bits);
    }
    if (KIND_IB != port->kind && NULL == path_resolve(port, ah)) {
        trace("no port answers for the destination GID");
        return ETIMEDOUT;
    }
    return 0;
}

/* RoCE v2 over IPv4 puts an IPv4 header in the last 20 bytes. */
void path_write_grh(const struct route *route, uint32_t length, uint8_t grh[GRH_SIZE])
{
    const struct ibv_global_route *global = &route->ah.grh;
    const struct address *source = &route_port(route)->gids[global->sgid_index];
    memset(grh, 0, GRH_SIZE);
    if (route->ah.is_global && gid_is_ipv4(&source->gid) && !source->v1) {
        struct iphdr ip = {.version = 4, .ihl = 5, .tos = global->traffic_class, .ttl = 64};
        memcpy(&ip.saddr, &source->gid.raw[12], 4);
        memcpy(&ip.daddr, &global->dgid.raw[12], 4);
        memcpy(grh + GRH_SIZE - sizeof(ip), &ip, sizeof(ip));
    } else if (route->ah.is_global) {
        struct ibv_grh header
            = {.version_tclass_flow = htobe32(6U << 28 | (uint32_t) global->traffic_class << 20),
               .paylen = htobe16(length),
               .hop_limit = global->hop_limit,
               .sgid = source->gid,
               .dgid = global->dgid};
        memcpy(grh, &header, GRH_SIZE);
    }
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    LOCKED;
    int error = adapter_of(pd->context)->ud ? path_validate(pd->context, attr) : EOPNOTSUPP;
    if (0 != error) {
        return fail_with(error);
    }
    struct ah *ah = object_create(OBJECT_AH, sizeof(*ah), pd->context, 0);
    if (NULL == ah) {
        return NULL;
    }
    *ah = (struct ah){{pd->context, pd, object_of(ah)->handle}, *attr};
    object_of(pd)->users++;
    return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    LOCKED;
    object_of(ah->pd)->users--;
    object_destroy(ah);
    return 0;
}
