/* A ring record lands on older ones, byte by byte or word by word, and the receiver looks after
 * each piece. It must see nothing until it sees exactly the packet. */
#include "btl_ib/messages/btl_ib_packet.h"
#include "tests/unit/property.h"

static _Alignas(8) char slot[BTL_IB_LONG_SLOT];
static char *const slot_end = slot + sizeof(slot);

static const char *look(uint32_t seq, bool checked, mca_btl_ib_record_copy_t *copy)
{
    bool stamped = 0 == memcmp(slot_end - sizeof(seq), &seq, sizeof(seq));
    return stamped ? mca_btl_ib_ring_record_open(slot_end, checked, copy) : NULL;
}

/* Without a checksum the adapter has promised ascending order. */
static void choose_order(size_t *order, size_t count, bool checked)
{
    bool backwards = checked && one_in(3);
    bool shuffled = checked && !backwards;
    for (size_t i = 0; i < count; ++i) {
        size_t other = shuffled ? between(0, i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = backwards ? count - 1 - i : i;
    }
}

static void place(const char *packet, mca_btl_ib_stamp_t stamp, bool checked)
{
    char record[BTL_IB_LONG_SLOT];
    memset(record, 0xff, sizeof(record));
    memcpy(record, packet, stamp.length);
    size_t size = mca_btl_ib_ring_record_seal(record, stamp, checked);
    REQUIRE(size == mca_btl_ib_ring_record_size(stamp.length, checked));

    size_t piece = one_in(2) ? 1 : 8;
    size_t order[BTL_IB_LONG_SLOT];
    choose_order(order, size / piece, checked);
    mca_btl_ib_record_copy_t copy;
    const char *seen = NULL;
    for (size_t i = 0; i < size / piece; ++i) {
        size_t at = order[i] * piece;
        memcpy(slot_end - size + at, record + at, piece);
        seen = look(stamp.seq, checked, &copy);
        REQUIRE(NULL == seen
                || (stamp.length == copy.stamp.length && 0 == memcmp(seen, packet, stamp.length)));
    }
    REQUIRE(NULL != seen);
}

/* Real traffic repeats itself, and differs from the slot's last packet in a few bits at most. */
static void vary(char *packet, size_t length)
{
    if (one_in(4)) {
        random_fill(packet, length);
    } else if (one_in(8)) {
        memset(packet, 0, length);
    }
    unsigned bit = one_in(2) ? 63 : between(0, 63);
    for (int flips = (int) between(0, 4); flips > 0; --flips) {
        size_t word = between(0, length / 8 - 1);
        ((uint8_t *) packet)[8 * word + bit / 8] ^= 1U << bit % 8;
        if (one_in(2) && 8 * word + 16 <= length) {
            ((uint8_t *) packet)[8 * word + 8 + (bit / 8 ^ 4)] ^= 1U << bit % 8;
        }
    }
}

static void property(void)
{
    bool checked = !one_in(4);
    size_t longest = mca_btl_ib_ring_slot_size(checked) - mca_btl_ib_ring_record_size(0, checked);
    mca_btl_ib_stamp_t stamp
        = {.length = sizeof(mca_btl_ib_header_t),
           .seq = one_in(2) ? random_bits() : -between(0, 4 * BTL_IB_SEND_WINDOW)};
    uint32_t before = stamp.seq - 1;
    memset(slot, 0, sizeof(slot));
    memcpy(slot_end - sizeof(before), &before, sizeof(before));
    char packet[BTL_IB_LONG_SLOT] = {0};
    for (int lap = 0; lap < 8; ++lap, stamp.seq += BTL_IB_SEND_WINDOW) {
        if (0 == lap || one_in(3)) {
            stamp.length = between(sizeof(mca_btl_ib_header_t), one_in(2) ? 48 : longest);
        }
        vary(packet, stamp.length);
        place(packet, stamp, checked);
    }
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 3000, property);
}
