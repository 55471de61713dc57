/* What the peers on one host have in common, if they have chosen the same ports. It is kept once
 * for all of them, and lasts until the core is closed. */
#ifndef MCA_BTL_IB_HOST_H
#define MCA_BTL_IB_HOST_H

#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/fabric/btl_ib_pairing.h"

typedef struct {
    mca_btl_ib_pairing_t pairing;
    struct mca_btl_ib_cabling *cabling;
    uint8_t places[BTL_IB_MAX_ADDRESSES]; /* of its addresses in the cabling */
    uint16_t atomic_paths; /* the number of paths over which we can ask its adapter for atomics */

    /* Hosts are told apart by the bytes from here on. */
    uint8_t address_count;
    bool we_lead, several_adapters;
    uint8_t ip_count;
    uint32_t ips[BTL_IB_MAX_IPS]; /* for TCP, in network byte order */
    char name[BTL_IB_NAME_SIZE];
    mca_btl_ib_address_t addresses[]; /* without `listener`, which is each process's own */
} mca_btl_ib_host_t;

/* That of every peer without a record. It has no address and no path. */
extern mca_btl_ib_host_t mca_btl_ib_unknown_host;

/* Finds or makes it, and pairs our addresses with its. NULL when out of memory. */
mca_btl_ib_host_t *mca_btl_ib_host_of(const mca_btl_ib_record_t *record, bool we_lead);
void mca_btl_ib_hosts_close(void);
/* Whether we can ask its adapter for atomics over this path. */
bool mca_btl_ib_carries_atomics(const mca_btl_ib_host_t *host, int path);

#endif
