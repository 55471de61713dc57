/* Asks the kernel which addresses cannot leave their subnets. Peers elsewhere then go by another
 * transport, where an attempt to reach them would end the job. In doubt, an address is routed. */
#include "btl_ib/fabric/btl_ib_discovery.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    uint8_t destination[16];
    int bits;
    unsigned ifindex;   /* 0 for a route with several next hops */
    bool ipv4, implied; /* by an address of the interface */
} route_t;

typedef struct {
    mca_btl_ib_local_address_t *address;
    bool has_route, has_way_out;
} finding_t;

typedef struct {
    finding_t findings[BTL_IB_MAX_DISCOVERED_PORTS * BTL_IB_MAX_PORT_ADDRESSES];
    int count;
} findings_t;

static route_t read_route(const struct nlmsghdr *message)
{
    const struct rtmsg *head = NLMSG_DATA(message);
    bool ipv4 = AF_INET == head->rtm_family;
    route_t route = {.bits = head->rtm_dst_len + (ipv4 ? 96 : 0),
                     .ipv4 = ipv4,
                     .implied = RTPROT_KERNEL == head->rtm_protocol};
    route.destination[10] = route.destination[11] = ipv4 ? 0xff : 0;
    int left = (int) RTM_PAYLOAD(message);
    for (const struct rtattr *at = RTM_RTA(head); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
        if (RTA_OIF == at->rta_type) {
            memcpy(&route.ifindex, RTA_DATA(at), sizeof(route.ifindex));
        } else if (RTA_DST == at->rta_type) {
            memcpy(route.destination + (ipv4 ? 12 : 0), RTA_DATA(at), ipv4 ? 4 : 16);
        }
    }
    return route;
}

static void note_route(findings_t *findings, const struct nlmsghdr *message)
{
    const struct rtmsg *head = NLMSG_DATA(message);
    if (RTN_UNICAST != head->rtm_type
        || (AF_INET != head->rtm_family && AF_INET6 != head->rtm_family)) {
        return;
    }
    route_t route = read_route(message);
    for (finding_t *finding = findings->findings; finding < findings->findings + findings->count;
         ++finding) {
        const mca_btl_ib_address_t *ours = &finding->address->wire;
        if (route.ipv4 == mca_btl_ib_is_ipv4(ours->gid)
            && (0 == route.ifindex || route.ifindex == finding->address->ifindex)) {
            bool within
                = route.bits >= ours->prefix_bits
                  && mca_btl_ib_same_prefix(route.destination, ours->gid, ours->prefix_bits);
            finding->has_route = true;
            finding->has_way_out |= !route.implied && !within;
        }
    }
}

/* Of all tables, since hosts with several rails route by source. False if some were missed. */
static bool read_routes(int netlink, findings_t *findings)
{
    const struct {
        struct nlmsghdr header;
        struct rtmsg of_all_families;
    } request = {.header = {sizeof(request), RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}};
    if (send(netlink, &request, sizeof(request), 0) < 0) {
        return false;
    }
    struct nlmsghdr buffer[2048]; /* the kernel sends at most these 32 KiB at once */
    for (ssize_t left; (left = TEMP_FAILURE_RETRY(recv(netlink, buffer, sizeof(buffer), 0))) > 0;) {
        for (struct nlmsghdr *at = buffer; NLMSG_OK(at, (size_t) left); at = NLMSG_NEXT(at, left)) {
            if (RTM_NEWROUTE != at->nlmsg_type) {
                return NLMSG_DONE == at->nlmsg_type;
            }
            note_route(findings, at);
        }
    }
    return false;
}

void mca_btl_ib_discover_routes(mca_btl_ib_discovery_t *discovery)
{
    findings_t findings = {.count = 0};
    for (int i = 0; i < discovery->port_count; ++i) {
        for (int k = 0; k < discovery->ports[i].address_count; ++k) {
            mca_btl_ib_local_address_t *address = &discovery->ports[i].addresses[k];
            if (0 != address->ifindex) {
                findings.findings[findings.count++].address = address;
            }
        }
    }
    int netlink
        = findings.count > 0 ? socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE) : -1;
    if (netlink < 0) {
        return;
    }
    bool complete = read_routes(netlink, &findings);
    close(netlink);
    for (int i = 0; complete && i < findings.count; ++i) {
        if (findings.findings[i].has_route && !findings.findings[i].has_way_out) {
            findings.findings[i].address->wire.flags |= BTL_IB_ADDRESS_UNROUTED;
        }
    }
}
