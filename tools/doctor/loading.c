/* Loads a component's file as Open MPI would, and explains a failure. */
#include "tools/doctor/doctor.h"

#include "btl_ib/btl/btl_ib_release.h"

#include "ompi/mca/pml/base/base.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/wait.h>

#define REBUILD "Build and install btl_ib again, against this Open MPI."

typedef enum {
    LOADS,
    /* Apart from 1, with which a library may exit by itself. */
    LOADER_REFUSES = 10,
    NO_COMPONENT,
    OTHER_RELEASE,
    DECLINES
} outcome_t;

typedef struct {
    int kind;
    const char *file;
} candidate_t;

extern const ElfW(Ehdr) __ehdr_start; /* the doctor's own, from the linker */

static void append_architecture(mca_btl_ib_text_t *text, const Elf32_Ehdr *header)
{
    static const char *const names[] = {
        [EM_386] = "x86",     [EM_X86_64] = "x86-64", [EM_ARM] = "ARM",   [EM_AARCH64] = "AArch64",
        [EM_PPC] = "PowerPC", [EM_PPC64] = "POWER",   [EM_S390] = "s390", [EM_RISCV] = "RISC-V"};
    bool foreign = __ehdr_start.e_ident[EI_DATA] != header->e_ident[EI_DATA];
    unsigned machine = foreign ? __builtin_bswap16(header->e_machine) : header->e_machine;
    mca_btl_ib_append(text, "%d-bit %s", ELFCLASS64 == header->e_ident[EI_CLASS] ? 64 : 32,
                      ELFDATA2MSB == header->e_ident[EI_DATA] ? "big-endian " : "");
    if (machine < sizeof(names) / sizeof(*names) && NULL != names[machine]) {
        mca_btl_ib_append(text, "%s", names[machine]);
    } else {
        mca_btl_ib_append(text, "ELF machine %u", machine);
    }
}

/* Of a file for another architecture, the loader says only that it does not exist. */
static bool header_fits(const char *file)
{
    FILE *stream = fopen(file, "re");
    if (NULL == stream) {
        add_finding(ERROR, "component", "Make it readable by all users, or install btl_ib again.",
                    "%s cannot be read: %s", file, strerror(errno));
        return false;
    }
    Elf32_Ehdr header; /* the fields read here lie alike in both word sizes */
    bool whole = 1 == fread(&header, sizeof(header), 1, stream);
    (void) fclose(stream);
    if (!whole || 0 != memcmp(header.e_ident, ELFMAG, SELFMAG)) {
        add_finding(ERROR, "component", "Install btl_ib again.", "%s is not a shared library",
                    file);
        return false;
    }
    mca_btl_ib_text_t its = {0};
    mca_btl_ib_text_t ours = {0};
    append_architecture(&its, &header);
    append_architecture(&ours, (const void *) &__ehdr_start);
    if (0 != strcmp(its.text, ours.text)) {
        add_finding(ERROR, "component", REBUILD, "%s is built for %s, but this Open MPI for %s",
                    file, its.text, ours.text);
        return false;
    }
    return true;
}

static const mca_base_component_t *find_component(void *library, int kind)
{
    char symbol[NAME_SIZE];
    PUT(symbol, "mca_%s_ib_component", frameworks[kind]);
    return dlsym(library, symbol);
}

/* Runs in a child, and prints the details of its outcome. */
static int load(const void *argument)
{
    const candidate_t *candidate = argument;
    void *library = dlopen(candidate->file, RTLD_NOW | RTLD_GLOBAL);
    if (NULL == library) {
        (void) fputs(dlerror(), stderr);
        return LOADER_REFUSES;
    }
    const mca_base_component_t *component = find_component(library, candidate->kind);
    if (NULL == component || 0 != strcmp(component->mca_component_name, "ib")) {
        return NO_COMPONENT;
    }
    ompi_pml_base_framework.framework_selection = "ib"; /* or pml ib declines in silence */
    if (OPAL_SUCCESS != component->mca_register_component_params()) {
        return DECLINES;
    }
    if (BTL_IB_RELEASE_MAJOR != component->mca_component_major_version
        || BTL_IB_RELEASE_MINOR != component->mca_component_minor_version
        || BTL_IB_RELEASE_PATCH != component->mca_component_release_version) {
        (void) fprintf(stderr, "%d.%d.%d", component->mca_component_major_version,
                       component->mca_component_minor_version,
                       component->mca_component_release_version);
        return OTHER_RELEASE;
    }
    return LOADS;
}

bool register_component(int kind, const char *file)
{
    void *library = dlopen(file, RTLD_NOW);
    const mca_base_component_t *component = NULL != library ? find_component(library, kind) : NULL;
    return NULL != component && OPAL_SUCCESS == component->mca_register_component_params();
}

static bool names_open_mpi(const char *message)
{
    static const char *const signs[]
        = {"libopen-pal",  "libmpi.",       "libpmix",     "symbol: opal_",
           "symbol: mca_", "symbol: ompi_", "symbol: PMIx"};
    for (size_t i = 0; i < sizeof(signs) / sizeof(*signs); ++i) {
        if (NULL != strstr(message, signs[i])) {
            return true;
        }
    }
    return false;
}

static void explain_loader(const char *file, const char *message)
{
    size_t length = strlen(file);
    if (0 == strncmp(message, file, length) && ':' == message[length]) {
        message += length + 2;
    }
    const char *problem = "does not load";
    const char *cure = "Install btl_ib again.";
    if (names_open_mpi(message)) {
        problem = "needs what this Open MPI lacks, so it was built for another";
        cure = REBUILD;
    } else if (NULL != strstr(message, "cannot open shared object")
               || NULL != strstr(message, "wrong ELF class")) {
        problem = "needs a library that is missing";
        cure = "Install that library for this architecture, or add its folder to LD_LIBRARY_PATH "
               "on every host.";
    } else if (NULL != strstr(message, "undefined symbol")
               || NULL != strstr(message, "version `")) {
        problem = "needs a symbol that is missing";
        cure = "A library here is older than where btl_ib was built; ldd -r on the file shows "
               "which. Update it, or build btl_ib on this host.";
    }
    add_finding(ERROR, "component", cure, "%s %s: %s", file, problem, message);
}

bool examine_loading(int kind, const char *file)
{
    if (!header_fits(file)) {
        return false;
    }
    mca_btl_ib_text_t said;
    int status = run_apart(load, &(candidate_t){kind, file}, &said);
    switch (WIFEXITED(status) ? WEXITSTATUS(status) : -1) {
    case LOADS:
        return true;
    case LOADER_REFUSES:
        explain_loader(file, said.text);
        break;
    case NO_COMPONENT:
        add_finding(ERROR, "component",
                    "The file's name, its symbol and the component's name must agree. Install "
                    "btl_ib again.",
                    "%s holds no mca_%s_ib_component named ib", file, frameworks[kind]);
        break;
    case OTHER_RELEASE:
        add_finding(WARNING, "component", "Install all of btl_ib again, from one release.",
                    "%s has the version %s, but btl-ib-doctor is of release %s", file, said.text,
                    BTL_IB_RELEASE);
        return true;
    case DECLINES:
        add_finding(ERROR, "component", REBUILD, "%s declines to run: %s", file,
                    said.length > 0 ? said.text : "it was built for another Open MPI");
        break;
    default:
        add_finding(ERROR, "component", REBUILD, "%s ends the process that loads it: %s", file,
                    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : said.text);
    }
    return false;
}
