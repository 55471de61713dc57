/* The connection state machine of one lane, free of verbs and time.
 *
 * Each end numbers its attempts. A request newer than any heard means that its sender has let go
 * of whatever joined the two, so it replaces that; only when both are dialling does the leading
 * end's attempt win. Requests and answers may be lost, doubled or late. */
#ifndef MCA_BTL_IB_TURNS_H
#define MCA_BTL_IB_TURNS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    enum {
        BTL_IB_IDLE,
        BTL_IB_DIALLING,
        BTL_IB_DIALLED,
        BTL_IB_ANSWERED
    } state;
    uint32_t ours;   /* our latest attempt */
    uint32_t theirs; /* the peer's latest that we have dealt with */
} mca_btl_ib_turns_t;

typedef enum {
    BTL_IB_TURN_ACCEPT, /* drop any link of this lane, make a new one, then call _answered */
    BTL_IB_TURN_REPEAT, /* send the last accept again */
    BTL_IB_TURN_REFUSE,
} mca_btl_ib_verdict_t;

static inline bool mca_btl_ib_turn_is_newer(const mca_btl_ib_turns_t *turns, uint32_t attempt)
{
    return (int32_t) (attempt - turns->theirs) > 0;
}

/* Returns the number of the new attempt. */
static inline uint32_t mca_btl_ib_turn_dial(mca_btl_ib_turns_t *turns)
{
    turns->state = BTL_IB_DIALLING;
    return ++turns->ours;
}

static inline mca_btl_ib_verdict_t mca_btl_ib_turn_request(mca_btl_ib_turns_t *turns,
                                                           uint32_t attempt, bool leading)
{
    if (!mca_btl_ib_turn_is_newer(turns, attempt)) {
        return BTL_IB_ANSWERED == turns->state && attempt == turns->theirs ? BTL_IB_TURN_REPEAT
                                                                           : BTL_IB_TURN_REFUSE;
    }
    turns->theirs = attempt;
    return BTL_IB_DIALLING == turns->state && leading ? BTL_IB_TURN_REFUSE : BTL_IB_TURN_ACCEPT;
}

/* Returns the `withdrawn` of the accept. */
static inline uint32_t mca_btl_ib_turn_answered(mca_btl_ib_turns_t *turns)
{
    turns->state = BTL_IB_ANSWERED;
    return turns->ours;
}

static inline bool mca_btl_ib_turn_awaits(const mca_btl_ib_turns_t *turns, uint32_t attempt)
{
    return BTL_IB_DIALLING == turns->state && attempt == turns->ours;
}

/* For an accept that was awaited. A late request that the peer withdrew must not undo this. */
static inline void mca_btl_ib_turn_accepted(mca_btl_ib_turns_t *turns, uint32_t withdrawn)
{
    turns->state = BTL_IB_DIALLED;
    if (mca_btl_ib_turn_is_newer(turns, withdrawn)) {
        turns->theirs = withdrawn;
    }
}

static inline void mca_btl_ib_turn_drop(mca_btl_ib_turns_t *turns)
{
    turns->state = BTL_IB_IDLE;
}

#endif
