/* Joining the fabric, at the first call that needs it. */
#include <ctype.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

struct model model = {.lock = PTHREAD_MUTEX_INITIALIZER, .next_due = NEVER, .host = "n1"};

static uint64_t variable(const char *name, uint64_t otherwise, uint64_t max)
{
    const char *text = getenv(name);
    return NULL == text || '\0' == *text ? otherwise : setting_number(name, text, max);
}

static void read_environment(void)
{
    const char *host = getenv("IBMODEL_HOST");
    if (NULL != host) {
        model.host = strndup(host, NAME_SIZE - 1);
    }
    const char *digits = model.host + strlen(model.host);
    while (digits > model.host && isdigit(digits[-1])) {
        digits--;
    }
    model.host_number = (int) setting_number("the number that ends IBMODEL_HOST", digits, 254);
    model.rank = (int) variable("OMPI_COMM_WORLD_RANK", 0, INT_MAX);
    model.seed = variable("IBMODEL_SEED", 1, UINT64_MAX);
    model.speedup = MAX(1, variable("IBMODEL_SPEEDUP", 20, 100000));
    model.fast = variable("IBMODEL_FAST", 0, 1);
    model.trace = variable("IBMODEL_TRACE", 0, 1);
    model.watch_pages = variable("IBMODEL_WATCH_PAGES", 0, 1);
    const char *directory = getenv("IBMODEL_DIR");
    if (NULL == directory) {
        give_up("IBMODEL_DIR is not set: start the program with tests/model/exec or mpirun");
    }
    model.directory = strdup(directory);
}

static void join_fabric(void)
{
    read_environment();
    faults_load();
    shared_attach(model.directory);
    model.process = fabric->process_count++;
    if (model.process >= MAX_PROCESSES) {
        give_up("a fabric serves %d processes at most", MAX_PROCESSES);
    }
    model.self = &fabric->processes[model.process];
    model.self->pid = getpid();
    memcpy(model.self->host, model.host, strlen(model.host));
    model.self->regions = shared_reserve(MAX_REGIONS * sizeof(struct region));
    model.regions = shared_at(model.self->regions);
    shared_lock_init(&model.self->alive);
    for (int i = 0; i < MAX_DEVICES; i++) {
        shared_lock_init(&model.self->inbound[i].lock);
    }
    /* Where Yama is on, peers need this to reach our memory. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    profile_load();
    report_at_exit();
}

void model_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, join_fabric);
}

void sleep_for(uint64_t nanoseconds)
{
    struct timespec left = {(time_t) (nanoseconds / (1000 * MILLISECOND)),
                            (long) (nanoseconds % (1000 * MILLISECOND))};
    while (0 != nanoseconds && 0 != nanosleep(&left, &left)) {
    }
}

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* SplitMix64 */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ ((const uint8_t *) data)[i]) * 0x100000001b3;
    }
    return hash;
}

void *allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));
    if (NULL == memory) {
        give_up("out of memory");
    }
    return memory;
}

/* The model's threads stand for hardware, so they take none of the program's signals. */
void thread_start(void *(*body)(void *) )
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, body, NULL);
    if (0 != error) {
        give_up("cannot start a thread: %s", strerror(error));
    }
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
