/* What the component tells its user. docs/messages.md lists every message. */
#ifndef MCA_BTL_IB_LOG_H
#define MCA_BTL_IB_LOG_H

#include <stdbool.h>
#include <stddef.h>

#define BTL_IB_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/* A failure, kept until it can be told. */
typedef struct {
    const char *what; /* a string that outlives the failure: a call's name, or a phrase */
    int error;        /* errno, or 0 */
} mca_btl_ib_cause_t;

/* A string built in parts; what does not fit is cut off. */
typedef struct {
    size_t length;
    char text[4096];
} mca_btl_ib_text_t;

/* Chooses the opal_output stream of verbose lines; -1 for none. */
void mca_btl_ib_log_open(int stream);
/* A thread of ours calls this first. opal_output is unsafe there, so its lines go to stderr. */
void mca_btl_ib_log_avoid_opal(void);

/* Something the user must see, on stderr. */
void mca_btl_ib_say(const char *format, ...) BTL_IB_PRINTF(1);
/* The same, for what every rank of a host would say alike. */
void mca_btl_ib_say_once_per_host(const char *format, ...) BTL_IB_PRINTF(1);
/* True for one rank of a host. For a line whose figures differ from rank to rank. */
bool mca_btl_ib_is_first_to_say(const char *subject);
/* A choice and its reason, shown from btl_base_verbose 10. */
void mca_btl_ib_explain(const char *format, ...) BTL_IB_PRINTF(1);
bool mca_btl_ib_explaining(void);

void mca_btl_ib_append(mca_btl_ib_text_t *text, const char *format, ...) BTL_IB_PRINTF(2);
void mca_btl_ib_append_cause(mca_btl_ib_text_t *text, mca_btl_ib_cause_t cause);

const char *mca_btl_ib_host(void);

/* Stores a cause and returns -1, for `return mca_btl_ib_failed(...)`. */
static inline int mca_btl_ib_failed(mca_btl_ib_cause_t *cause, const char *what, int error)
{
    *cause = (mca_btl_ib_cause_t){what, error};
    return -1;
}

#endif
