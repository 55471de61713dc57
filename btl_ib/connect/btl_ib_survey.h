/* Tries many paths to a peer at once, and records in its host's cabling which of them answer.
 *
 * Each gets a request on the lane for notices, which the peer rejects. That brings no port into use
 * at either end. Silence counts against a path only if another has answered, since the peer may be
 * slow, stopped or dead. */
#ifndef MCA_BTL_IB_SURVEY_H
#define MCA_BTL_IB_SURVEY_H

#include "btl_ib/connect/btl_ib_connection.h"

/* Tries all paths. Does nothing if the host is being surveyed or has just been, or if many others
 * are; whoever waits must call again. */
void mca_btl_ib_survey(mca_btl_ib_peer_t *peer);
/* The same for a path that has been silent for so long, if that is unusual and there are others. */
void mca_btl_ib_doubt_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_time_t silence);
/* Tries the paths that are missed, and restores those that have kept answering for long enough. */
void mca_btl_ib_check_missed_paths(mca_btl_ib_peer_t *peer);

/* The trial that awaits this reply, if any. */
mca_btl_ib_connection_t *mca_btl_ib_survey_awaiting(const mca_btl_ib_handshake_t *reply);
bool mca_btl_ib_is_trial(const mca_btl_ib_connection_t *connection);
/* For a trial. `reply` is NULL after an error. */
void mca_btl_ib_survey_on_reply(mca_btl_ib_connection_t *connection,
                                const mca_btl_ib_handshake_t *reply);

void mca_btl_ib_survey_timers(void);
bool mca_btl_ib_is_surveying(void);
void mca_btl_ib_surveys_cancel(void);

#endif
