/* The MCA parameters. They are registered as text and parsed here, because Open MPI would read
 * "abc" as 0 and "010" as 8 without a word. */
#ifndef MCA_BTL_IB_PARAMS_H
#define MCA_BTL_IB_PARAMS_H

#include "btl_ib/btl/btl_ib.h"

int mca_btl_ib_params_register(const mca_base_component_t *component);
/* Fills in mca_btl_ib_settings. Returns false if some setting makes no sense, and says which. */
bool mca_btl_ib_params_read(mca_btl_ib_text_t *complaint);
/* Complains of each btl_ib_ name in the environment that is none of ours. */
void mca_btl_ib_params_check_spelling(mca_btl_ib_text_t *complaint);
/* Whether the user named ib in the btl parameter. */
bool mca_btl_ib_was_named(void);

#endif
