/* A run of UD datagrams and rdma_cm private data, through the real connect layer. Only the queue
 * pairs, the clock, the liveness check and the method's transport are stand-ins. */
#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_accept.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/connect/btl_ib_survey.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"
#include "tests/fuzz/fuzz.h"

enum {
    OUR_TOKEN = 0x5151,
    PEER_TOKEN = 0x7272,
    BUFFER_SIZE = 8192,
    ADDRESSES = 2
};

mca_btl_ib_time_t mca_btl_ib_watchdog_deadline;
mca_btl_ib_fabric_t mca_btl_ib_fabric;
mca_btl_ib_ud_qps_t mca_btl_ib_ud_qps;
mca_btl_ib_settings_t mca_btl_ib_settings
    = {.max_rails = 2, .recovery_timeout = 30, .buffer_size = BUFFER_SIZE};

static mca_btl_ib_time_t now;
static bool peer_stopped;
static uint32_t last_qp_number;
static uint8_t failures; /* a bit for each coming call that can fail */

static int outcome(mca_btl_ib_cause_t *cause)
{
    bool fails = failures & 1;
    failures >>= 1;
    return fails ? mca_btl_ib_failed(cause, "a verb", ENOMEM) : 0;
}

mca_btl_ib_time_t mca_btl_ib_now(void)
{
    return now;
}

void mca_btl_ib_watchdog_set(mca_btl_ib_time_t delay)
{
    (void) delay;
}

bool mca_btl_ib_peer_is_stopped(const mca_btl_ib_peer_t *peer)
{
    (void) peer;
    return peer_stopped;
}

bool mca_btl_ib_has_timed_out(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t since,
                              mca_btl_ib_time_t limit)
{
    (void) peer;
    REQUIRE(since <= now);
    return !peer_stopped && now - since >= limit;
}

/* No handshake may end the job. */
void mca_btl_ib_fault(mca_btl_ib_peer_t *peer, const mca_btl_ib_port_t *port, const char *event,
                      mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure)
{
    (void) peer, (void) port, (void) event, (void) cause, (void) cure;
    abort();
}

void mca_btl_ib_fault_of_malloc(void)
{
    abort();
}

unsigned mca_btl_ib_affordable_connections(void)
{
    abort();
}

void mca_btl_ib_limit_connections(unsigned count)
{
    (void) count;
    abort();
}

unsigned mca_btl_ib_connections_to_come(void)
{
    return 1;
}

unsigned mca_btl_ib_message_connections(void)
{
    return !LIST_EMPTY(&mca_btl_ib_holders);
}

void mca_btl_ib_note_shortage(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device,
                              uint64_t bytes)
{
    (void) resource, (void) device, (void) bytes;
}

mca_btl_ib_shortage_t mca_btl_ib_last_shortage(void)
{
    return (mca_btl_ib_shortage_t){0};
}

int mca_btl_ib_slab_create(mca_btl_ib_slab_t *slab, size_t size, mca_btl_ib_slab_use_t use,
                           mca_btl_ib_cause_t *cause)
{
    static char page;
    static struct ibv_mr region;
    slab->mrs[0] = &region;
    (void) size, (void) use;
    slab->base = 0 == outcome(cause) ? &page : NULL;
    return NULL != slab->base ? 0 : -1;
}

int mca_btl_ib_activate(mca_btl_ib_device_t *device, mca_btl_ib_cause_t *cause)
{
    (void) device, (void) cause;
    return 0;
}

void mca_btl_ib_unpin_and_free(struct ibv_mr *mr)
{
    REQUIRE(NULL == mr);
}

bool mca_btl_ib_qp_is_affordable(const mca_btl_ib_device_t *device)
{
    (void) device;
    return 0 == outcome(&(mca_btl_ib_cause_t){0});
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    (void) qp, (void) wr, (void) refused;
    return -outcome(&(mca_btl_ib_cause_t){0});
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    (void) qp, (void) wr, (void) refused;
    return -outcome(&(mca_btl_ib_cause_t){0});
}

int mca_btl_ib_qp_create(mca_btl_ib_qp_t *qp, const mca_btl_ib_local_address_t *address,
                         mca_btl_ib_qp_role_t role, bool may_share_receives, void *owner,
                         mca_btl_ib_cause_t *cause)
{
    static struct ibv_context context = {.ops = {.post_send = post_send, .post_recv = post_recv}};
    if (0 != outcome(cause)) {
        return -1;
    }
    *qp = (mca_btl_ib_qp_t){
        .verbs = malloc(sizeof(*qp->verbs)), .address = address, .role = role, .send_depth = 4};
    *qp->verbs
        = (struct ibv_qp){.context = &context, .qp_context = owner, .qp_num = ++last_qp_number};
    qp->own_receives = BTL_IB_QP_MESSAGES == role && !may_share_receives ? 16 : 0;
    mca_btl_ib_fabric.totals.queue_pairs += mca_btl_ib_qp_is_in_budget(qp);
    return 0;
}

void mca_btl_ib_qp_halt(mca_btl_ib_qp_t *qp)
{
    (void) qp;
}

void mca_btl_ib_qp_destroy(mca_btl_ib_qp_t *qp)
{
    mca_btl_ib_fabric.totals.queue_pairs -= mca_btl_ib_qp_is_in_budget(qp);
    free(qp->verbs);
}

static int say(const mca_btl_ib_handshake_t *handshake, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_handshake_t heard;
    REQUIRE(mca_btl_ib_handshake_read(handshake, sizeof(*handshake), &heard));
    return outcome(cause);
}

static int send_request(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    return say(&connection->sent, cause);
}

static int reply(mca_btl_ib_request_t *request, mca_btl_ib_connection_t *connection,
                 const mca_btl_ib_handshake_t *handshake, mca_btl_ib_cause_t *cause)
{
    REQUIRE(OUR_TOKEN == request->handshake.token);
    REQUIRE((NULL != connection) == (BTL_IB_ACCEPT == handshake->kind));
    return say(handshake, cause);
}

static int connect_qp(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *heard,
                      mca_btl_ib_request_t *request, mca_btl_ib_cause_t *cause)
{
    REQUIRE((NULL != request ? OUR_TOKEN : PEER_TOKEN) == heard->token);
    const mca_btl_ib_address_t *ours = &connection->qp.address->wire;
    mca_btl_ib_qp_terms_t terms = mca_btl_ib_connection_terms(connection, heard);
    REQUIRE(NULL != connection->qp.verbs && terms.remote_number < 1 << 24);
    REQUIRE(IBV_MTU_256 <= terms.mtu && terms.mtu <= ours->mtu);
    REQUIRE(0 < terms.read_depth && terms.read_depth <= ours->read_depth);
    return outcome(cause);
}

static const mca_btl_ib_method_t methods[ADDRESSES]
    = {{.lossy = true, .request = send_request, .connect_qp = connect_qp, .reply = reply},
       {.lossy = false, .request = send_request, .connect_qp = connect_qp, .reply = reply}};

static mca_btl_ib_peer_t *set_up(uint8_t options)
{
    mca_btl_ib_fabric_t *fabric = &mca_btl_ib_fabric;
    mca_btl_ib_record_t record
        = {.address_count = ADDRESSES, .token = PEER_TOKEN, .ud_numbers = {1}};
    fabric->address_count = fabric->port_count = mca_btl_ib_listeners.count = ADDRESSES;
    for (int i = 0; i < ADDRESSES; ++i) {
        fabric->addresses[i].wire = sound_address(1, i);
        fabric->devices[i].limits.atomic_cap = IBV_ATOMIC_HCA;
        fabric->devices[i].iwarp = options & 2;
        fabric->ports[i].device = &fabric->devices[i];
        mca_btl_ib_listeners.at[i]
            = (mca_btl_ib_listener_t){.method = &methods[i], .address = &fabric->addresses[i]};
        record.addresses[i] = sound_address(2, i);
    }
    record.addresses[0].flags = BTL_IB_ADDRESS_ATOMICS;
    mca_btl_ib_listeners.token = OUR_TOKEN;
    mca_btl_ib_scratch.base = NULL;
    now = 1;
    failures = 0;
    last_qp_number = 0;
    peer_stopped = false;
    mca_btl_ib_budget = (mca_btl_ib_budget_t){.limit = options >> 4};
    mca_btl_ib_ud_qps.running = options >> 2 & 1;
    opal_proc_local_get()->proc_name = (opal_process_name_t){1, options & 1 ? 0 : 2};
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_get((opal_process_name_t){1, 1});
    REQUIRE(mca_btl_ib_peer_describe(peer, &record) && NULL != mca_btl_ib_lanes_of(peer));
    return peer;
}

static void take_events(void)
{
    for (mca_btl_ib_connection_t *next; NULL != (next = mca_btl_ib_next_connection_event());) {
        REQUIRE(BTL_IB_READY == next->state || BTL_IB_DRAINING == next->state);
        if (BTL_IB_DRAINING == next->state) {
            mca_btl_ib_connection_release(next);
        }
    }
    while (NULL != mca_btl_ib_next_peer_event()) {
    }
}

static void run_timers(void)
{
    mca_btl_ib_survey_timers();
    mca_btl_ib_initiate_timers();
    mca_btl_ib_accept_timers();
}

static void tear_down(void)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        mca_btl_ib_peer_disconnect(peer, "the input has ended");
    }
    mca_btl_ib_surveys_cancel();
    run_timers();
    take_events();
    REQUIRE(!mca_btl_ib_is_initiating() && LIST_EMPTY(&mca_btl_ib_accepted)
            && LIST_EMPTY(&mca_btl_ib_holders));
    REQUIRE(0 == mca_btl_ib_fabric.totals.queue_pairs && 0 == mca_btl_ib_budget.draining);
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        REQUIRE(0 == peer->connections);
    }
    mca_btl_ib_peers_close();
}

static void hear(input_t *input, const mca_btl_ib_lane_t *lane, bool private_data, bool is_request)
{
    const mca_btl_ib_connection_t *connection = lane->connection;
    const mca_btl_ib_datagram_t model
        = {{.version = BTL_IB_WIRE_VERSION,
            .kind = is_request ? BTL_IB_REQUEST : BTL_IB_ACCEPT,
            .lane = lane->index,
            .mtu = IBV_MTU_1024,
            .read_depth = 4,
            .address = NULL != connection && !is_request ? connection->path.remote : 0,
            .buffer_size = BUFFER_SIZE,
            .token = is_request ? OUR_TOKEN : PEER_TOKEN,
            .jobid = 1,
            .vpid = 1,
            .attempt = is_request ? lane->attempts.theirs + 1 : lane->attempts.ours},
           sound_address(2, 0)};
    size_t size = (private_data ? sizeof(model.handshake) : sizeof(model)) ^ take_byte(input);
    void *bytes = take_variant(input, size, &model, sizeof(model));
    mca_btl_ib_datagram_t heard;
    bool sound = private_data ? mca_btl_ib_handshake_read(bytes, size, &heard.handshake)
                              : mca_btl_ib_datagram_read(bytes, size, &heard);
    free(bytes);
    if (sound && BTL_IB_REQUEST == heard.handshake.kind) {
        mca_btl_ib_on_request(&(mca_btl_ib_request_t){
            .listener = &mca_btl_ib_listeners.at[private_data], .handshake = heard.handshake});
    } else if (sound) {
        mca_btl_ib_connection_t *awaiting = mca_btl_ib_awaiting(&heard.handshake);
        if (NULL != awaiting) {
            mca_btl_ib_on_reply(awaiting, &heard.handshake);
        }
    }
}

/* The completions that end a handshake: a probe's, and the ready-to-use packet's. */
static void complete(mca_btl_ib_connection_t *connection, bool fails)
{
    if (BTL_IB_PROBING == connection->state) {
        mca_btl_ib_on_probed(connection, fails ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
    } else if (BTL_IB_ACCEPTED == connection->state) {
        mca_btl_ib_connection_confirm(connection);
    }
}

static void check_lanes(const mca_btl_ib_lane_t *lanes, int count)
{
    for (const mca_btl_ib_lane_t *lane = lanes; lane < lanes + count; ++lane) {
        const mca_btl_ib_connection_t *connection = lane->connection;
        REQUIRE(!lane->wanted || lane->listed);
        if (NULL == connection) {
            continue;
        }
        bool under_way
            = BTL_IB_CONNECTING == connection->state || BTL_IB_PROBING == connection->state;
        bool up = BTL_IB_ACCEPTED == connection->state || BTL_IB_READY == connection->state;
        REQUIRE(lane == connection->lane && (under_way || up));
        /* Otherwise no timer would end the attempt. */
        REQUIRE(under_way == lane->wanted && up == connection->established);
        REQUIRE(NULL == connection->qp.verbs
                || connection
                       == mca_btl_ib_connection_find(connection->device, connection->qp_number));
    }
}

static void step(input_t *input, mca_btl_ib_peer_t *peer)
{
    uint8_t choice = take_byte(input);
    mca_btl_ib_lane_t *lane = &peer->lanes[choice / 16 % BTL_IB_LANES];
    switch (choice % 16) {
    case 0:
        mca_btl_ib_connect(peer, lane->index, true);
        break;
    case 1:
        now += 100 * BTL_IB_MS * take_byte(input);
        run_timers();
        break;
    case 2:
        take_events();
        break;
    case 3:
        failures = take_byte(input);
        break;
    case 4:
        if (NULL != lane->connection) {
            mca_btl_ib_on_error(lane->connection, (mca_btl_ib_cause_t){"an error", 0});
        }
        break;
    case 5:
        if (NULL != lane->connection) {
            complete(lane->connection, take_byte(input) & 1);
        }
        break;
    case 6:
        peer_stopped = !peer_stopped;
        break;
    default:
        hear(input, lane, choice & 1, choice & 2);
    }
    check_lanes(peer->lanes, BTL_IB_ALL_LANES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    mca_btl_ib_peer_t *peer = set_up(take_byte(&input));
    while (input.left > 0) {
        step(&input, peer);
    }
    tear_down();
    return 0;
}
