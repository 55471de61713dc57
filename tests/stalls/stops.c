/* A rank is stopped for `seconds`, which is longer than the recovery timeout. */
#include "stalls.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define SMALL 8

/* Shows that the connection works in both directions. */
static void exchange(void)
{
    exchange_checked(1 - job.rank, 1 - job.rank, 9, SMALL, 9);
}

/* Rank 0's connection request finds rank 1 stopped, and waits there. Then rank 0 stops too. */
static void connect_and_stop(double seconds)
{
    await_stop(1);
    message_t message = message_send(1, 0, SMALL, 0);
    progress_seconds(0.1);
    stop_seconds(seconds);
    message_finish(&message);
}

/* Without this, rank 1's stop could be over before rank 0 has left MPI_Init. */
static void meet(void)
{
    event_send("started", 1 - job.rank);
    event_wait("started", 1 - job.rank);
}

void stop_before_contact(void)
{
    meet();
    if (0 == job.rank) {
        await_stop(1);
        send_checked(1, 0, SMALL, 0);
    } else {
        announce_stop(0, options.seconds, SIGCONT);
        receive_checked(0, 0, SMALL, 0);
    }
    exchange();
}

/* Rank 0 resumes first, and finds that much time has passed without an answer. */
void stop_whole_job(void)
{
    meet();
    if (0 == job.rank) {
        connect_and_stop(options.seconds);
    } else {
        announce_stop(0, options.seconds + 0.7, SIGCONT);
        receive_checked(0, 0, SMALL, 0);
    }
    exchange();
}

/* Rank 1 accepts the request of a rank that has stopped, and has a message for it. */
void stop_connecting(void)
{
    meet();
    if (0 == job.rank) {
        connect_and_stop(options.seconds);
        receive_checked(1, 1, SMALL, 1);
    } else {
        announce_stop(0, 0.5, SIGCONT);
        progress_seconds(0.1);
        send_checked(0, 1, SMALL, 1);
        receive_checked(0, 0, SMALL, 0);
    }
    exchange();
}

/* Rank 1 accepts while rank 0 is stopped, and pauses before the first packet can come. With
 * late=1, that packet has still not come when rank 1 next polls. */
static void pause_after_accepting(void (*pause_for)(double seconds))
{
    meet();
    if (0 == job.rank) {
        connect_and_stop(argument("late") ? options.seconds + 1.2 : 1);
    } else {
        announce_stop(0, 0.5, SIGCONT);
        progress_seconds(0.3);
        pause_for(options.seconds);
        receive_checked(0, 0, SMALL, 0);
    }
    exchange();
}

void stop_accepting(void)
{
    pause_after_accepting(stop_seconds);
}

void compute_accepting(void)
{
    pause_after_accepting(sleep_seconds);
}

/* The first large message can need a connection of its own. */
void stop_large_sender(void)
{
    if (0 == job.rank) {
        message_t message = message_send(1, 0, MIB, 0);
        announce_stop(1, options.seconds, SIGCONT);
        message_finish(&message);
    } else {
        await_stop(0);
        receive_checked(0, 0, MIB, 0);
    }
    exchange();
}

/* The receiver stops when it has just asked for that connection, of a sender that was stopped. */
void stop_large_receiver(void)
{
    if (0 == job.rank) {
        message_t message = message_send(1, 0, MIB, 0);
        announce_stop(1, 0.5, SIGCONT);
        message_finish(&message);
    } else {
        await_stop(0);
        message_t message = message_receive(0, 0, MIB, 0);
        progress_seconds(0.1);
        stop_seconds(options.seconds);
        message_finish(&message);
    }
    exchange();
}

/* More messages in each direction than there are credits, of every protocol. */
void stop_in_flight(void)
{
    const int count = 400, peer = 1 - job.rank;
    message_t *messages = allocate(2 * (size_t) count, sizeof(*messages));
    for (int i = 0; i < count; i++) {
        messages[i] = message_receive(peer, 0, random_size(peer, i, 256 * KIB), i);
        messages[count + i] = message_send(peer, 0, random_size(job.rank, i, 256 * KIB), i);
        if (1 == job.rank && count / 2 == i) {
            stop_seconds(options.seconds);
        }
    }
    messages_finish(messages, 2 * count);
    free(messages);
}

/* With async_mpi_finalize, no barrier keeps the sender until its messages have arrived. */
void stop_at_finalize(void)
{
    if (0 == job.rank) {
        await_stop(1);
    } else {
        announce_stop(0, options.seconds, SIGCONT);
    }
    for (int i = 0; i < argument("count"); i++) {
        if (0 == job.rank) {
            send_checked(1, 0, 2000, i);
        } else {
            receive_checked(0, 0, 2000, i);
        }
    }
    job_finalize();
}

/* Rank 1 makes the connection, and is stopped while rank 0 finalizes. It then goes on alone. */
void stop_while_peer_leaves(void)
{
    if (0 == job.rank) {
        receive_checked(1, 0, SMALL, 0);
        await_stop(1);
    } else {
        message_t message = message_send(0, 0, SMALL, 0);
        message_finish(&message);
        progress_seconds(0.5);
        announce_stop(0, argument("stop"), SIGCONT);
        progress_seconds(options.seconds);
    }
    job_finalize();
}

static int count_tcp_sockets(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        int protocol = 0;
        socklen_t size = sizeof(protocol);
        count += 0 == getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size)
                 && IPPROTO_TCP == protocol;
    }
    return count;
}

/* Rank 0 waits for all the others, and keeps sockets for only some of them. */
void stop_many(void)
{
    if (0 != job.rank) {
        event_wait("started", 0);
        announce_stop(0, options.seconds, SIGCONT);
        receive_checked(0, 0, SMALL, 0);
        return;
    }
    int before = count_tcp_sockets();
    for (int rank = 1; rank < job.size; rank++) {
        event_send("started", rank);
    }
    message_t *messages = allocate((size_t) job.size - 1, sizeof(*messages));
    for (int rank = 1; rank < job.size; rank++) {
        await_stop(rank);
        messages[rank - 1] = message_send(rank, 0, SMALL, 0);
    }
    progress_seconds(options.seconds / 3.0);
    int used = count_tcp_sockets() - before;
    EXPECT(0 < used && used <= 16, "%d sockets are open for %d peers", used, job.size - 1);
    messages_finish(messages, job.size - 1);
    free(messages);
}

/* Rank 0 must wait while its peer is stopped, and end the job once it is dead. */
void stop_then_die(void)
{
    meet();
    if (1 == job.rank) {
        announce_stop(0, options.seconds, SIGKILL);
        return;
    }
    await_stop(1);
    message_t message = message_send(1, 0, MIB, 0);
    progress_seconds(options.seconds - 0.5);
    puts("rank 0 has waited out the stop");
    message_finish(&message);
}

/* For a fabric that is dead, or dies: rank 1 runs, outside MPI, and rank 0 must give up. */
void never_reached(void)
{
    for (int i = 0; i < argument("warm"); i++) {
        exchange();
    }
    if (1 == job.rank) {
        event_wait("never", 0);
    }
    for (int i = 0;; i++) {
        send_checked(1, 0, 2000, i);
    }
}
