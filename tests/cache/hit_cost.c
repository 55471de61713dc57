/* Usage: hit_cost BUFFERS
 * Counts the instructions of a cache hit and its release, through the BTL's table and with every
 * library included. Valgrind lacks userfaultfd, so the processor's trap flag does the counting. */
#include "btl_ib/btl/btl_ib_compat.h"
#include "tests/unit/property.h"

#include "opal/mca/btl/base/base.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <mpi.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    SAMPLES = 200,
    TRAP_FLAG = 0x100
};

static char *arena;
static size_t arena_size;
static long pins;
static volatile long steps;

static bool in_arena(const void *address)
{
    return (uintptr_t) address - (uintptr_t) arena < arena_size;
}

/* The model device holds too few registrations, so those of the buffers stop here. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    if (!in_arena(addr)) {
        __typeof__(ibv_reg_mr_iova2) *next = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
        return next(pd, addr, length, iova, access);
    }
    struct ibv_mr *mr = malloc(sizeof(*mr));
    REQUIRE(NULL != mr);
    *mr = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = addr, .length = length};
    ++pins;
    return mr;
}

/* As many regions as a large adapter has. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    __typeof__(ibv_query_device) *real = dlsym(RTLD_NEXT, __func__);
    int error = real(context, device_attr);
    device_attr->max_mr = 1 << 24;
    return error;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    if (!in_arena(mr->addr)) {
        __typeof__(ibv_dereg_mr) *next = dlsym(RTLD_NEXT, "ibv_dereg_mr");
        return next(mr);
    }
    free(mr);
    return 0;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void) info, (void) context;
    steps += SIGTRAP == number;
#ifdef REG_EFL
    ((ucontext_t *) context)->uc_mcontext.gregs[REG_EFL] ^= SIGUSR1 == number ? TRAP_FLAG : 0;
#endif
}

static mca_btl_base_module_t *find_ib(void)
{
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH (selected, &mca_btl_base_modules_initialized,
                       mca_btl_base_selected_module_t) {
        if (0 == strcmp(selected->btl_component->btl_version.mca_component_name, "ib")) {
            return selected->btl_module;
        }
    }
    abort();
}

static void use(mca_btl_base_module_t *ib, char *buffer)
{
    ib->btl_deregister_mem(ib, ib->btl_register_mem(ib, MCA_BTL_ENDPOINT_ANY, buffer, 100,
                                                    MCA_BTL_REG_FLAG_REMOTE_READ));
}

/* With no buffer, what the counting itself takes. */
static long count_steps(mca_btl_base_module_t *ib, char *buffer)
{
    steps = 0;
    (void) raise(SIGUSR1);
    if (NULL != buffer) {
        use(ib, buffer);
    }
    (void) raise(SIGUSR1);
    return steps;
}

int main(int argc, char **argv)
{
    size_t buffers = strtoul(argv[argc - 1], NULL, 10), stride = 2 * (size_t) getpagesize();
    REQUIRE(buffers > 0);
    MPI_Init(NULL, NULL);
    mca_btl_base_module_t *ib = find_ib();
    arena = mmap(NULL, buffers * stride, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(MAP_FAILED != arena);
    arena_size = buffers * stride;
    for (size_t i = 0; i < buffers; ++i) {
        use(ib, arena + i * stride);
    }
    use(ib, arena);

    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    long total = 0;
    for (int i = 0; i < SAMPLES; ++i) {
        total += count_steps(ib, arena + random_bits() % buffers * stride) - count_steps(ib, NULL);
    }
    REQUIRE(buffers == (size_t) pins);
    printf("%ld instructions for a hit among %zu buffers\n", total / SAMPLES, buffers);
    MPI_Finalize();
    return 0;
}
