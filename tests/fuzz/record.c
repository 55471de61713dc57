/* A peer's start-up record: read, described to the user, and paired with our own addresses. */
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/fabric/btl_ib_pairing.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>

static void check_pairing(const mca_btl_ib_address_t *ours, int count,
                          const mca_btl_ib_record_t *record)
{
    mca_btl_ib_path_t room[2][BTL_IB_MAX_PATHS];
    mca_btl_ib_pairing_t here = {.paths = room[0]};
    mca_btl_ib_pairing_t there = {.paths = room[1]};
    mca_btl_ib_pair(ours, count, record->addresses, record->address_count, true, &here);
    mca_btl_ib_pair(record->addresses, record->address_count, ours, count, false, &there);
    REQUIRE(NULL != here.reason && here.path_count <= BTL_IB_MAX_PATHS);
    REQUIRE(here.rail_count <= MIN(here.path_count, BTL_IB_MAX_PORTS));
    REQUIRE((0 == here.rail_count) == (0 == here.path_count));
    REQUIRE(here.path_count == there.path_count && here.rail_count == there.rail_count);
    for (int i = 0; i < here.path_count; ++i) {
        REQUIRE(here.paths[i].local < count && here.paths[i].remote < record->address_count);
        REQUIRE(here.paths[i].local == there.paths[i].remote);
        REQUIRE(here.paths[i].remote == there.paths[i].local);
    }
}

static void use(const mca_btl_ib_record_t *record)
{
    REQUIRE(strnlen(record->host, sizeof(record->host)) < sizeof(record->host));
    for (const char *at = record->host; '\0' != *at; ++at) {
        REQUIRE(isprint((unsigned char) *at));
    }
    mca_btl_ib_text_t text = {0};
    for (int i = 0; i < record->address_count; ++i) {
        mca_btl_ib_append(&text, "%s", mca_btl_ib_fabric_name(record->addresses[i].fabric));
        mca_btl_ib_append_address(&text, &record->addresses[i]);
    }
    const mca_btl_ib_address_t ours[] = {sound_address(1, 0), sound_address(1, 1)};
    check_pairing(ours, 2, record);
    /* Its own first half is a partner on whatever fabric the record names. */
    check_pairing(record->addresses, record->address_count / 2, record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    mca_btl_ib_record_t model = {.version = BTL_IB_WIRE_VERSION,
                                 .big_endian = BTL_IB_BIG_ENDIAN,
                                 .address_count = take_byte(&input) % (BTL_IB_MAX_ADDRESSES + 4),
                                 .buffer_size = 8192,
                                 .host = "n2"};
    for (int i = 0; i < BTL_IB_MAX_ADDRESSES; ++i) {
        model.addresses[i] = sound_address(2, i % BTL_IB_MAX_PORTS);
    }
    size_t length = mca_btl_ib_record_size(&model) ^ take_byte(&input);
    void *bytes = take_variant(&input, length, &model, sizeof(model));

    mca_btl_ib_record_t record;
    mca_btl_ib_text_t objection = {0};
    bool accepted = mca_btl_ib_record_read(bytes, length, &record, &objection);
    REQUIRE(accepted == (0 == objection.length));
    if (accepted) {
        use(&record);
    }
    free(bytes);
    return 0;
}
