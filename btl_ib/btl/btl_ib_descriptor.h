/* The sending half of the module's table. A descriptor lives in the message that it describes. */
#ifndef MCA_BTL_IB_DESCRIPTOR_H
#define MCA_BTL_IB_DESCRIPTOR_H

#include "btl_ib/btl/btl_ib.h"

#include "opal/datatype/opal_convertor.h"

mca_btl_base_descriptor_t *mca_btl_ib_alloc(mca_btl_base_module_t *module,
                                            mca_btl_ib_btl_endpoint_t *endpoint, uint8_t order,
                                            size_t size, uint32_t flags);
int mca_btl_ib_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *mca_btl_ib_prepare_src(mca_btl_base_module_t *module,
                                                  mca_btl_ib_btl_endpoint_t *endpoint,
                                                  opal_convertor_t *convertor, uint8_t order,
                                                  size_t reserve, size_t *size, uint32_t flags);
int mca_btl_ib_send_descriptor(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                               mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag);

/* As mca_btl_ib_alloc, under the lock. */
mca_btl_base_descriptor_t *mca_btl_ib_descriptor_new(mca_btl_ib_endpoint_t *endpoint, uint8_t order,
                                                     size_t size, uint32_t flags);

#endif
