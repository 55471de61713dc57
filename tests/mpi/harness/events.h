/* Time, and events that pass between ranks through files: none of it calls MPI. */
#ifndef EVENTS_H
#define EVENTS_H

double clock_seconds(void);
void sleep_seconds(double seconds);
void compute_seconds(double seconds);

void event_send(const char *name, int to_rank);
/* Sleeps until that rank has sent the event. Only the test's time limit ends the wait. */
void event_wait(const char *name, int from_rank);

/* Stops this rank, and so its service thread too, while a child runs `action` in its name. */
void stay_stopped_during(void (*action)(void));

#endif
