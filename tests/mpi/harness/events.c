#include "events.h"
#include "suite.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double) now.tv_sec + 1e-9 * (double) now.tv_nsec;
}

void sleep_seconds(double seconds)
{
    struct timespec left = {.tv_sec = (time_t) seconds};
    left.tv_nsec = (long) (1e9 * (seconds - (double) left.tv_sec));
    while (0 != nanosleep(&left, &left)) {
    }
}

void compute_seconds(double seconds)
{
    double end = clock_seconds() + seconds;
    while (clock_seconds() < end) {
    }
}

static void event_path(char path[PATH_MAX], const char *name, int from_rank, int to_rank)
{
    const char *job_name = getenv("PMIX_NAMESPACE");
    REQUIRE(NULL != job_name);
    snprintf(path, PATH_MAX, "%s/event.%s.%s.%d.%d", options.shared_dir, job_name, name, from_rank,
             to_rank);
}

/* By way of another name: on a network file system, open fails if the file is removed meanwhile. */
void event_send(const char *name, int to_rank)
{
    char unfinished[PATH_MAX], path[PATH_MAX];
    event_path(unfinished, name, job.rank, -1 - to_rank);
    event_path(path, name, job.rank, to_rank);
    int file_in_shared_dir = open(unfinished, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    REQUIRE(file_in_shared_dir >= 0);
    close(file_in_shared_dir);
    REQUIRE(0 == rename(unfinished, path));
}

void event_wait(const char *name, int from_rank)
{
    char path[PATH_MAX];
    event_path(path, name, from_rank, job.rank);
    while (0 != unlink(path)) {
        sleep_seconds(0.02);
    }
}

static bool is_stopped(pid_t process)
{
    char path[32], state = 0;
    snprintf(path, sizeof(path), "/proc/%d/stat", process);
    FILE *file = fopen(path, "re");
    REQUIRE(NULL != file && 1 == fscanf(file, "%*d (%*[^)]) %c", &state));
    (void) fclose(file);
    return 'T' == state;
}

void stay_stopped_during(void (*action)(void))
{
    pid_t self = getpid(), helper = fork();
    REQUIRE(helper >= 0);
    if (0 == helper) {
        alarm((unsigned) options.timeout);
        kill(self, SIGSTOP);
        /* The service thread runs on until the main thread has had a turn to take the signal. */
        while (!is_stopped(self)) {
            sleep_seconds(0.001);
        }
        action();
        kill(self, SIGCONT);
        _exit(EXIT_SUCCESS);
    }
    REQUIRE(helper == waitpid(helper, NULL, 0));
}
