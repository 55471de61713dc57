/* One way to reach a port, as peers see it. A port has one per partition or per IP subnet. */
#ifndef MCA_BTL_IB_ADDRESS_H
#define MCA_BTL_IB_ADDRESS_H

#include "btl_ib/base/btl_ib_log.h"
#include "btl_ib/fabric/btl_ib_settings.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    BTL_IB_MAX_PORT_ADDRESSES = 4,
    BTL_IB_MAX_ADDRESSES = 32, /* so that a set of them is one word */
};

/* In order of preference, at equal speed. */
enum {
    BTL_IB_INFINIBAND,
    BTL_IB_ROCE,
    BTL_IB_IWARP
};

enum {
    BTL_IB_ADDRESS_ROCE_V1 = 1 << 0,
    BTL_IB_ADDRESS_NEEDS_GRH = 1 << 1,
    BTL_IB_ADDRESS_HAS_SRQ = 1 << 2,
    BTL_IB_ADDRESS_SPARE = 1 << 3,      /* for peers that the chosen ports do not reach */
    BTL_IB_ADDRESS_ATOMICS = 1 << 4,    /* on the one adapter that does this host's atomics */
    BTL_IB_ADDRESS_UNROUTED = 1 << 5,   /* its interface has no route out of the subnet */
    BTL_IB_ADDRESS_MORE_PORTS = 1 << 6, /* its process has left usable ports closed */
    BTL_IB_ADDRESS_ANCHOR = 1 << 7,     /* on the adapter that all ranks of this host open */
};

/* Goes on the wire. */
typedef struct {
    uint8_t gid[16];   /* the GID on InfiniBand with UD, else the IP address (IPv4 mapped) */
    uint32_t listener; /* UD queue pair number, or rdma_cm port */
    uint32_t max_message;
    uint32_t speed; /* Mbit/s */
    uint16_t lid;
    uint16_t pkey;
    uint8_t fabric;
    uint8_t method;
    uint8_t prefix_bits;
    uint8_t flags;
    uint8_t port;   /* place among its process's ports, best first */
    uint8_t device; /* place among its process's devices */
    uint8_t mtu;    /* enum ibv_mtu */
    uint8_t read_depth;
} mca_btl_ib_address_t;

_Static_assert(40 == sizeof(mca_btl_ib_address_t), "wire layout");

static inline bool mca_btl_ib_routed_by_lid(const mca_btl_ib_address_t *address)
{
    return BTL_IB_INFINIBAND == address->fabric && BTL_IB_METHOD_UD == address->method;
}

bool mca_btl_ib_same_prefix(const uint8_t a[16], const uint8_t b[16], int bits);
bool mca_btl_ib_is_ipv4(const uint8_t ip[16]);
bool mca_btl_ib_is_link_local(const uint8_t ip[16]);

/* 0 is best. From BTL_IB_LAST_RESORT on, an address does not cross a router. */
enum {
    BTL_IB_LAST_RESORT = 2
};
int mca_btl_ib_address_grade(const mca_btl_ib_address_t *address);

/* Picks the addresses of one port that are worth publishing, best first. Returns how many. */
int mca_btl_ib_addresses_choose(const mca_btl_ib_address_t *found, int count,
                                int chosen[BTL_IB_MAX_PORT_ADDRESSES]);

/* Whether an address that came from a peer can be used as it is. */
bool mca_btl_ib_address_is_sane(const mca_btl_ib_address_t *address);

void mca_btl_ib_append_ip(mca_btl_ib_text_t *text, const uint8_t ip[16], int prefix_bits);
void mca_btl_ib_append_address(mca_btl_ib_text_t *text, const mca_btl_ib_address_t *address);
const char *mca_btl_ib_fabric_name(int fabric);

#endif
