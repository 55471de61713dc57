/* Start-up records, which ranks exchange through Open MPI's modex. */
#ifndef MCA_BTL_IB_MODEX_H
#define MCA_BTL_IB_MODEX_H

#include "btl_ib/btl/btl_ib_compat.h"

/* A process that ends its last MPI session and starts another publishes anew, in a later round. */
void mca_btl_ib_start_round(void);
bool mca_btl_ib_is_first_round(void);

bool mca_btl_ib_publish(void *record, size_t size);
/* For a rank without ports, so that nobody waits for its record. */
void mca_btl_ib_publish_no_record(void);

/* False if the rank does not use ib. The caller frees `bytes` in either case. */
bool mca_btl_ib_fetch_record(opal_process_name_t name, void **bytes, size_t *size);
/* The same as a guess, which never takes long. */
bool mca_btl_ib_has_ports(opal_process_name_t name);

#endif
