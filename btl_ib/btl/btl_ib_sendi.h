/* btl_sendi, the way of a short message. It goes on in messages/btl_ib_send.c. */
#ifndef MCA_BTL_IB_SENDI_H
#define MCA_BTL_IB_SENDI_H

#include "btl_ib/btl/btl_ib.h"

int mca_btl_ib_sendi(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                     opal_convertor_t *convertor, void *header, size_t header_size,
                     size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t **descriptor);

#endif
