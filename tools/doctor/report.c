#include "tools/doctor/report.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

report_t report = {.hosts.row_size = sizeof(host_row_t),
                   .settings.row_size = sizeof(setting_row_t),
                   .ports.row_size = sizeof(port_row_t),
                   .cabling.row_size = sizeof(cable_row_t),
                   .paths.row_size = sizeof(path_row_t),
                   .findings.row_size = sizeof(finding_row_t)};

const char *const frameworks[] = {[BTL] = "btl", [OSC] = "osc", [PML] = "pml"};
char this_host[NAME_SIZE];

void put_text(char *to, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(to, size, format, arguments);
    va_end(arguments);
}

void *add_rows(table_t *table, size_t count)
{
    char *rows = realloc(table->rows, (table->count + count) * table->row_size);
    if (NULL == rows) {
        give_up("out of memory");
    }
    table->rows = rows;
    table->count += count;
    return memset(rows + (table->count - count) * table->row_size, 0, count * table->row_size);
}

finding_row_t *add_finding(severity_t severity, const char *check, const char *cure,
                           const char *problem_format, ...)
{
    finding_row_t *finding = add_rows(&report.findings, 1);
    finding->severity = severity;
    PUT(finding->host, "%s", this_host);
    PUT(finding->check, "%s", check);
    PUT(finding->cure, "%s", cure);
    va_list arguments;
    va_start(arguments, problem_format);
    (void) vsnprintf(finding->problem, sizeof(finding->problem), problem_format, arguments);
    va_end(arguments);
    return finding;
}

severity_t worst_finding(void)
{
    int worst = NOTE;
    EACH_ROW (finding_row_t, finding, report.findings) {
        worst = finding->severity > worst ? finding->severity : worst;
    }
    return worst;
}

const char *severity_name(int severity)
{
    static const char *const names[] = {"note", "warning", "error"};
    return names[severity];
}

const char *verdict_name(int verdict)
{
    static const char *const names[] = {"ok", "slow", "dead"};
    return names[verdict];
}

void give_up(const char *format, ...)
{
    char why[SENTENCE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);
    (void) fprintf(stderr, "btl-ib-doctor: %s\n", why);
    _exit(UNKNOWN);
}
