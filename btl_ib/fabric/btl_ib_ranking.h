/* The order in which one rank takes its host's usable ports. */
#ifndef MCA_BTL_IB_RANKING_H
#define MCA_BTL_IB_RANKING_H

#include "btl_ib/fabric/btl_ib_address.h"

enum {
    BTL_IB_MAX_DISCOVERED_PORTS = 64
};

typedef struct {
    mca_btl_ib_address_t address; /* the port's best */
    int adapter;                  /* equal for ports of one device */
    int distance;                 /* from the CPUs that the rank is bound to */
} mca_btl_ib_candidate_t;

typedef struct {
    int ports[BTL_IB_MAX_PORTS]; /* indices of candidates, best first */
    int count;
    int rail_count;   /* the rank's choice; the ports after these are spares */
    int active_count; /* those and the anchor; the ports after these stand by */
    int anchor;       /* the candidate that every rank of the host makes ready */
} mca_btl_ib_ranking_t;

/* Whether two ports of a host are alike enough to be rails together. */
bool mca_btl_ib_may_share_transfers(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b);

/* `count` is from 1 to BTL_IB_MAX_DISCOVERED_PORTS. */
void mca_btl_ib_rank_ports(const mca_btl_ib_candidate_t *candidates, int count, int max_rails,
                           unsigned local_rank, mca_btl_ib_ranking_t *ranking);

#endif
