#include "btl_ib/connect/btl_ib_wire.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
    LARGEST_24_BITS = 0xffffff
};

static const char *byte_order(bool big_endian)
{
    return big_endian ? "big-endian" : "little-endian";
}

bool mca_btl_ib_record_read(const void *bytes, size_t size, mca_btl_ib_record_t *record,
                            mca_btl_ib_text_t *objection)
{
    memset(record, 0, sizeof(*record));
    memcpy(record, bytes, MIN(size, sizeof(*record)));
    if (BTL_IB_WIRE_VERSION != record->version || BTL_IB_BIG_ENDIAN != record->big_endian) {
        mca_btl_ib_append(objection,
                          "it speaks wire version %d, %s, and this rank version %d, %s; install "
                          "the same release of ib on hosts of one byte order",
                          record->version, byte_order(record->big_endian), BTL_IB_WIRE_VERSION,
                          byte_order(BTL_IB_BIG_ENDIAN));
        return false;
    }
    bool sane
        = record->address_count <= BTL_IB_MAX_ADDRESSES && size == mca_btl_ib_record_size(record)
          && mca_btl_ib_is_buffer_size(record->buffer_size) && record->tcp.count <= BTL_IB_MAX_IPS;
    for (int i = 0; sane && i < record->address_count; ++i) {
        sane = mca_btl_ib_address_is_sane(&record->addresses[i])
               && record->ud_numbers[i] <= LARGEST_24_BITS;
    }
    if (!sane) {
        mca_btl_ib_append(objection, "its start-up record is malformed; install the same release "
                                     "of ib on every host");
        return false;
    }
    record->host[sizeof(record->host) - 1] = '\0';
    for (char *at = record->host; '\0' != *at; ++at) {
        if (!isgraph((unsigned char) *at)) {
            *at = '?';
        }
    }
    return true;
}

bool mca_btl_ib_handshake_read(const void *bytes, size_t size, mca_btl_ib_handshake_t *handshake)
{
    if (size < sizeof(*handshake)) {
        return false;
    }
    memcpy(handshake, bytes, sizeof(*handshake));
    return BTL_IB_WIRE_VERSION == handshake->version && BTL_IB_REQUEST <= handshake->kind
           && handshake->kind <= BTL_IB_REJECT && handshake->lane < BTL_IB_LANES
           && (BTL_IB_REJECT != handshake->kind || handshake->reason <= BTL_IB_REJECTED_FAILED)
           && mca_btl_ib_is_mtu(handshake->mtu) && 0 < handshake->read_depth
           && handshake->address < BTL_IB_MAX_ADDRESSES
           && (0 == handshake->credits || handshake->credits >= BTL_IB_FEWEST_CREDITS)
           && handshake->qp_number <= LARGEST_24_BITS && handshake->psn <= LARGEST_24_BITS
           && mca_btl_ib_is_buffer_size(handshake->buffer_size);
}

bool mca_btl_ib_datagram_read(const void *bytes, size_t size, mca_btl_ib_datagram_t *datagram)
{
    if (size != sizeof(*datagram)) {
        return false;
    }
    memcpy(datagram, bytes, sizeof(*datagram));
    return mca_btl_ib_handshake_read(bytes, size, &datagram->handshake)
           && mca_btl_ib_address_is_sane(&datagram->sender);
}
