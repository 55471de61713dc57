/* From the settings to open ports, or to one true reason why there are none. */
#ifndef MCA_BTL_IB_START_H
#define MCA_BTL_IB_START_H

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/fabric/btl_ib_discovery.h"

/* Chooses and opens ports, and fills in the record. False leaves ib out. */
bool mca_btl_ib_start(const mca_btl_ib_owner_t *owner, mca_btl_ib_record_t *record);

/* Its steps, which btl-ib-doctor takes too. They print no message. */
typedef enum {
    BTL_IB_PORTS_OPEN,
    BTL_IB_NO_PORT,
    BTL_IB_LIMIT_TOO_LOW
} mca_btl_ib_outcome_t;

mca_btl_ib_outcome_t mca_btl_ib_open_ports(mca_btl_ib_discovery_t *discovery,
                                           mca_btl_ib_ranking_t *ranking,
                                           mca_btl_ib_record_t *record);
/* The bytes that a rank must be able to lock to use these ports. */
uint64_t mca_btl_ib_limit_needed(const mca_btl_ib_discovery_t *discovery,
                                 const mca_btl_ib_ranking_t *ranking);
/* Complains of each entry of if_include or if_exclude that matches nothing. */
void mca_btl_ib_check_list(const mca_btl_ib_discovery_t *discovery, mca_btl_ib_text_t *complaint);

#endif
