/* With MLX5_SINGLE_THREADED=1, mlx5 takes no locks, and aborts if two threads meet in a queue. */
#include <sched.h>

#include "model.h"

static void enter(const void *queue)
{
    struct object *object = object_of(queue);
    if (atomic_exchange(&object->in_use, true)) {
        broken_rule("single-threaded", "two threads are in one %s", object_names[object->kind]);
    }
    sched_yield(); /* lets threads meet that share a core */
}

static int leave(const void *queue, int result)
{
    object_of(queue)->in_use = false;
    return result;
}

static int poll_alone(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
    enter(cq);
    return leave(cq, cq_poll(cq, count, wcs));
}

static int send_alone(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    enter(qp);
    return leave(qp, post_send(qp, wr, bad));
}

static int receive_alone(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    enter(srq);
    return leave(srq, post_srq_receive(srq, wr, bad));
}

void single_thread_guard(struct ibv_context_ops *ops)
{
    const char *setting = getenv("MLX5_SINGLE_THREADED");
    if (NULL != setting && 0 == strcmp(setting, "1")) {
        ops->poll_cq = poll_alone;
        ops->post_send = send_alone;
        ops->post_srq_recv = receive_alone;
    }
}
