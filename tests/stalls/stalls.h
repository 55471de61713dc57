/* Tests in which a rank is stopped, computes, or loses its link. Rank 0 sends and rank 1 receives,
 * unless a test says otherwise. */
#ifndef STALLS_H
#define STALLS_H

#include "scenario.h"

/* outage.c */
void outage_after_first_contact(void);
void outage_while_sender_computes(void);
void outage_while_stopped(void);

/* stops.c */
void stop_before_contact(void);
void stop_whole_job(void);
void stop_connecting(void);
void stop_accepting(void);
void compute_accepting(void);
void stop_large_sender(void);
void stop_large_receiver(void);
void stop_in_flight(void);
void stop_at_finalize(void);
void stop_while_peer_leaves(void);
void stop_many(void);
void stop_then_die(void);
void never_reached(void);

/* progress.c */
void replies(void);
void flood(void);
void idle_wakeups(void);
void polling_wakeups(void);
void alternate(void);

#endif
