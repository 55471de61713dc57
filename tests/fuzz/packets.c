/* A run of packets from one peer, as sends and as ring records, through the real receive path:
 * headers, packed messages and ring control. What that path calls is a stand-in that checks. */
#include "btl_ib/fabric/btl_ib_pinning.h"
#include "btl_ib/transfer/btl_ib_post.h"
#include "tests/fuzz/fuzz.h"

#include <setjmp.h>

enum {
    TAG = 65
};

mca_btl_ib_transfer_t mca_btl_ib_transfer;
mca_btl_ib_fabric_t mca_btl_ib_fabric;
mca_btl_ib_settings_t mca_btl_ib_settings = {.max_rings = 1};

static mca_btl_ib_endpoint_t peer_endpoint;
static mca_btl_ib_pipe_t pipes[2]; /* the current one, and one that has failed */
static mca_btl_ib_receives_t buffers;
static char *arrival;
static size_t delivered_bytes;
static bool in_order;
static jmp_buf job_ended;

void mca_btl_ib_fatal(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_port_t *port,
                      const char *event, mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure)
{
    (void) endpoint, (void) port, (void) event, (void) cause, (void) cure;
    abort();
}

void mca_btl_ib_fatal_packet(const mca_btl_ib_endpoint_t *endpoint, const char *what)
{
    (void) endpoint, (void) what;
    if (!mca_btl_ib_transfer.closing) {
        longjmp(job_ended, 1);
    }
}

void mca_btl_ib_pipe_fail(mca_btl_ib_pipe_t *pipe, const char *what, int error)
{
    (void) pipe, (void) what, (void) error;
    abort();
}

void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_acknowledge_in(endpoint, &(mca_btl_ib_header_t){0});
}

void mca_btl_ib_messages_open(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->clear = true;
}

void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *control)
{
    REQUIRE(&peer_endpoint == endpoint && control->kind <= BTL_IB_RING_RETURN);
}

void mca_btl_ib_atomic_on_control(mca_btl_ib_endpoint_t *endpoint,
                                  const mca_btl_ib_control_t *control)
{
    REQUIRE(&peer_endpoint == endpoint && control->kind > BTL_IB_RING_RETURN);
}

int mca_btl_ib_receives_post(mca_btl_ib_receives_t *receives)
{
    receives->unposted = 0;
    return 0;
}

void mca_btl_ib_receives_grow(mca_btl_ib_receives_t *receives, unsigned peers)
{
    (void) receives, (void) peers;
}

bool mca_btl_ib_qp_places_in_order(const mca_btl_ib_qp_t *qp)
{
    (void) qp;
    return in_order;
}

bool mca_btl_ib_may_pin(uint64_t bytes)
{
    (void) bytes;
    return true;
}

struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause)
{
    (void) device, (void) access, (void) cause;
    struct ibv_mr *mr = malloc(sizeof(*mr));
    *mr = (struct ibv_mr){.addr = calloc(1, size), .length = size};
    return mr;
}

void mca_btl_ib_unpin_and_free(struct ibv_mr *mr)
{
    if (NULL != mr) {
        free(mr->addr);
        free(mr);
    }
}

static void read_message(const mca_btl_base_segment_t *segment)
{
    static char copy[BTL_IB_LONG_SLOT];
    REQUIRE(segment->seg_len <= sizeof(copy) && 0 == (uintptr_t) segment->seg_addr.pval % 8);
    memcpy(copy, segment->seg_addr.pval, segment->seg_len);
    __asm__("" ::"r"(copy) : "memory"); /* keeps the copy, which is what ASan checks */
    delivered_bytes += segment->seg_len;
}

#if BTL_VERSION >= 330
static void on_message(mca_btl_base_module_t *module,
                       const mca_btl_base_receive_descriptor_t *descriptor)
{
    (void) module;
    read_message(descriptor->des_segments);
}
#else
static void on_message(mca_btl_base_module_t *module, mca_btl_base_tag_t tag,
                       mca_btl_base_descriptor_t *descriptor, void *data)
{
    (void) module, (void) tag, (void) data;
    read_message(descriptor->des_segments);
}
#endif

/* A connection with packets outstanding, whose numbers are about to wrap round. */
static void set_up(input_t *input)
{
    static mca_btl_ib_frag_t frags[BTL_IB_WINDOW];
    static mca_btl_ib_peer_t peer;
    static mca_btl_ib_link_t link;
    static struct ibv_qp qp;
    static struct ibv_srq srq;
    uint8_t options = take_byte(input);
    bool shared = options & 1;
    in_order = options & 2;
    mca_btl_ib_transfer = (mca_btl_ib_transfer_t){.closing = 0xf0 == (options & 0xf0)};
    mca_btl_base_active_message_trigger[TAG].cbfunc = on_message;
    buffers = (mca_btl_ib_receives_t){.batch = 2, .count = 16, .srq = shared ? &srq : NULL};
    pipes[0] = pipes[1] = (mca_btl_ib_pipe_t){.endpoint = &peer_endpoint,
                                              .receives = &buffers,
                                              .port = &mca_btl_ib_fabric.ports[0],
                                              .link = &link};
    const uint32_t first = UINT32_MAX - 20;
    peer_endpoint = (mca_btl_ib_endpoint_t){
        .peer = &peer,
        .pipe = &pipes[0],
        .qp = &qp,
        .max_inline = options & 4 ? 64 : 512,
        .replaying = options & 8,
        .credits = mca_btl_ib_credits_start(shared ? 0 : 16, shared ? 0 : 16),
        .retained.tail = &peer_endpoint.retained.head,
        .next_seq = first,
        .delivered = first,
        .acked = first,
        .acked_in_replay = first,
        .expected = first,
        .ack_told = first,
        .ack_every = BTL_IB_WINDOW / 2,
    };
    for (int count = take_byte(input) % (BTL_IB_WINDOW + 1); count > 0; --count) {
        frags[count - 1].holders = 2; /* so that it needs no pool to return to */
        frags[count - 1].seq = peer_endpoint.next_seq++;
        mca_btl_ib_frag_push(&peer_endpoint.retained, &frags[count - 1]);
        peer_endpoint.credits.spent += mca_btl_ib_credits_allow_message(&peer_endpoint.credits);
    }
}

static size_t take_packet(input_t *input, uint8_t choice, size_t longest)
{
    enum {
        PLAIN,
        CONTROL,
        PACKED,
        RAW
    } shape = choice / 4 % 4;
    struct {
        mca_btl_ib_header_t header;
        mca_btl_ib_part_t part;
    } model = {.header = {.seq = peer_endpoint.expected,
                          .ack = peer_endpoint.acked,
                          .reposted = peer_endpoint.credits.repaid,
                          .tag = CONTROL == shape ? BTL_IB_TAG_CONTROL : TAG,
                          .flags = PACKED == shape ? BTL_IB_PACKED : 0},
               .part.tag = PACKED == shape ? TAG : 0};
    static const size_t lengths[RAW + 1] = {8, 8 + sizeof(mca_btl_ib_control_t), 16, 256};
    size_t length = lengths[shape] ^ take_byte(input);
    length = MIN(length, longest);
    arrival = take_variant(input, length, &model, sizeof(model));
    return length;
}

/* Any bytes may be in the slot; unless sealed they would seldom pass the checksum. */
static size_t write_to_ring(input_t *input, uint8_t choice)
{
    bool checked = peer_endpoint.own_ring_checked;
    size_t slot_size = mca_btl_ib_ring_slot_size(checked);
    size_t length = take_packet(input, choice, slot_size - mca_btl_ib_ring_record_size(0, checked));
    char record[BTL_IB_LONG_SLOT + 8];
    memcpy(record, arrival, length);
    size_t size = mca_btl_ib_ring_record_seal(
        record, (mca_btl_ib_stamp_t){length, peer_endpoint.expected}, checked);
    for (int spoilt = choice / 64; spoilt > 0; --spoilt) {
        size_t at = size - 1 - take_byte(input) % size;
        record[at] = (char) take_byte(input);
    }
    memcpy(mca_btl_ib_ring_slot_end(&peer_endpoint, peer_endpoint.expected) - size, record, size);
    if (choice & 32 && mca_btl_ib_ring_has_packet(&peer_endpoint)) {
        mca_btl_ib_receive_from_ring(&peer_endpoint);
    }
    return slot_size;
}

static size_t send_packet(input_t *input, uint8_t choice)
{
    mca_btl_ib_pipe_t *pipe = &pipes[0xf0 == (choice & 0xf0)];
    struct ibv_wc completion = {.byte_len = take_packet(input, choice, SIZE_MAX)};
    buffers.slabs[0].base = arrival;
    while (NULL != peer_endpoint.ring && !mca_btl_ib_receive_is_next(pipe, &completion)) {
    }
    delivered_bytes = 0;
    mca_btl_ib_on_receive(pipe, completion.wr_id, completion.byte_len);
    return completion.byte_len;
}

static void check_endpoint(const mca_btl_ib_endpoint_t *endpoint)
{
    uint32_t retained = 0;
    for (const mca_btl_ib_frag_t *frag = endpoint->retained.head; NULL != frag; frag = frag->next) {
        ++retained;
    }
    REQUIRE(retained == endpoint->next_seq - endpoint->acked);
    REQUIRE(endpoint->next_seq - endpoint->delivered <= retained);
    REQUIRE(!endpoint->replaying || endpoint->next_seq - endpoint->acked_in_replay <= retained);
    REQUIRE(0 == endpoint->credits.depth
            || mca_btl_ib_credits_left(&endpoint->credits) <= endpoint->credits.depth);
    REQUIRE(0 == endpoint->ring_limit
            || mca_btl_ib_ring_record_size(endpoint->ring_limit, endpoint->ring_checked)
                   <= endpoint->ring_slot_size);
    REQUIRE(0 == endpoint->draft_limit
            || mca_btl_ib_ring_record_size(endpoint->draft_limit, endpoint->ring_checked)
                   <= MIN(endpoint->max_inline, BTL_IB_SHORT_SLOT));
    REQUIRE(mca_btl_ib_transfer.ring_count == (NULL != endpoint->ring));
}

static void run(input_t *input)
{
    while (input->left > 0) {
        uint8_t choice = take_byte(input);
        if (3 == choice % 4) {
            for (int i = 0; i < 64 && NULL == peer_endpoint.ring; ++i) {
                mca_btl_ib_ring_consider(&peer_endpoint);
            }
            continue;
        }
        delivered_bytes = 0;
        size_t length = 2 == choice % 4 && NULL != peer_endpoint.ring ? write_to_ring(input, choice)
                                                                      : send_packet(input, choice);
        REQUIRE(delivered_bytes <= length);
        check_endpoint(&peer_endpoint);
        free(arrival);
        arrival = NULL;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    set_up(&input);
    if (0 == setjmp(job_ended)) {
        run(&input);
    }
    free(arrival);
    arrival = NULL;
    mca_btl_ib_unpin_and_free(pipes[0].ring);
    free(peer_endpoint.drafts);
    return 0;
}
