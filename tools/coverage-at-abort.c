/* Preloaded by tools/coverage. A job that the component ends leaves by _exit, which would lose the
 * counts of just the lines that ended it; so this runs the component's destructors first. */
#include <link.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void run_destructors(const struct link_map *library)
{
    void (**destructors)(void) = NULL;
    size_t count = 0;
    for (const ElfW(Dyn) *entry = library->l_ld; DT_NULL != entry->d_tag; ++entry) {
        if (DT_FINI_ARRAY == entry->d_tag) {
            destructors = (void *) (library->l_addr + entry->d_un.d_ptr);
        } else if (DT_FINI_ARRAYSZ == entry->d_tag) {
            count = entry->d_un.d_val / sizeof(*destructors);
        }
    }
    while (NULL != destructors && count > 0) {
        destructors[--count]();
    }
}

void _exit(int status)
{
    for (const struct link_map *library = _r_debug.r_map; NULL != library;
         library = library->l_next) {
        if (NULL != strstr(library->l_name, "_ib.so")) {
            run_destructors(library);
        }
    }
    for (;;) {
        syscall(SYS_exit_group, status);
    }
}
