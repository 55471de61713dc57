#include "btl_ib/base/btl_ib_maps.h"

#include <stdlib.h>
#include <string.h>

FILE *mca_btl_ib_maps_open(void)
{
    return fopen("/proc/self/maps", "re");
}

/* Keeps only the start of a long line. */
static bool read_line(FILE *file, char *line, int size)
{
    if (NULL == fgets(line, size, file)) {
        return false;
    }
    for (int last = NULL != strchr(line, '\n') ? '\n' : 0; '\n' != last && EOF != last;) {
        last = fgetc(file);
    }
    return true;
}

static bool starts_with(const char *text, const char *prefix)
{
    return 0 == strncmp(text, prefix, strlen(prefix));
}

/* A line reads "7f10a000-7f10c000 rw-p OFFSET DEVICE INODE NAME". */
bool mca_btl_ib_maps_next(FILE *maps, uintptr_t address, mca_btl_ib_map_t *map)
{
    char line[160], *rest;
    do {
        if (!read_line(maps, line, sizeof(line))) {
            return false;
        }
        map->start = strtoull(line, &rest, 16);
        map->end = strtoull(rest + 1, &rest, 16);
    } while (map->end <= address);

    char sharing;
    int name_at = 0;
    if (1 != sscanf(rest, " %*3c%c %*s %*s %*s %n", &sharing, &name_at)) {
        return false;
    }
    const char *name = rest + name_at;
    map->heap = starts_with(name, "[heap]");
    map->anonymous = 's' != sharing
                     && ('\0' == *name || map->heap || starts_with(name, "[stack]")
                         || starts_with(name, "[anon:") || starts_with(name, "/anon_hugepage "));
    return true;
}

static long count_mappings(void)
{
    long count = 0;
    FILE *maps = mca_btl_ib_maps_open();
    if (NULL != maps) {
        for (char line[160]; read_line(maps, line, sizeof(line));) {
            ++count;
        }
        fclose(maps);
    }
    return count;
}

bool mca_btl_ib_maps_crowded(void)
{
    char text[32];
    FILE *setting = fopen("/proc/sys/vm/max_map_count", "re");
    if (NULL == setting) {
        return true;
    }
    long limit = read_line(setting, text, sizeof(text)) ? strtol(text, NULL, 10) : 0;
    fclose(setting);
    return count_mappings() >= limit / 4;
}
