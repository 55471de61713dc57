/* Two queue pairs in one process, on its first and last device, for the model's own tests. */
#ifndef PAIR_H
#define PAIR_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEPTH = 5, /* no power of two */
    MEMORY_SIZE = 4 << 20,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
                 | IBV_ACCESS_REMOTE_ATOMIC,
    QKEY = 7,
};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    struct rdma_cm_id *id;
    char *memory;
    struct ibv_qp_cap cap;
    struct ibv_qp_attr attr; /* right for the pair; a test may spoil it before `join` */
};

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sges[2];
};

extern struct end a, b;

/* Prints "caught: ..." and ends the program with status 1. */
_Noreturn void caught(const char *format, ...) __attribute__((format(printf, 1, 2)));
void succeeds(int error, const char *call);
void *exists(void *object, const char *call);

/* Leaves both queue pairs in INIT. */
void create_pair(enum ibv_qp_type type);
void move_to(struct end *end, enum ibv_qp_state state);
void join(void);
void join_by_rdma_cm(void); /* `a` connects and `b` accepts */
void connect_pair(void);    /* RC, by whichever means the device has */
void destroy_pair(void);

/* From the start of one end's memory to the start of the other's. */
struct ibv_send_wr *describe(struct request *request, const struct end *from,
                             enum ibv_wr_opcode opcode, uint32_t length, unsigned flags);
void post_wr(const struct end *from, struct ibv_send_wr *wr);
void post(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length, unsigned flags);
void post_receive(const struct end *at, uint32_t offset, uint32_t length);
struct ibv_wc next_completion(const struct end *at);
struct ibv_wc await_success(const struct end *at);
void perform(enum ibv_wr_opcode opcode, uint32_t length); /* from `a`, until it completes */
void await_event(const struct end *at, enum ibv_event_type type);

/* A test program is a table of these; its argument names one. */
struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(name)                                                                             \
    {                                                                                              \
#        name, name                                                                                \
    }
extern const struct scenario scenarios[]; /* ends with an empty one */
extern bool wrong;                        /* whether to make the scenario's mistake */

#endif
