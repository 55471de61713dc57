#include "osc_ib/osc_ib_relay.h"

#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"
#include "opal/runtime/opal_progress.h"

enum {
    TAG = 1
};

typedef struct letter {
    TAILQ_ENTRY(letter) link;
    ompi_communicator_t *comm;
    ompi_request_t *request;
    int rank;
    size_t size;
    _Alignas(8) char message[];
} letter_t;

typedef TAILQ_HEAD(, letter) letters_t;

static letters_t unsent = TAILQ_HEAD_INITIALIZER(unsent), sent = TAILQ_HEAD_INITIALIZER(sent);
/* Letters on either list, and receives that have completed. Without any, progress has no work. */
static atomic_int due;
/* Whoever holds this may call the PML. One at a time keeps the messages in order. */
static atomic_int turn;
static mca_btl_ib_handler_t *deliver;

void *mca_osc_ib_relay_add(const mca_osc_ib_peer_t *peer, size_t size)
{
    letter_t *letter = mca_btl_ib_check_allocation(malloc(sizeof(*letter) + size));
    *letter = (letter_t){.comm = peer->window->comm, .rank = peer->rank, .size = size};
    TAILQ_INSERT_TAIL(&unsent, letter, link);
    ++due;
    return letter->message;
}

/* The PML calls this in the middle of its own work, so the message has to wait. */
static int on_received(ompi_request_t *request)
{
    (void) request;
    ++due;
    return OMPI_SUCCESS;
}

static int start_receive(mca_osc_ib_window_t *window)
{
    window->relay_receive->req_complete_cb = on_received;
    return MCA_PML_CALL(start(1, &window->relay_receive));
}

static int receive(void)
{
    int count = 0;
    for (uint32_t i = 0; i < mca_osc_ib_window_slots; ++i) {
        mca_osc_ib_window_t *window = mca_osc_ib_windows[i];
        ompi_request_t *request = NULL != window ? window->relay_receive : NULL;
        if (NULL == request || !REQUEST_COMPLETE(request)) {
            continue;
        }
        opal_atomic_rmb();
        ++count;
        --due;
        if (MPI_SUCCESS == request->req_status.MPI_ERROR) {
            deliver(NULL, 0, window->relay_buffer, request->req_status._ucount);
        }
        OSC_IB_UNLOCK();
        request->req_state = OMPI_REQUEST_INACTIVE;
        (void) start_receive(window);
        OSC_IB_LOCK();
    }
    return count;
}

static void send_letters(void)
{
    for (letter_t *letter; NULL != (letter = TAILQ_FIRST(&unsent));) {
        TAILQ_REMOVE(&unsent, letter, link);
        OSC_IB_UNLOCK();
        int rc = MCA_PML_CALL(isend(letter->message, letter->size, MPI_BYTE, letter->rank, TAG,
                                    MCA_PML_BASE_SEND_STANDARD, letter->comm, &letter->request));
        if (OMPI_SUCCESS != rc) {
            mca_btl_ib_give_up("cannot reach a rank of a window, by ib or any other transport.");
        }
        OSC_IB_LOCK();
        TAILQ_INSERT_TAIL(&sent, letter, link);
    }
}

static void free_sent_letters(void)
{
    for (letter_t *letter = TAILQ_FIRST(&sent), *next; NULL != letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        if (REQUEST_COMPLETE(letter->request)) {
            TAILQ_REMOVE(&sent, letter, link);
            (void) ompi_request_free(&letter->request);
            free(letter);
            --due;
        }
    }
}

__attribute__((noinline)) static int progress(void)
{
    if (atomic_exchange(&turn, 1)) {
        return 0;
    }
    OSC_IB_LOCK();
    int events = receive();
    send_letters();
    OSC_IB_UNLOCK();
    free_sent_letters();
    turn = 0;
    return events;
}

int mca_osc_ib_relay_progress(void)
{
    return OPAL_LIKELY(0 == atomic_load_explicit(&due, memory_order_relaxed)) ? 0 : progress();
}

void mca_osc_ib_relay_start(mca_btl_ib_handler_t *handler)
{
    deliver = handler;
    (void) opal_progress_register(mca_osc_ib_relay_progress);
}

void mca_osc_ib_relay_stop(void)
{
    (void) opal_progress_unregister(mca_osc_ib_relay_progress);
    /* What is left belongs to windows that were never freed, and the PML may still read it. */
    TAILQ_INIT(&unsent);
    TAILQ_INIT(&sent);
    due = 0;
}

int mca_osc_ib_relay_open(mca_osc_ib_window_t *window)
{
    window->relay_buffer = mca_btl_ib_check_allocation(malloc(OSC_IB_LONGEST_RELAYED));
    int rc = MCA_PML_CALL(irecv_init(window->relay_buffer, OSC_IB_LONGEST_RELAYED, MPI_BYTE,
                                     MPI_ANY_SOURCE, TAG, window->comm, &window->relay_receive));
    return OMPI_SUCCESS == rc ? start_receive(window) : rc;
}

void mca_osc_ib_relay_close(mca_osc_ib_window_t *window)
{
    mca_btl_ib_yield_for_lock(&turn);
    OSC_IB_LOCK();
    ompi_request_t *request = window->relay_receive;
    window->relay_receive = NULL;
    /* Only a window that has failed has such letters. They must not outlive its communicator. */
    for (letter_t *letter = TAILQ_FIRST(&unsent), *next; NULL != letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        if (window->comm == letter->comm) {
            TAILQ_REMOVE(&unsent, letter, link);
            free(letter);
            --due;
        }
    }
    OSC_IB_UNLOCK();
    turn = 0;
    if (NULL == request) {
        return;
    }
    (void) ompi_request_cancel(request);
    while (!REQUEST_COMPLETE(request) && !window->is_closed) {
        opal_progress();
    }
    /* Otherwise a message is still arriving in the buffer. */
    if (REQUEST_COMPLETE(request)) {
        --due;
        (void) ompi_request_free(&request);
        free(window->relay_buffer);
    }
}
