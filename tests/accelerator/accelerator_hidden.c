/* An accelerator component whose memory, like a GPU's, neither the CPU nor an adapter can touch.
 * A device pointer points into a mapping without access; the bytes are in a second mapping. */
#include "opal_config.h"

#if 5 == OPAL_MAJOR_VERSION
#    include "opal/constants.h"
#    include "opal/mca/accelerator/accelerator.h"

#    include <string.h>
#    include <sys/mman.h>

#    define MEMORY_SIZE ((size_t) 256 << 20)

typedef opal_accelerator_stream_t stream_t;
typedef opal_accelerator_event_t event_t;
static OBJ_CLASS_INSTANCE(stream_t, opal_object_t, NULL, NULL);
static OBJ_CLASS_INSTANCE(event_t, opal_object_t, NULL, NULL);

static char *device, *contents;
static size_t allocated;

static bool on_device(const void *address)
{
    return (uintptr_t) address - (uintptr_t) device < MEMORY_SIZE;
}

static void *reach(const void *address)
{
    return on_device(address) ? contents + ((const char *) address - device) : (void *) address;
}

static int check_addr(const void *address, int *device_id, uint64_t *flags)
{
    *device_id = on_device(address) ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return on_device(address);
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t size,
                opal_accelerator_transfer_type_t type)
{
    (void) to_device, (void) from_device, (void) type;
    memmove(reach(to), reach(from), size);
    return OPAL_SUCCESS;
}

/* Nothing is ever released. */
static int allocate(int device_id, void **address, size_t size)
{
    (void) device_id;
    if (size > MEMORY_SIZE - allocated) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    *address = device + allocated;
    allocated += size;
    return OPAL_SUCCESS;
}

/* ob1 makes streams and events at start-up, and uses them only with a BTL that asks for them. */
static int create_stream(int device_id, opal_accelerator_stream_t **stream)
{
    (void) device_id;
    *stream = OBJ_NEW(stream_t);
    return OPAL_SUCCESS;
}

static int create_event(int device_id, opal_accelerator_event_t **event)
{
    (void) device_id;
    *event = OBJ_NEW(event_t);
    return OPAL_SUCCESS;
}

/* Host memory needs no preparation for a copy. */
static int host_register(int device_id, void *address, size_t size)
{
    (void) device_id, (void) address, (void) size;
    return OPAL_SUCCESS;
}

static int host_unregister(int device_id, void *address)
{
    (void) device_id, (void) address;
    return OPAL_SUCCESS;
}

static opal_accelerator_base_module_t module = {
    .check_addr = check_addr,
    .create_stream = create_stream,
    .create_event = create_event,
    .mem_copy = copy,
    .mem_move = copy,
    .mem_alloc = allocate,
    .host_register = host_register,
    .host_unregister = host_unregister,
};

static opal_accelerator_base_module_t *init(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    device = mmap(NULL, MEMORY_SIZE, PROT_NONE, flags, -1, 0);
    contents = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    return MAP_FAILED == device || MAP_FAILED == contents ? NULL : &module;
}

static void finalize(opal_accelerator_base_module_t *unused)
{
    (void) unused;
    munmap(device, MEMORY_SIZE);
    munmap(contents, MEMORY_SIZE);
}

opal_accelerator_base_component_t mca_accelerator_hidden_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "hidden"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};
#endif
