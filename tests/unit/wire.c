/* Whatever is well formed is read back unchanged; one bad field or a wrong size is refused. */
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/messages/btl_ib_packet.h"
#include "tests/unit/property.h"

/* Gives one field a value from `low` to `high`, requires a refusal, and puts the field back. */
#define REFUSED_WITH(field, low, high, accepted)                                                   \
    do {                                                                                           \
        __typeof__(field) kept = (field);                                                          \
        (field) = one_in(2) ? (uint64_t) (low) : between(low, high);                               \
        REQUIRE(!(accepted));                                                                      \
        (field) = kept;                                                                            \
    } while (0)

static mca_btl_ib_address_t any_address(void)
{
    mca_btl_ib_address_t address;
    random_fill(&address, sizeof(address));
    address.max_message = between(4096, UINT32_MAX);
    address.speed = between(1, UINT32_MAX);
    address.fabric = between(BTL_IB_INFINIBAND, BTL_IB_IWARP);
    address.method = between(BTL_IB_METHOD_UD, BTL_IB_METHOD_RDMACM);
    address.prefix_bits = between(0, 128);
    address.port = between(0, BTL_IB_MAX_PORTS - 1);
    address.device = between(0, BTL_IB_MAX_PORTS - 1);
    address.mtu = between(1, 5);
    address.read_depth = between(1, UINT8_MAX);
    return address;
}

static void spoil_address(mca_btl_ib_address_t *address, bool (*accepts)(void))
{
    REFUSED_WITH(address->max_message, 0, 4095, accepts());
    REFUSED_WITH(address->speed, 0, 0, accepts());
    REFUSED_WITH(address->fabric, BTL_IB_IWARP + 1, UINT8_MAX, accepts());
    REFUSED_WITH(address->method, BTL_IB_METHOD_RDMACM + 1, UINT8_MAX, accepts());
    REFUSED_WITH(address->prefix_bits, 129, UINT8_MAX, accepts());
    REFUSED_WITH(address->port, BTL_IB_MAX_PORTS, UINT8_MAX, accepts());
    REFUSED_WITH(address->device, BTL_IB_MAX_PORTS, UINT8_MAX, accepts());
    REFUSED_WITH(address->mtu, 0, 0, accepts());
    REFUSED_WITH(address->mtu, 6, UINT8_MAX, accepts());
    REFUSED_WITH(address->read_depth, 0, 0, accepts());
}

static mca_btl_ib_record_t record;
static size_t record_size;
static mca_btl_ib_text_t objection;

static bool record_is_accepted(void)
{
    mca_btl_ib_record_t copy;
    objection.length = 0;
    bool accepted = mca_btl_ib_record_read(&record, record_size, &copy, &objection);
    REQUIRE(accepted == (0 == objection.length));
    REQUIRE(!accepted || 0 == memcmp(&record, &copy, record_size));
    return accepted;
}

static void records(void)
{
    record = (mca_btl_ib_record_t){
        .version = BTL_IB_WIRE_VERSION,
        .big_endian = BTL_IB_BIG_ENDIAN,
        .address_count = between(1, BTL_IB_MAX_ADDRESSES),
        .buffer_size = between(BTL_IB_SMALLEST_BUFFER, BTL_IB_LARGEST_BUFFER),
        .token = random_bits(),
    };
    memset(record.host, (int) between('a', 'z'), between(0, sizeof(record.host) - 1));
    for (int i = 0; i < record.address_count; ++i) {
        record.addresses[i] = any_address();
    }
    record_size = mca_btl_ib_record_size(&record);
    REQUIRE(record_is_accepted());
    REFUSED_WITH(record.version, BTL_IB_WIRE_VERSION + 1, UINT8_MAX, record_is_accepted());
    REQUIRE(NULL != strstr(objection.text, "wire version"));
    REFUSED_WITH(record.big_endian, !BTL_IB_BIG_ENDIAN, !BTL_IB_BIG_ENDIAN, record_is_accepted());
    REQUIRE(NULL != strstr(objection.text, "big-endian"));
    REFUSED_WITH(record.address_count, record.address_count + 1, UINT8_MAX, record_is_accepted());
    REFUSED_WITH(record.buffer_size, 0, BTL_IB_SMALLEST_BUFFER - 1, record_is_accepted());
    REFUSED_WITH(record.buffer_size, BTL_IB_LARGEST_BUFFER + 1, UINT32_MAX, record_is_accepted());
    REFUSED_WITH(record_size, 0, record_size - 1, record_is_accepted());
    REFUSED_WITH(record.tcp.count, BTL_IB_MAX_IPS + 1, UINT16_MAX, record_is_accepted());
    spoil_address(&record.addresses[between(0, record.address_count - 1)], record_is_accepted);

    /* A host's name reaches the user's terminal. */
    memset(record.host, '\033', sizeof(record.host));
    mca_btl_ib_record_t copy;
    REQUIRE(mca_btl_ib_record_read(&record, record_size, &copy, &objection));
    REQUIRE(sizeof(copy.host) - 1 == strspn(copy.host, "?"));
}

static mca_btl_ib_datagram_t datagram;

static bool datagram_is_accepted(void)
{
    mca_btl_ib_datagram_t copy;
    bool accepted = mca_btl_ib_datagram_read(&datagram, sizeof(datagram), &copy);
    REQUIRE(!accepted || 0 == memcmp((char *) &datagram, (char *) &copy, sizeof(copy)));
    return accepted;
}

static void handshakes(void)
{
    mca_btl_ib_handshake_t *handshake = &datagram.handshake;
    random_fill(handshake, sizeof(*handshake));
    handshake->version = BTL_IB_WIRE_VERSION;
    handshake->kind = between(BTL_IB_REQUEST, BTL_IB_REJECT);
    handshake->lane = between(0, BTL_IB_LANES - 1);
    handshake->reason = between(BTL_IB_REJECTED_BUSY, BTL_IB_REJECTED_FAILED);
    handshake->mtu = between(1, 5);
    handshake->read_depth = between(1, UINT8_MAX);
    handshake->address = between(0, BTL_IB_MAX_ADDRESSES - 1);
    handshake->credits = one_in(2) ? 0 : between(BTL_IB_FEWEST_CREDITS, UINT8_MAX);
    handshake->qp_number = between(0, 0xffffff);
    handshake->psn = between(0, 0xffffff);
    handshake->buffer_size = between(BTL_IB_SMALLEST_BUFFER, BTL_IB_LARGEST_BUFFER);
    datagram.sender = any_address();
    REQUIRE(datagram_is_accepted());

    mca_btl_ib_datagram_t copy;
    size_t size = between(0, sizeof(datagram) - 1);
    REQUIRE(!mca_btl_ib_datagram_read(&datagram, size, &copy));
    /* rdma_cm pads private data. */
    REQUIRE(mca_btl_ib_handshake_read(&datagram, size, &copy.handshake)
            == (size >= sizeof(*handshake)));

    REFUSED_WITH(handshake->version, BTL_IB_WIRE_VERSION + 1, UINT8_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->kind, 0, 0, datagram_is_accepted());
    REFUSED_WITH(handshake->kind, BTL_IB_REJECT + 1, UINT8_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->lane, BTL_IB_LANES, UINT8_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->mtu, 0, 0, datagram_is_accepted());
    REFUSED_WITH(handshake->mtu, 6, UINT8_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->read_depth, 0, 0, datagram_is_accepted());
    REFUSED_WITH(handshake->address, BTL_IB_MAX_ADDRESSES, UINT8_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->credits, 1, BTL_IB_FEWEST_CREDITS - 1, datagram_is_accepted());
    REFUSED_WITH(handshake->qp_number, 1 << 24, UINT32_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->psn, 1 << 24, UINT32_MAX, datagram_is_accepted());
    REFUSED_WITH(handshake->buffer_size, 0, BTL_IB_SMALLEST_BUFFER - 1, datagram_is_accepted());
    REFUSED_WITH(handshake->buffer_size, BTL_IB_LARGEST_BUFFER + 1, UINT32_MAX,
                 datagram_is_accepted());
    spoil_address(&datagram.sender, datagram_is_accepted);
    handshake->kind = BTL_IB_REJECT;
    REFUSED_WITH(handshake->reason, BTL_IB_REJECTED_FAILED + 1, UINT8_MAX, datagram_is_accepted());
}

/* A packet that is cut short yields its whole parts and no more. */
static void packed_messages(void)
{
    enum {
        PARTS = 8,
        LONGEST = 40
    };
    char messages[PARTS][LONGEST];
    size_t lengths[PARTS];
    char packet[PARTS * (LONGEST + sizeof(mca_btl_ib_part_t))];
    random_fill(messages, sizeof(messages));
    memset(packet, 0xff, sizeof(packet));
    char *end = packet;
    for (int i = 0; i < PARTS; ++i) {
        lengths[i] = between(0, LONGEST);
        memcpy(mca_btl_ib_part_add(&end, i, lengths[i]), messages[i], lengths[i]);
    }
    end -= one_in(2) ? 0 : between(0, end - packet);

    char *at = packet;
    mca_btl_ib_part_t part;
    for (int i = 0; i < PARTS && at + mca_btl_ib_part_size(lengths[i]) <= end; ++i) {
        const char *message = mca_btl_ib_part_read(&at, end, &part);
        REQUIRE(NULL != message && 0 == (message - packet) % 8);
        REQUIRE(i == part.tag && lengths[i] == part.length);
        REQUIRE(0 == memcmp(message, messages[i], lengths[i]));
        for (const char *padding = message + lengths[i]; padding < at; ++padding) {
            REQUIRE(0 == *padding);
        }
    }
    REQUIRE(NULL == mca_btl_ib_part_read(&at, end, &part));
}

static void property(void)
{
    records();
    handshakes();
    packed_messages();
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 5000, property);
}
