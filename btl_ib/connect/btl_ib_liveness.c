#include "btl_ib/connect/btl_ib_liveness.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

/* Long enough for TCP to send its first packet twice. */
#define CONNECT_TIME (1500 * BTL_IB_MS)

enum {
    KEEPALIVE_SECONDS = 10,
    /* A question to a stopped peer keeps its socket, and the program needs descriptors too. */
    MOST_SOCKETS = 16,
};

typedef struct mca_btl_ib_liveness {
    mca_btl_ib_peer_t *peer;
    mca_btl_ib_peer_status_t status;
    mca_btl_ib_time_t status_at, stopped_at;
    /* While the peer is being asked, at one of its addresses after the other. The question
     * has no socket while it waits for its turn. */
    int fd, next_address;
    bool connected, refused, stopped;
    mca_btl_ib_time_t step_at;
    LIST_ENTRY(mca_btl_ib_liveness) asking;
} liveness_t;

typedef struct {
    uint64_t token; /* the listener's */
    uint32_t jobid, vpid, leaving;
    uint32_t proposes; /* that the two use another transport */
} question_t;

typedef struct {
    uint32_t jobid, vpid, finalizing;
    uint32_t refuses, proposes; /* in answer to a proposal */
} reply_t;

static int listener = -1;
static int spare = -1; /* makes room for accept when the program has used every descriptor */
static int sockets;
static mca_btl_ib_time_t last_stop;
static bool finalizing, told_of_stop;
static mca_btl_ib_tcp_address_t own;
static LIST_HEAD(, mca_btl_ib_liveness) asking;

static bool is_rdma_address(uint32_t ip)
{
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        const uint8_t *gid = mca_btl_ib_fabric.addresses[i].wire.gid;
        if (mca_btl_ib_is_ipv4(gid) && 0 == memcmp(gid + 12, &ip, sizeof(ip))) {
            return true;
        }
    }
    return false;
}

static void add_addresses(const struct ifaddrs *interfaces, bool rdma)
{
    for (const struct ifaddrs *at = interfaces; NULL != at; at = at->ifa_next) {
        if (NULL != at->ifa_addr && AF_INET == at->ifa_addr->sa_family
            && IFF_UP == (at->ifa_flags & (IFF_UP | IFF_LOOPBACK)) && own.count < BTL_IB_MAX_IPS) {
            uint32_t ip = ((const struct sockaddr_in *) (void *) at->ifa_addr)->sin_addr.s_addr;
            if (rdma == is_rdma_address(ip)) {
                own.ips[own.count++] = ip;
            }
        }
    }
}

static void close_fd(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
    *fd = -1;
}

static void close_listener(void)
{
    close_fd(&listener);
    close_fd(&spare);
}

/* A child that kept the port would make this process look stopped after its end. */
static void keep_from_children(void)
{
    (void) pthread_atfork(NULL, NULL, close_listener);
}

int mca_btl_ib_liveness_open(mca_btl_ib_tcp_address_t *address)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_from_children);
    own = (mca_btl_ib_tcp_address_t){0};
    finalizing = told_of_stop = false;
    struct sockaddr_in bound = {0};
    socklen_t size = sizeof(bound);
    struct ifaddrs *interfaces;
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 && 0 == listen(listener, SOMAXCONN)
        && 0 == getsockname(listener, (struct sockaddr *) &bound, &size)
        && 0 == getifaddrs(&interfaces)) {
        /* A connection is then accepted only once its question is there to be read. */
        (void) setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){KEEPALIVE_SECONDS},
                          sizeof(int));
        spare = eventfd(0, EFD_CLOEXEC);
        own.port = bound.sin_port;
        /* The fabric is in doubt whenever a peer asks, so other networks come first. */
        add_addresses(interfaces, false);
        add_addresses(interfaces, true);
        freeifaddrs(interfaces);
    } else {
        mca_btl_ib_explain("peers cannot tell when this rank is stopped: no TCP port: %s",
                           strerror(errno));
        close_listener();
    }
    *address = own;
    return listener;
}

void mca_btl_ib_liveness_set_finalizing(void)
{
    finalizing = true;
}

static void on_proposal(mca_btl_ib_peer_t *peer, reply_t *reply)
{
    reply->refuses = NULL == peer || peer->is_taken;
    if (!reply->refuses) {
        reply->proposes = peer->we_propose;
        peer->it_proposes = peer->is_declined = true;
        mca_btl_ib_peer_left(peer);
    }
}

static void read_question(int fd, reply_t *reply)
{
    question_t question;
    if (sizeof(question) != recv(fd, &question, sizeof(question), 0)
        || mca_btl_ib_listeners.token != question.token) {
        return;
    }
    const opal_process_name_t name = {question.jobid, question.vpid};
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_find(name);
    if (question.leaving && NULL != peer && !peer->gone) {
        mca_btl_ib_peer_left(peer);
    } else if (question.proposes) {
        on_proposal(mca_btl_ib_peer_get(name), reply);
    }
}

void mca_btl_ib_liveness_reply(void)
{
    close_fd(&spare);
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        reply_t reply = {.jobid = OPAL_PROC_MY_NAME.jobid,
                         .vpid = OPAL_PROC_MY_NAME.vpid,
                         .finalizing = finalizing};
        read_question(fd, &reply);
        (void) send(fd, &reply, sizeof(reply), MSG_NOSIGNAL);
        close(fd);
    }
    spare = eventfd(0, EFD_CLOEXEC);
}

static void close_socket(liveness_t *liveness)
{
    sockets -= liveness->fd >= 0;
    close_fd(&liveness->fd);
}

static void conclude(liveness_t *liveness, mca_btl_ib_peer_status_t status)
{
    close_socket(liveness);
    LIST_REMOVE(liveness, asking);
    liveness->status = status;
    liveness->status_at = mca_btl_ib_now();
    if (liveness->stopped) {
        liveness->stopped = false;
        liveness->peer->suspect_paths = 0; /* its silence was no fault of theirs */
    }
}

static void withdraw_questions(void)
{
    while (!LIST_EMPTY(&asking)) {
        conclude(LIST_FIRST(&asking), BTL_IB_PEER_UNKNOWN);
    }
}

void mca_btl_ib_liveness_close(void)
{
    withdraw_questions();
    close_listener();
}

/* Hosts often have one private address in common, such as that of a container bridge. */
static bool is_own_address(uint32_t ip)
{
    for (int i = 0; i < own.count; ++i) {
        if (ip == own.ips[i]) {
            return true;
        }
    }
    return false;
}

static bool start_connect(liveness_t *liveness, uint32_t ip)
{
    const struct sockaddr_in to
        = {.sin_family = AF_INET, .sin_port = liveness->peer->tcp_port, .sin_addr.s_addr = ip};
    liveness->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    liveness->step_at = mca_btl_ib_now();
    sockets += liveness->fd >= 0;
    if (liveness->fd >= 0
        && (0 == connect(liveness->fd, (const struct sockaddr *) &to, sizeof(to))
            || EINPROGRESS == errno)) {
        return true;
    }
    liveness->refused |= ECONNREFUSED == errno;
    close_socket(liveness);
    return false;
}

static void try_next_address(liveness_t *liveness)
{
    const mca_btl_ib_peer_t *peer = liveness->peer;
    bool same_host = 0 == strcmp(peer->host->name, mca_btl_ib_host());
    close_socket(liveness);
    liveness->connected = false;
    while (0 != peer->tcp_port && liveness->next_address < peer->host->ip_count + same_host) {
        int index = liveness->next_address++ - same_host;
        uint32_t ip = index < 0 ? htonl(INADDR_LOOPBACK) : peer->host->ips[index];
        if (!is_own_address(ip) && start_connect(liveness, ip)) {
            return;
        }
    }
    conclude(liveness, liveness->refused ? BTL_IB_PEER_ENDED : BTL_IB_PEER_UNKNOWN);
}

static void take_turn(liveness_t *liveness)
{
    if (sockets < MOST_SOCKETS) {
        try_next_address(liveness);
    } else {
        /* This peer may be stopped along with those that hold the sockets. */
        liveness->stopped_at = MAX(liveness->stopped_at, last_stop);
    }
}

static void on_connected(liveness_t *liveness)
{
    const question_t question
        = {.token = liveness->peer->token,
           .jobid = OPAL_PROC_MY_NAME.jobid,
           .vpid = OPAL_PROC_MY_NAME.vpid,
           .leaving = mca_btl_ib_listeners.leaving,
           .proposes = liveness->peer->we_propose && !liveness->peer->is_taken};
    bool sent = sizeof(question) == send(liveness->fd, &question, sizeof(question), MSG_NOSIGNAL);
    if (sent && question.leaving) {
        conclude(liveness, BTL_IB_PEER_UNKNOWN); /* the peer's kernel keeps it until it is read */
        return;
    }
    /* The connection stays open while the peer is stopped. Keepalive notices if its host dies. */
    const int on = 1, seconds = KEEPALIVE_SECONDS;
    (void) setsockopt(liveness->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    (void) setsockopt(liveness->fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
    (void) setsockopt(liveness->fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
    liveness->connected = true;
    liveness->step_at = mca_btl_ib_now();
}

static void on_silence(liveness_t *liveness, mca_btl_ib_time_t now)
{
    if (now - liveness->step_at < MIN(BTL_IB_SECOND, mca_btl_ib_timeout() / 4)) {
        return;
    }
    liveness->stopped = true;
    liveness->stopped_at = last_stop = now;
    if (!told_of_stop && now - liveness->step_at > mca_btl_ib_timeout() / 2) {
        told_of_stop = true;
        mca_btl_ib_text_t peer = {0};
        mca_btl_ib_append_peer(&peer, liveness->peer);
        mca_btl_ib_say("host %s rank %u waits for %s, which is stopped, as by a debugger",
                       mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, peer.text);
    }
}

static void follow_up(liveness_t *liveness, mca_btl_ib_time_t now)
{
    reply_t reply;
    ssize_t size = recv(liveness->fd, &reply, sizeof(reply), 0);
    if (sizeof(reply) == size && reply.jobid == liveness->peer->name.jobid
        && reply.vpid == liveness->peer->name.vpid) {
        mca_btl_ib_peer_t *peer = liveness->peer;
        peer->is_taken |= reply.refuses && !peer->is_declined;
        peer->it_proposes |= 0 != reply.proposes;
        conclude(liveness, reply.finalizing ? BTL_IB_PEER_FINALIZING : BTL_IB_PEER_RUNNING);
    } else if (size >= 0 || EAGAIN != errno) {
        /* A stranger may have got the port after the peer ended. */
        liveness->refused |= size >= 0 || ECONNREFUSED == errno || ECONNRESET == errno;
        try_next_address(liveness);
    } else if (liveness->connected) {
        on_silence(liveness, now);
    } else {
        struct pollfd writable = {.fd = liveness->fd, .events = POLLOUT};
        if (poll(&writable, 1, 0) > 0) {
            on_connected(liveness);
        } else if (now - liveness->step_at > CONNECT_TIME) {
            try_next_address(liveness);
        }
    }
}

void mca_btl_ib_liveness_poll(void)
{
    liveness_t *next = LIST_FIRST(&asking);
    while (NULL != next) {
        liveness_t *liveness = next;
        next = LIST_NEXT(liveness, asking);
        if (liveness->fd < 0) {
            take_turn(liveness);
        } else {
            follow_up(liveness, mca_btl_ib_now());
        }
    }
}

bool mca_btl_ib_liveness_is_asking(void)
{
    return !LIST_EMPTY(&asking);
}

mca_btl_ib_peer_status_t mca_btl_ib_peer_status(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t since)
{
    if (NULL == peer->liveness && NULL == (peer->liveness = calloc(1, sizeof(liveness_t)))) {
        return BTL_IB_PEER_UNKNOWN;
    }
    liveness_t *liveness = peer->liveness;
    if (BTL_IB_PEER_ASKED != liveness->status && liveness->status_at < since) {
        *liveness = (liveness_t){.peer = peer,
                                 .status = BTL_IB_PEER_ASKED,
                                 .stopped_at = liveness->stopped_at,
                                 .fd = -1};
        LIST_INSERT_HEAD(&asking, liveness, asking);
        mca_btl_ib_watchdog_start();
        take_turn(liveness);
    }
    return liveness->status;
}

void mca_btl_ib_liveness_say_goodbye(void)
{
    withdraw_questions();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (peer->in_contact && !peer->gone && !mca_btl_ib_is_self(peer)) {
            (void) mca_btl_ib_peer_status(peer, UINT64_MAX);
        }
    }
}

mca_btl_ib_peer_status_t mca_btl_ib_last_peer_status(const mca_btl_ib_peer_t *peer)
{
    return NULL != peer->liveness ? peer->liveness->status : BTL_IB_PEER_UNKNOWN;
}

bool mca_btl_ib_peer_is_stopped(const mca_btl_ib_peer_t *peer)
{
    return NULL != peer->liveness && peer->liveness->stopped;
}

/* The peer is asked half-way as well as at the end. One that is running at the end may have been
 * stopped until a moment before, and have had no chance to connect. */
bool mca_btl_ib_has_timed_out(mca_btl_ib_peer_t *peer, mca_btl_ib_time_t since,
                              mca_btl_ib_time_t limit)
{
    if (NULL != peer->liveness) {
        since = MAX(since, peer->liveness->stopped_at);
    }
    mca_btl_ib_time_t waited = mca_btl_ib_now() - since;
    if (waited < limit / 2) {
        return false;
    }
    bool over = waited >= limit;
    return BTL_IB_PEER_ASKED != mca_btl_ib_peer_status(peer, since + (over ? limit : limit / 2))
           && over;
}
