/* A run of UD datagrams and rdma_cm private data, through the real connect layer. Only the queue
 * pairs, the clock and the method's transport are stand-ins. */
#include "btl_ib/connect/btl_ib_method.h"
#include "tests/fuzz/fuzz.h"

enum {
    OUR_TOKEN = 0x5151,
    PEER_TOKEN = 0x7272,
    ADDRESSES = 2
};

mca_btl_ib_connector_t mca_btl_ib_connector = {.lock = PTHREAD_MUTEX_INITIALIZER};
mca_btl_ib_fabric_t mca_btl_ib_fabric;
mca_btl_ib_settings_t mca_btl_ib_settings = {.recovery_timeout = 30};

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;
static mca_btl_ib_ms_t clock_ms;
static int queue_pairs;
static uint8_t failures; /* a bit for each coming call that can fail */

static int outcome(mca_btl_ib_cause_t *cause)
{
    bool fails = failures & 1;
    failures >>= 1;
    return fails ? mca_btl_ib_failed(cause, "a verb", ENOMEM) : 0;
}

mca_btl_ib_ms_t mca_btl_ib_now(void)
{
    return clock_ms;
}

int mca_btl_ib_patience_seconds(void)
{
    return mca_btl_ib_settings.recovery_timeout;
}

void mca_btl_ib_service_wake(void)
{
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    (void) qp, (void) wr, (void) refused;
    return -outcome(&(mca_btl_ib_cause_t){0});
}

int mca_btl_ib_qp_create(mca_btl_ib_qp_t *qp, const mca_btl_ib_local_address_t *address,
                         mca_btl_ib_qp_role_t role, bool may_share_receives, void *owner,
                         mca_btl_ib_cause_t *cause)
{
    static struct ibv_context context = {.ops.post_send = post_send};
    if (0 != outcome(cause)) {
        return -1;
    }
    *qp = (mca_btl_ib_qp_t){.verbs = malloc(sizeof(*qp->verbs)), .address = address};
    *qp->verbs = (struct ibv_qp){.context = &context, .qp_context = owner, .qp_num = 99};
    qp->own_receives = BTL_IB_QP_MESSAGES == role && !may_share_receives ? 16 : 0;
    ++queue_pairs;
    return 0;
}

void mca_btl_ib_qp_halt(mca_btl_ib_qp_t *qp)
{
    (void) qp;
}

void mca_btl_ib_qp_destroy(mca_btl_ib_qp_t *qp)
{
    queue_pairs -= NULL != qp->verbs;
    free(qp->verbs);
}

static int say(const mca_btl_ib_handshake_t *handshake, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_handshake_t heard;
    REQUIRE(mca_btl_ib_handshake_read(handshake, sizeof(*handshake), &heard));
    return outcome(cause);
}

static int request(mca_btl_ib_link_t *link, mca_btl_ib_cause_t *cause)
{
    return say(&link->said, cause);
}

static int answer(mca_btl_ib_caller_t *caller, mca_btl_ib_link_t *link,
                  const mca_btl_ib_handshake_t *handshake, mca_btl_ib_cause_t *cause)
{
    REQUIRE(OUR_TOKEN == caller->request.token);
    REQUIRE((NULL != link) == (BTL_IB_ACCEPT == handshake->kind));
    return say(handshake, cause);
}

static int join(mca_btl_ib_link_t *link, const mca_btl_ib_handshake_t *heard,
                mca_btl_ib_caller_t *caller, mca_btl_ib_cause_t *cause)
{
    REQUIRE((NULL != caller ? OUR_TOKEN : PEER_TOKEN) == heard->token);
    mca_btl_ib_qp_terms_t terms = mca_btl_ib_link_terms(link, heard);
    REQUIRE(NULL != link->qp.verbs && terms.remote_number < 1 << 24);
    REQUIRE(IBV_MTU_256 <= terms.mtu && terms.mtu <= link->qp.address->wire.mtu);
    REQUIRE(0 < terms.read_depth && terms.read_depth <= link->qp.address->wire.read_depth);
    return outcome(cause);
}

static const mca_btl_ib_method_t methods[ADDRESSES]
    = {{.lossy = true, .request = request, .join = join, .answer = answer},
       {.lossy = false, .request = request, .join = join, .answer = answer}};

static mca_btl_ib_peer_t *set_up(bool leading)
{
    mca_btl_ib_record_t record = {.address_count = ADDRESSES, .token = PEER_TOKEN};
    mca_btl_ib_fabric.address_count = connector->listener_count = ADDRESSES;
    for (int i = 0; i < ADDRESSES; ++i) {
        mca_btl_ib_fabric.addresses[i].wire = sound_address(1, i);
        mca_btl_ib_fabric.devices[i].limits.atomic_cap = IBV_ATOMIC_HCA;
        connector->listeners[i] = (mca_btl_ib_listener_t){
            .method = &methods[i], .address = &mca_btl_ib_fabric.addresses[i]};
        record.addresses[i] = sound_address(2, i);
    }
    record.addresses[0].flags = BTL_IB_ADDRESS_ATOMICS;
    connector->token = OUR_TOKEN;
    clock_ms = 1;
    failures = 0;
    OBJ_CONSTRUCT(&connector->peers_by_name, opal_hash_table_t);
    opal_hash_table_init(&connector->peers_by_name, 8);
    opal_proc_local_get()->proc_name = (opal_process_name_t){1, leading ? 0 : 2};
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_get((opal_process_name_t){1, 1});
    REQUIRE(mca_btl_ib_peer_describe(peer, &record));
    return peer;
}

static void take_news(void)
{
    for (mca_btl_ib_news_t news; BTL_IB_NEWS_NONE != (news = mca_btl_ib_next_news()).kind;) {
        if (BTL_IB_NEWS_LINK_DOWN == news.kind) {
            mca_btl_ib_link_release(news.link);
        }
    }
}

static void tear_down(void)
{
    for (mca_btl_ib_peer_t *peer = connector->peers; NULL != peer; peer = peer->next) {
        mca_btl_ib_peer_hang_up(peer, "the input has ended");
    }
    mca_btl_ib_run_timers();
    take_news();
    REQUIRE(NULL == connector->wanted && 0 == queue_pairs);
    mca_btl_ib_peers_free();
    OBJ_DESTRUCT(&connector->peers_by_name);
}

static void hear(input_t *input, const mca_btl_ib_lane_t *lane, bool private_data, bool is_request)
{
    const mca_btl_ib_datagram_t model
        = {{.version = BTL_IB_WIRE_VERSION,
            .kind = is_request ? BTL_IB_REQUEST : BTL_IB_ACCEPT,
            .lane = lane->index,
            .mtu = IBV_MTU_1024,
            .read_depth = 4,
            .token = is_request ? OUR_TOKEN : PEER_TOKEN,
            .jobid = 1,
            .vpid = 1,
            .attempt = is_request ? lane->turns.theirs + 1 : lane->turns.ours},
           sound_address(2, 0)};
    size_t size = (private_data ? sizeof(model.handshake) : sizeof(model)) ^ take_byte(input);
    void *bytes = take_variant(input, size, &model, sizeof(model));
    mca_btl_ib_datagram_t heard;
    bool sound = private_data ? mca_btl_ib_handshake_read(bytes, size, &heard.handshake)
                              : mca_btl_ib_datagram_read(bytes, size, &heard);
    free(bytes);
    if (sound && BTL_IB_REQUEST == heard.handshake.kind) {
        mca_btl_ib_on_request(&(mca_btl_ib_caller_t){
            .listener = &connector->listeners[private_data], .request = heard.handshake});
    } else if (sound) {
        mca_btl_ib_link_t *link = mca_btl_ib_awaiting(&heard.handshake);
        if (NULL != link) {
            mca_btl_ib_on_answer(link, &heard.handshake);
        }
    }
}

static void step(input_t *input, mca_btl_ib_peer_t *peer)
{
    uint8_t choice = take_byte(input);
    mca_btl_ib_lane_t *lane = &peer->lanes[choice / 16 % BTL_IB_LANES];
    switch (choice % 16) {
    case 0:
        mca_btl_ib_dial(peer, lane->index, true);
        break;
    case 1:
        clock_ms += 100ULL * take_byte(input);
        mca_btl_ib_run_timers();
        break;
    case 2:
        take_news();
        break;
    case 3:
        failures = take_byte(input);
        break;
    case 4:
        if (NULL != lane->link) {
            mca_btl_ib_on_trouble(lane->link, (mca_btl_ib_cause_t){"trouble", 0});
        }
        break;
    default:
        hear(input, lane, choice & 1, choice & 2);
    }
    REQUIRE((NULL == lane->link) == (BTL_IB_IDLE == lane->turns.state));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    mca_btl_ib_peer_t *peer = set_up(take_byte(&input) & 1);
    while (input.left > 0) {
        step(&input, peer);
    }
    tear_down();
    return 0;
}
