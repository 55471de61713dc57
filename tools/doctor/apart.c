/* Work that may crash or hang, and must not take the doctor with it. */
#include "tools/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LIMIT_SECONDS = 30
};

static void enter_child(int output)
{
    (void) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    (void) dup2(output, STDOUT_FILENO);
    (void) dup2(output, STDERR_FILENO);
    /* A crash needs neither Open MPI's backtrace nor a core file. */
    for (int number = 1; number < SIGSYS; ++number) {
        (void) signal(number, SIG_DFL);
    }
    (void) setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    alarm(LIMIT_SECONDS);
}

int run_apart(int (*work)(const void *), const void *argument, mca_btl_ib_text_t *output)
{
    (void) signal(SIGCHLD, SIG_DFL); /* a daemon may have left it ignored */
    int file = memfd_create("output", MFD_CLOEXEC);
    pid_t child = file < 0 ? -1 : fork();
    if (0 == child) {
        enter_child(file);
        _exit(work(argument));
    }
    int status;
    if (child < 0 || child != waitpid(child, &status, 0)) {
        give_up("cannot start a process: %s", strerror(errno));
    }
    ssize_t length = pread(file, output->text, sizeof(output->text) - 1, 0);
    close(file);
    while (length > 0 && '\n' == output->text[length - 1]) {
        --length;
    }
    output->length = length > 0 ? length : 0;
    output->text[output->length] = '\0';
    return status;
}

static int execute(const void *argument)
{
    char *const *words = argument;
    return execvp(words[0], words);
}

bool run_command(const char *const *words, mca_btl_ib_text_t *output)
{
    return 0 == run_apart(execute, words, output);
}
