/* Linked into a copy of the component, this shows it what neither testbed has. $ODDITY says what.
 */
#include "btl_ib/btl/btl_ib_compat.h"
#include "btl_ib/connect/btl_ib_connect.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>

#undef ibv_query_port

/* The linker sends the component's calls to the first, and the second to the original. */
#define WRAPPED(function) __typeof__(function) __wrap_##function, __real_##function

WRAPPED(mca_btl_ib_connect_open);
WRAPPED(mca_btl_ib_record_read);
WRAPPED(mca_btl_ib_discover_routes);
WRAPPED(ibv_get_device_list);
WRAPPED(ibv_open_device);
WRAPPED(ibv_query_device);
WRAPPED(ibv_query_port);
WRAPPED(getifaddrs);
WRAPPED(freeifaddrs);

static bool is_odd(const char *name)
{
    const char *oddity = getenv("ODDITY");
    return NULL != oddity && 0 == strcmp(oddity, name);
}

/* Its own inverse, so that this rank's records look foreign to others, and theirs to it. */
static void estrange(mca_btl_ib_record_t *record)
{
    record->version ^= is_odd("version") ? 0x40 : 0;
    record->big_endian ^= is_odd("byte-order");
    record->buffer_size ^= is_odd("malformed") ? 1U << 31 : 0;
}

#if OPAL_MAJOR_VERSION < 5
static __typeof__(opal_pmix.put) real_put;

static int refuse_one_put(opal_pmix_scope_t scope, opal_value_t *value)
{
    (void) scope, (void) value;
    opal_pmix.put = real_put;
    return OPAL_ERROR;
}
#endif

const mca_btl_ib_port_t *__wrap_mca_btl_ib_connect_open(mca_btl_ib_record_t *record,
                                                        mca_btl_ib_cause_t *cause)
{
    const mca_btl_ib_port_t *failed = __real_mca_btl_ib_connect_open(record, cause);
    estrange(record);
#if OPAL_MAJOR_VERSION < 5
    if (is_odd("unpublished")) {
        real_put = opal_pmix.put;
        opal_pmix.put = refuse_one_put;
    }
#endif
    return failed;
}

bool __wrap_mca_btl_ib_record_read(const void *bytes, size_t size, mca_btl_ib_record_t *record,
                                   mca_btl_ib_text_t *objection)
{
    mca_btl_ib_record_t copy;
    memcpy(&copy, bytes, size);
    estrange(&copy);
    return __real_mca_btl_ib_record_read(&copy, size, record, objection);
}

/* The kernel knows none of the model's interfaces, so they would all count as routed. */
void __wrap_mca_btl_ib_discover_routes(mca_btl_ib_discovery_t *discovery)
{
    __real_mca_btl_ib_discover_routes(discovery);
    for (int i = 0; is_odd("no-gateway") && i < discovery->port_count; ++i) {
        for (int k = 0; k < discovery->ports[i].address_count; ++k) {
            discovery->ports[i].addresses[k].wire.flags |= BTL_IB_ADDRESS_UNROUTED;
        }
    }
}

struct ibv_device **__wrap_ibv_get_device_list(int *count)
{
    if (is_odd("no-verbs-module")) {
        errno = ENOSYS;
        return NULL;
    }
    struct ibv_device **devices = __real_ibv_get_device_list(count);
    if (is_odd("usnic")) {
        devices[0]->transport_type = IBV_TRANSPORT_USNIC_UDP;
    }
    return devices;
}

struct ibv_context *__wrap_ibv_open_device(struct ibv_device *device)
{
    errno = EACCES;
    return is_odd("forbidden") ? NULL : __real_ibv_open_device(device);
}

int __wrap_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    int error = __real_ibv_query_device(context, limits);
    if (is_odd("no-ports")) {
        limits->phys_port_cnt = 0;
    }
    return is_odd("mute-device") ? EIO : error;
}

int __wrap_ibv_query_port(struct ibv_context *context, uint8_t number,
                          struct _compat_ibv_port_attr *attr)
{
    return is_odd("mute-port") ? EIO : __real_ibv_query_port(context, number, attr);
}

/* An IPoIB interface ib0, with 198.18.0.1/24, on port 2 of the first device. */
typedef struct {
    struct ifaddrs entries[2];
    struct sockaddr_in ip, netmask;
    union {
        struct sockaddr_ll link;
        uint8_t bytes[offsetof(struct sockaddr_ll, sll_addr) + 20];
    };
} ipoib_t;

int __wrap_getifaddrs(struct ifaddrs **list)
{
    int result = __real_getifaddrs(list);
    if (0 != result || !is_odd("ipoib")) {
        return result;
    }
    struct ibv_device **devices = __real_ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]);
    union ibv_gid gid;
    (void) ibv_query_gid(context, 2, 0, &gid);
    ibv_close_device(context);
    ibv_free_device_list(devices);

    ipoib_t *ipoib = calloc(1, sizeof(*ipoib));
    ipoib->link = (struct sockaddr_ll){.sll_family = AF_PACKET, .sll_halen = 20};
    memcpy(ipoib->bytes + sizeof(ipoib->bytes) - sizeof(gid), &gid, sizeof(gid));
    ipoib->ip = (struct sockaddr_in){AF_INET, .sin_addr = {inet_addr("198.18.0.1")}};
    ipoib->netmask = (struct sockaddr_in){AF_INET, .sin_addr = {inet_addr("255.255.255.0")}};
    ipoib->entries[0]
        = (struct ifaddrs){&ipoib->entries[1], "ib0", IFF_UP, .ifa_addr = (void *) &ipoib->link};
    ipoib->entries[1] = (struct ifaddrs){*list, "ib0", IFF_UP, .ifa_addr = (void *) &ipoib->ip,
                                         .ifa_netmask = (void *) &ipoib->netmask};
    *list = ipoib->entries;
    return 0;
}

void __wrap_freeifaddrs(struct ifaddrs *list)
{
    if (is_odd("ipoib")) {
        ipoib_t *ipoib = (ipoib_t *) list;
        list = ipoib->entries[1].ifa_next;
        free(ipoib);
    }
    __real_freeifaddrs(list);
}
