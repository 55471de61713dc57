#include "btl_ib/btl/btl_ib_sendi.h"

#include "btl_ib/btl/btl_ib_descriptor.h"

__attribute__((noinline)) static void pack(opal_convertor_t *convertor, void *to, size_t size)
{
    (void) mca_btl_ib_pack(convertor, &to, size);
}

int mca_btl_ib_sendi(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *btl_endpoint,
                     opal_convertor_t *convertor, void *header, size_t header_size,
                     size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t **descriptor)
{
    (void) module;
    mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_from_btl(btl_endpoint);
    size_t size = header_size + payload_size;
    BTL_IB_LOCK();
    char *message = mca_btl_ib_reserve(&mca_btl_ib_core, endpoint, size);
    if (OPAL_UNLIKELY(NULL == message)) {
        /* ob1 fills this descriptor and sends it, and it joins the backlog. */
        if (NULL != descriptor) {
            *descriptor = mca_btl_ib_descriptor_new(endpoint, order, size, flags);
        }
        BTL_IB_UNLOCK();
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    mca_btl_ib_copy(message, header, header_size);
    /* Without a payload, there may be no convertor. */
    if (payload_size > 0 && OPAL_LIKELY(mca_btl_ib_is_plain(convertor))) {
        void *payload;
        opal_convertor_get_current_pointer(convertor, &payload);
        mca_btl_ib_copy(message + header_size, payload, payload_size);
    } else if (payload_size > 0) {
        pack(convertor, message + header_size, payload_size);
    }
    mca_btl_ib_commit(endpoint, tag, size);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}
