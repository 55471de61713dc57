#include "opal_config.h"

#include "btl_ib/base/btl_ib_log.h"

#include "opal/hash_string.h"
#include "opal/mca/base/base.h"
#include "opal/util/output.h"
#include "opal/util/proc.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int verbose_stream = -1;
static bool verbose;
static _Thread_local bool avoid_opal;

void mca_btl_ib_log_open(int stream)
{
    verbose_stream = stream;
    verbose = opal_output_get_verbosity(stream) >= MCA_BASE_VERBOSE_COMPONENT;
}

void mca_btl_ib_log_avoid_opal(void)
{
    avoid_opal = true;
}

__attribute__((format(printf, 2, 0))) static void append(mca_btl_ib_text_t *text,
                                                         const char *format, va_list arguments)
{
    size_t room = sizeof(text->text) - text->length;
    int wanted = vsnprintf(text->text + text->length, room, format, arguments);
    if (wanted > 0) {
        text->length += (size_t) wanted < room ? (size_t) wanted : room - 1;
    }
}

#define APPEND_ARGUMENTS(text, format)                                                             \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        append(text, format, arguments);                                                           \
        va_end(arguments);                                                                         \
    } while (0)

void mca_btl_ib_append(mca_btl_ib_text_t *text, const char *format, ...)
{
    APPEND_ARGUMENTS(text, format);
}

void mca_btl_ib_append_cause(mca_btl_ib_text_t *text, mca_btl_ib_cause_t cause)
{
    mca_btl_ib_append(text, "%s", cause.what);
    if (0 != cause.error) {
        mca_btl_ib_append(text, ": %s", strerror(cause.error));
    }
}

/* One write, so that the lines of several ranks do not mix. From glibc 2.37 on, fprintf writes to
 * stderr in pieces of 128 bytes. */
static void write_line(const mca_btl_ib_text_t *line)
{
    struct iovec parts[] = {{(void *) line->text, line->length}, {"\n", 1}};
    (void) !TEMP_FAILURE_RETRY(writev(STDERR_FILENO, parts, 2));
}

void mca_btl_ib_say(const char *format, ...)
{
    mca_btl_ib_text_t line = {0};
    mca_btl_ib_append(&line, "btl/ib: ");
    APPEND_ARGUMENTS(&line, format);
    write_line(&line);
}

/* Ranks of one host can differ in their settings, so the first to have a line claims it, by a file
 * in the folder that Open MPI keeps for the job on this host. */
bool mca_btl_ib_is_first_to_say(const char *subject)
{
    if (NULL == opal_process_info.job_session_dir) {
        return 0 == opal_process_info.my_local_rank;
    }
    uint32_t hash;
    OPAL_HASH_STR(subject, hash);
    mca_btl_ib_text_t path = {0};
    mca_btl_ib_append(&path, "%s/btl_ib.%x", opal_process_info.job_session_dir, hash);
    return 0 == mknod(path.text, S_IFREG | S_IRUSR, 0) || EEXIST != errno;
}

void mca_btl_ib_say_once_per_host(const char *format, ...)
{
    mca_btl_ib_text_t line = {0};
    APPEND_ARGUMENTS(&line, format);
    if (mca_btl_ib_is_first_to_say(line.text)) {
        mca_btl_ib_say("host %s: %s", mca_btl_ib_host(), line.text);
    }
}

bool mca_btl_ib_explaining(void)
{
    return verbose;
}

void mca_btl_ib_explain(const char *format, ...)
{
    if (!verbose) {
        return;
    }
    mca_btl_ib_text_t line = {0};
    if (avoid_opal) {
        mca_btl_ib_append(&line, "[%s:%05d] ", mca_btl_ib_host(), getpid());
    }
    mca_btl_ib_append(&line, "btl/ib: rank %u: ", OPAL_PROC_MY_NAME.vpid);
    APPEND_ARGUMENTS(&line, format);
    if (avoid_opal) {
        write_line(&line);
    } else {
        opal_output(verbose_stream, "%s", line.text);
    }
}

const char *mca_btl_ib_host(void)
{
    return NULL != opal_process_info.nodename ? opal_process_info.nodename : "(unnamed)";
}
