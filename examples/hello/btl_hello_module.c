/* The module: peers, sending and receiving. */
#include "btl_hello.h"

#include "opal/datatype/opal_convertor.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <unistd.h>

/* One message. The layers above see only the descriptor, and through it the data. */
typedef struct fragment {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    STAILQ_ENTRY(fragment) link;
    mca_btl_hello_header_t header;
    char data[];
} fragment_t;

/* One peer. Open MPI names this struct and leaves its contents to each BTL. */
typedef struct mca_btl_base_endpoint_t {
    struct mca_btl_base_endpoint_t *next;
    opal_process_name_t name;
    uint64_t token;
    int socket;
    STAILQ_HEAD(, fragment) waiting;
} endpoint_t;

/* Guards the endpoints and their queues. It is never held across a callback, which may send. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static endpoint_t *endpoints;
static unsigned long long messages_sent;
static int inbox = -1;
static uint64_t our_token;

/* Nothing above a BTL resends a lost message, so the job cannot go on. */
static _Noreturn void fail(const char *what)
{
    opal_output(0, "btl/hello: cannot %s: %s", what, strerror(errno));
    _exit(EXIT_FAILURE);
}

bool mca_btl_hello_listen(mca_btl_hello_address_t *address)
{
    struct sockaddr *name = (struct sockaddr *) &address->name;
    name->sa_family = AF_UNIX;
    address->length = sizeof(address->name);
    inbox = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Given no name to bind to, Linux makes one up. */
    if (inbox < 0 || 0 != bind(inbox, name, sizeof(sa_family_t))
        || 0 != getsockname(inbox, name, &address->length)
        || 0 != getentropy(&our_token, sizeof(our_token))) {
        opal_output(0, "btl/hello: cannot open a socket: %s", strerror(errno));
        close(inbox);
        return false;
    }
    address->token = our_token;
    return true;
}

static endpoint_t *create_endpoint(opal_process_name_t name, const mca_btl_hello_address_t *address)
{
    /* With a socket for each peer, one that does not read holds up no other. */
    endpoint_t *endpoint = malloc(sizeof(*endpoint));
    int outbox = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (NULL == endpoint || outbox < 0
        || 0 != connect(outbox, (const struct sockaddr *) &address->name, address->length)) {
        fail("connect to a peer");
    }
    *endpoint
        = (endpoint_t){.next = endpoints, .name = name, .token = address->token, .socket = outbox};
    STAILQ_INIT(&endpoint->waiting);
    return endpoints = endpoint;
}

/* The same endpoint every time, or NULL for a peer that does not run this BTL. */
static endpoint_t *endpoint_for(opal_process_name_t name)
{
    pthread_mutex_lock(&lock);
    endpoint_t *endpoint = endpoints;
    while (NULL != endpoint && 0 != opal_compare_proc(name, endpoint->name)) {
        endpoint = endpoint->next;
    }
    if (NULL == endpoint) {
        void *address = NULL;
        size_t size = 0;
        int rc;
        OPAL_MODEX_RECV(rc, &mca_btl_hello_component.btl_version, &name, &address, &size);
        if (0 == rc && sizeof(mca_btl_hello_address_t) == size) {
            endpoint = create_endpoint(name, address);
        }
        free(address);
    }
    pthread_mutex_unlock(&lock);
    return endpoint;
}

/* `reachable` is NULL when Open MPI adds one peer late. Reaching nobody is no error. */
static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     endpoint_t **found, opal_bitmap_t *reachable)
{
    (void) module;
    for (size_t i = 0; i < count; ++i) {
        bool neighbour
            = OPAL_PROC_ON_LOCAL_NODE(procs[i]->proc_flags) && procs[i] != opal_proc_local_get();
        found[i] = neighbour ? endpoint_for(procs[i]->proc_name) : NULL;
        if (NULL != found[i] && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    return OPAL_SUCCESS;
}

/* Endpoints last until finalize, because a peer may still send to us. */
static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     endpoint_t **unwanted)
{
    (void) module, (void) count, (void) procs, (void) unwanted;
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *alloc(mca_btl_base_module_t *module, endpoint_t *endpoint,
                                        uint8_t order, size_t size, uint32_t flags)
{
    (void) module, (void) endpoint, (void) order;
    fragment_t *fragment = size <= BTL_HELLO_MAX_MESSAGE ? malloc(sizeof(*fragment) + size) : NULL;
    if (NULL == fragment) {
        return NULL;
    }
    fragment->segment = (mca_btl_base_segment_t){.seg_addr.pval = fragment->data, .seg_len = size};
    fragment->descriptor = (mca_btl_base_descriptor_t){.des_segments = &fragment->segment,
                                                       .des_segment_count = 1,
                                                       .des_flags = flags,
                                                       .order = MCA_BTL_NO_ORDER};
    return &fragment->descriptor;
}

static int release(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor)
{
    (void) module;
    free(descriptor);
    return OPAL_SUCCESS;
}

/* Leaves `reserve` bytes for the caller's header, and packs up to *size bytes after them. */
static mca_btl_base_descriptor_t *prepare_src(mca_btl_base_module_t *module, endpoint_t *endpoint,
                                              opal_convertor_t *convertor, uint8_t order,
                                              size_t reserve, size_t *size, uint32_t flags)
{
    if (*size > BTL_HELLO_MAX_MESSAGE - reserve) {
        *size = BTL_HELLO_MAX_MESSAGE - reserve;
    }
    fragment_t *fragment = (fragment_t *) alloc(module, endpoint, order, reserve + *size, flags);
    if (NULL == fragment) {
        return NULL;
    }
    struct iovec room = {fragment->data + reserve, *size};
    uint32_t rooms = 1;
    if (*size > 0 && opal_convertor_pack(convertor, &room, &rooms, size) < 0) {
        free(fragment);
        return NULL;
    }
    fragment->segment.seg_len = reserve + *size;
    return &fragment->descriptor;
}

/* False if the peer's socket is full. The caller holds the lock. */
static bool transmit(endpoint_t *endpoint, fragment_t *fragment)
{
    size_t length = sizeof(fragment->header) + fragment->segment.seg_len;
    if (send(endpoint->socket, &fragment->header, length, 0) < 0) {
        if (EAGAIN != errno) {
            fail("send");
        }
        return false;
    }
    ++messages_sent;
    return true;
}

static void complete(endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor)
{
    uint32_t flags = descriptor->des_flags; /* the callback may free a descriptor that it owns */
    if (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) {
        descriptor->des_cbfunc(&mca_btl_hello_module, endpoint, descriptor, OPAL_SUCCESS);
    }
    if (flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
        free(descriptor);
    }
}

/* Returns 1 if the message has gone, and 0 if it waits and its callback will follow. It never
 * refuses: a refused acknowledgement might not be tried again. */
static int send_message(mca_btl_base_module_t *module, endpoint_t *endpoint,
                        mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    (void) module;
    fragment_t *fragment = (fragment_t *) descriptor;
    fragment->header = (mca_btl_hello_header_t){endpoint->token, OPAL_PROC_MY_NAME, tag};

    pthread_mutex_lock(&lock);
    bool gone = STAILQ_EMPTY(&endpoint->waiting) && transmit(endpoint, fragment);
    if (!gone) {
        descriptor->des_flags |= MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
        STAILQ_INSERT_TAIL(&endpoint->waiting, fragment, link);
    }
    pthread_mutex_unlock(&lock);

    if (gone) {
        complete(endpoint, descriptor);
    }
    return gone;
}

static int send_waiting(void)
{
    int sent = 0;
    pthread_mutex_lock(&lock);
    for (endpoint_t *endpoint = endpoints; NULL != endpoint; endpoint = endpoint->next) {
        fragment_t *first;
        while (NULL != (first = STAILQ_FIRST(&endpoint->waiting)) && transmit(endpoint, first)) {
            STAILQ_REMOVE_HEAD(&endpoint->waiting, link);
            pthread_mutex_unlock(&lock);
            complete(endpoint, &first->descriptor);
            pthread_mutex_lock(&lock);
            ++sent;
        }
    }
    pthread_mutex_unlock(&lock);
    return sent;
}

/* Hands a message to whoever registered its tag. The data need last only until that returns. */
static void deliver(const mca_btl_hello_header_t *header, void *data, size_t length)
{
    mca_btl_base_tag_t tag = (mca_btl_base_tag_t) header->tag;
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = data, .seg_len = length};
#if BTL_VERSION >= 330
    mca_btl_base_receive_descriptor_t descriptor = {.endpoint = endpoint_for(header->sender),
                                                    .des_segments = &segment,
                                                    .des_segment_count = 1,
                                                    .tag = tag,
                                                    .cbdata = handler->cbdata};
    handler->cbfunc(&mca_btl_hello_module, &descriptor);
#else
    mca_btl_base_descriptor_t descriptor = {.des_segments = &segment, .des_segment_count = 1};
    handler->cbfunc(&mca_btl_hello_module, tag, &descriptor, handler->cbdata);
#endif
}

/* The buffer is on the stack because other threads, and the callback itself, may call progress. */
static int receive(void)
{
    struct {
        mca_btl_hello_header_t header;
        char data[BTL_HELLO_MAX_MESSAGE];
    } packet;
    ssize_t length = recv(inbox, &packet, sizeof(packet), 0);
    if (length < 0 && EAGAIN != errno) {
        fail("receive");
    }
    if (length < (ssize_t) sizeof(packet.header) || our_token != packet.header.token) {
        return 0;
    }
    deliver(&packet.header, packet.data, (size_t) length - sizeof(packet.header));
    return 1;
}

/* Open MPI calls this whenever it waits. It never blocks, and returns how much it did. */
int mca_btl_hello_progress(void)
{
    return send_waiting() + receive();
}

/* Peers may be gone already. With MPI sessions, btl_init can follow again. */
static int finalize(mca_btl_base_module_t *module)
{
    (void) module;
    opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, opal_btl_base_framework.framework_output,
                        "btl/hello: sent %llu messages", messages_sent);
    while (NULL != endpoints) {
        endpoint_t *endpoint = endpoints;
        endpoints = endpoint->next;
        fragment_t *first;
        while (NULL != (first = STAILQ_FIRST(&endpoint->waiting))) {
            STAILQ_REMOVE_HEAD(&endpoint->waiting, link);
            free(first);
        }
        close(endpoint->socket);
        free(endpoint);
    }
    close(inbox);
    messages_sent = 0;
    return OPAL_SUCCESS;
}

mca_btl_base_module_t mca_btl_hello_module = {
    .btl_component = &mca_btl_hello_component,
    .btl_eager_limit = BTL_HELLO_MAX_MESSAGE,
    .btl_rndv_eager_limit = BTL_HELLO_MAX_MESSAGE,
    .btl_max_send_size = BTL_HELLO_MAX_MESSAGE,
    /* The lowest there is, so it carries only what no other BTL can. */
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_LOW,
    .btl_flags = MCA_BTL_FLAGS_SEND,
    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = finalize,
    .btl_alloc = alloc,
    .btl_free = release,
    .btl_prepare_src = prepare_src,
    .btl_send = send_message,
    .btl_dump = mca_btl_base_dump,
};
