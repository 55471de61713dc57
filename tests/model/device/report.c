/* Everything that the model prints. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

enum {
    STATUS_BAD_SETTING = 2,
    STATUS_BROKEN_RULE = 86
};

static int exit_status;

/* One write per line, so that the lines of different ranks do not mix. */
static void print_line(const char *heading, const char *format, va_list arguments)
{
    char text[1024];
    (void) vsnprintf(text, sizeof(text), format, arguments);
    dprintf(STDERR_FILENO, "ibmodel: %s rank %d: %s%s\n", model.host, model.rank, heading, text);
}

void broken_rule(const char *rule, const char *format, ...)
{
    char heading[64];
    (void) snprintf(heading, sizeof(heading), "broken rule: %s: ", rule);
    va_list arguments;
    va_start(arguments, format);
    print_line(heading, format, arguments);
    va_end(arguments);
    _exit(STATUS_BROKEN_RULE);
}

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
    _exit(STATUS_BAD_SETTING);
}

void trace(const char *format, ...)
{
    if (model.trace) {
        va_list arguments;
        va_start(arguments, format);
        print_line("trace: ", format, arguments);
        va_end(arguments);
    }
}

static bool is_set(const char *variable)
{
    const char *text = getenv(variable);
    return NULL != text && 0 == strcmp(text, "1");
}

static void print_summary(void)
{
    char text[1024];
    int used = 0;
#define SHOW(name)                                                                                 \
    used += snprintf(text + used, sizeof(text) - used, " " #name "=%" PRIu64, model.counts.name)
    SHOW(rc_qps), SHOW(ud_qps), SHOW(qps_peak), SHOW(registrations), SHOW(relaxed_registrations);
    SHOW(pinned_peak), SHOW(queue_bytes_peak), SHOW(allocations), SHOW(work_requests);
    SHOW(doorbells), SHOW(completions), SHOW(sends), SHOW(writes), SHOW(reads), SHOW(atomics);
    SHOW(bytes), SHOW(rnr_waits), SHOW(rnr_bytes), SHOW(resizes), SHOW(faults);
#undef SHOW
    dprintf(STDERR_FILENO, "ibmodel: %s rank %d: summary:%.*s\n", model.host, model.rank, used,
            text);
}

/* For a test that wants the count of one phase of its job. */
EXPORT uint64_t ibmodel_rnr_waits(void);
uint64_t ibmodel_rnr_waits(void)
{
    return __atomic_load_n(&model.counts.rnr_waits, __ATOMIC_RELAXED);
}

static void check_leaks(void)
{
    char text[512];
    int used = 0;
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        int count = 0;
        FOR_EACH(void, body, kind)
        {
            count += !object_of(body)->internal;
        }
        if (0 != count) {
            used += snprintf(text + used, sizeof(text) - used, " %s=%d", object_names[kind], count);
        }
    }
    if (0 != used) {
        (void) fflush(stdout);
        broken_rule("leak", "left at exit:%s", text);
    }
}

static void note_status(int status, __attribute__((unused)) void *argument)
{
    exit_status = status;
}

void report_at_exit(void)
{
    on_exit(note_status, NULL);
}

/* A destructor runs after the program's own exit handlers, which may still release objects. */
__attribute__((destructor)) static void report(void)
{
    if (NULL == model.self || getpid() != model.self->pid) {
        return;
    }
    LOCKED;
    if (is_set("IBMODEL_SUMMARY")) {
        print_summary();
    }
    if (0 == exit_status && !is_set("IBMODEL_ALLOW_LEAKS")) {
        check_leaks();
    }
}
