/* The component as Open MPI sees it: one module, whatever the number of ports. */
#ifndef MCA_BTL_IB_H
#define MCA_BTL_IB_H

#include "btl_ib/transfer/btl_ib_transfer.h"

__attribute__((visibility("default"))) extern mca_btl_base_component_t mca_btl_ib_component;

/* btl_ib_component.c: what that process published at start-up, for the caller to free. */
bool mca_btl_ib_fetch_record(opal_process_name_t name, void **bytes, size_t *size);

/* btl_ib_module.c */
extern mca_btl_base_module_t mca_btl_ib_module;
/* Puts back the defaults, since a later session starts afresh. */
void mca_btl_ib_module_reset(void);
/* Once the fabric, the cache and the listeners are open. */
void mca_btl_ib_module_open(void);

/* btl_ib_own_lock.c: gets dynamic windows past a deadlock in osc/rdma. */
void mca_btl_ib_admit_to_own_lock(mca_btl_base_module_t *module);

/* btl_ib_params.c */
int mca_btl_ib_params_register(void);
/* Fills in mca_btl_ib_settings. Returns false if some setting makes no sense, and says which. */
bool mca_btl_ib_params_read(mca_btl_ib_text_t *complaint);
/* Complains of each btl_ib_ name in the environment that is none of ours. */
void mca_btl_ib_params_check_spelling(mca_btl_ib_text_t *complaint);
/* Whether the user named ib in the btl parameter. */
bool mca_btl_ib_was_named(void);

/* btl_ib_start.c: chooses and opens ports, and fills in the record. False leaves ib out. */
bool mca_btl_ib_start(mca_btl_ib_record_t *record);
/* Its steps, which btl-ib-doctor takes too. They print no message. */
typedef enum {
    BTL_IB_PORTS_OPEN,
    BTL_IB_NO_PORT,
    BTL_IB_LIMIT_TOO_LOW
} mca_btl_ib_outcome_t;
mca_btl_ib_outcome_t mca_btl_ib_open_ports(mca_btl_ib_survey_t *survey,
                                           mca_btl_ib_ranking_t *ranking,
                                           mca_btl_ib_record_t *record);
/* The bytes that a rank must be able to lock to use these ports. */
uint64_t mca_btl_ib_limit_needed(const mca_btl_ib_survey_t *survey,
                                 const mca_btl_ib_ranking_t *ranking);
/* Complains of each entry of if_include or if_exclude that matches nothing. */
void mca_btl_ib_check_list(const mca_btl_ib_survey_t *survey, mca_btl_ib_text_t *complaint);

/* btl_ib_counters.c */
void mca_btl_ib_counters_register(void);
void mca_btl_ib_counters_report(void);

#endif
