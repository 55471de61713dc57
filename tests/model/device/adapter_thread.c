/* What an adapter does by itself: retries, timers, and turning mail into events. A program that
 * polls does the due work sooner. */
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

/* The thread leaves waiting work alone this long, so that many ranks can share a core. */
#define TICK (2 * MILLISECOND)

static uint64_t wakes_at;
static bool busy;
static atomic_bool running;

void adapter_schedule(uint64_t due)
{
    model.next_due = MIN(model.next_due, due);
    busy = true;
    if (due < wakes_at && now() + TICK < wakes_at) {
        wakes_at = 0;
        process_wake(model.self);
    }
}

void adapter_run_due(void)
{
    uint64_t time = now();
    if (time < model.next_due) {
        return;
    }
    model.next_due = NEVER;
    wire_run(time);
    FOR_EACH(struct qp, qp, OBJECT_QP)
    {
        if (0 != qp->retry_at && qp->retry_at <= time) {
            send_queue_run(qp);
        } else if (0 != qp->retry_at) {
            model.next_due = MIN(model.next_due, qp->retry_at);
        }
    }
}

static void read_mail(const struct mail *mail)
{
    if (MAIL_CM == mail->type) {
        cm_receive(mail->handle, &mail->cm);
    } else if (MAIL_CQ_EVENT == mail->type) {
        struct cq *cq = object_find(OBJECT_CQ, mail->handle);
        if (NULL != cq) {
            channel_notify(cq);
        }
    } else if (MAIL_SRQ_LIMIT == mail->type) {
        struct ibv_srq *srq = object_find(OBJECT_SRQ, mail->handle);
        if (NULL != srq) {
            async_event(srq->context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
        }
    } else {
        struct qp *qp = qp_find(mail->handle);
        if (NULL != qp && MAIL_QP_EVENT == mail->type) {
            async_event(qp->ibv.context, mail->event, qp);
        }
        if (NULL != qp && IBV_QPS_ERR == qp->responder->state) {
            qp_fail(qp);
        }
    }
}

static uint64_t work(void)
{
    LOCKED;
    wakes_at = 0;
    for (struct mail mail; mail_take(model.self, &mail);) {
        read_mail(&mail);
    }
    adapter_run_due();
    uint64_t held = held_writes_run_timers();
    uint64_t faults = faults_run_timers(), ports = ports_report_changes(), cm = cm_run_timers();
    /* Staying awake after a busy tick spares the program a system call per request. */
    uint64_t requests = MAX(busy ? 0 : model.next_due, now() + TICK);
    busy = false;
    wakes_at = MIN(MIN(MIN(held, faults), ports), MIN(cm, requests));
    return wakes_at;
}

static void *run(__attribute__((unused)) void *argument)
{
    shared_lock(&model.self->alive);
    running = true;
    for (;;) {
        uint32_t doorbell = model.self->doorbell;
        uint64_t until = work();
        struct timespec deadline = {.tv_sec = (time_t) (until / (1000 * MILLISECOND)),
                                    .tv_nsec = (long) (until % (1000 * MILLISECOND))};
        syscall(SYS_futex, &model.self->doorbell, FUTEX_WAIT_BITSET, doorbell,
                NEVER == until ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    }
    return NULL;
}

void adapter_thread_start(void)
{
    model.opened_at = now();
    thread_start(run);
    while (!running) {
        sched_yield();
    }
}
