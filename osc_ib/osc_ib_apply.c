#include "osc_ib/osc_ib_apply.h"

#include "osc_ib/osc_ib_cursor.h"

#include "ompi/mca/op/base/functions.h"
#include "ompi/op/op.h"

#include <sys/param.h>

enum {
    MOST_PREDEFINED_HANDLES = 256,
    WIDEST_ELEMENT = 32, /* a long double with an index, or a complex one */
    ELEMENTS_PER_BATCH = 64,
};

static ompi_op_t *ops[OMPI_OP_BASE_FORTRAN_OP_MAX];
static ompi_datatype_t *types[OMPI_DATATYPE_MAX_PREDEFINED];

void mca_osc_ib_apply_open(void)
{
    ompi_op_t *const reductions[] = {MPI_MAX, MPI_MIN, MPI_SUM,  MPI_PROD, MPI_LAND,   MPI_BAND,
                                     MPI_LOR, MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
    for (size_t i = 0; i < sizeof(reductions) / sizeof(ompi_op_t *); ++i) {
        ops[reductions[i]->o_f_to_c_index] = reductions[i];
    }
    /* Open MPI does not export its own table. Types that share an id are laid out alike. */
    for (MPI_Fint handle = 0; handle < MOST_PREDEFINED_HANDLES; ++handle) {
        ompi_datatype_t *type = PMPI_Type_f2c(handle);
        if (NULL != type && ompi_datatype_is_predefined(type) && 0 != type->super.size
            && type->id < OMPI_DATATYPE_MAX_PREDEFINED && NULL == types[type->id]) {
            types[type->id] = type;
        }
    }
}

bool mca_osc_ib_can_apply(uint8_t op, uint8_t type, size_t size)
{
    if (op >= OSC_IB_READ) {
        return true;
    }
    return op < OMPI_OP_BASE_FORTRAN_OP_MAX && NULL != ops[op]
           && type < OMPI_DATATYPE_MAX_PREDEFINED && NULL != types[type]
           && ompi_op_ddt_map[type] >= 0
           && NULL != ops[op]->o_func.intrinsic.fns[ompi_op_ddt_map[type]]
           && 0 == (unsigned) size % (unsigned) types[type]->super.size;
}

BTL_IB_INLINE void copy_runs(char *base, const mca_osc_ib_update_t *update, char *packed,
                             bool into_window)
{
    for (const mca_osc_ib_run_t *run = update->runs; run < update->runs + update->run_count;
         ++run) {
        uintptr_t at = (uintptr_t) base + (uintptr_t) run->offset;
        for (unsigned i = 0; i < run->count; ++i, at += run->stride, packed += run->length) {
            mca_btl_ib_copy_once(into_window ? (char *) at : packed,
                                 into_window ? packed : (char *) at, run->length);
        }
    }
}

static void gather(char *base, const mca_osc_ib_update_t *update, char *packed)
{
    copy_runs(base, update, packed, false);
}

static void scatter(char *base, const mca_osc_ib_update_t *update, const char *packed)
{
    copy_runs(base, update, (char *) packed, true);
}

/* Open MPI's vector code for these sums saturates where C wraps, and its plain code is slow.
 * Returns how many bytes have been added. */
static size_t add_narrow(const char *operands, char *values, size_t size, size_t element)
{
    typedef uint8_t bytes_t __attribute__((vector_size(16), aligned(1), may_alias));
    typedef uint16_t shorts_t __attribute__((vector_size(16), aligned(1), may_alias));
    size -= size % sizeof(bytes_t);
    for (size_t at = 0; 1 == element && at < size; at += sizeof(bytes_t)) {
        *(bytes_t *) (values + at) += *(const bytes_t *) (operands + at);
    }
    for (size_t at = 0; 2 == element && at < size; at += sizeof(shorts_t)) {
        *(shorts_t *) (values + at) += *(const shorts_t *) (operands + at);
    }
    return size;
}

/* Both are arrays as C lays them out. */
static void reduce(uint8_t op, ompi_datatype_t *type, const char *operands, char *values, int count)
{
    int kind = ompi_op_ddt_map[type->id];
    size_t done = 0, element = type->super.size;
    if (OMPI_OP_BASE_FORTRAN_SUM == op && kind <= OMPI_OP_BASE_TYPE_UINT16_T) {
        done = add_narrow(operands, values, count * element, element);
        count -= (int) (done / element);
    } else if (count > 1) {
        ompi_op_reduce(ops[op], (void *) operands, values, count, type);
        return;
    }
    ompi_op_base_functions[op][kind]((void *) (operands + done), values + done, &count, &type,
                                     NULL);
}

/* Whether packed elements at these addresses are a C array as they are. */
static bool is_array(const opal_datatype_t *type, const void *one, const void *other)
{
    return (ptrdiff_t) type->size == type->ub
           && 0 == (((uintptr_t) one | (uintptr_t) other) & (type->align - 1));
}

/* The only predefined types with padding are pairs, whose last field is an int. Any other type
 * passes unchanged. */
static void copy_elements(const opal_datatype_t *type, char *array, char *packed, size_t count,
                          bool into_array)
{
    size_t tail = (ptrdiff_t) type->size != type->ub ? sizeof(int) : 0, head = type->size - tail;
    for (; count > 0; --count, array += type->ub, packed += type->size) {
        char *index = array + type->true_ub - tail;
        memcpy(into_array ? array : packed, into_array ? packed : array, head);
        memcpy(into_array ? index : packed + head, into_array ? packed + head : index, tail);
    }
}

static void reduce_packed(uint8_t op, ompi_datatype_t *type, const char *operands, char *values,
                          size_t count)
{
    if (is_array(&type->super, operands, values)) {
        reduce(op, type, operands, values, (int) count);
        return;
    }
    _Alignas(WIDEST_ELEMENT) char arrays[2][ELEMENTS_PER_BATCH * WIDEST_ELEMENT];
    for (size_t done = 0; done < count; done += ELEMENTS_PER_BATCH) {
        size_t batch = MIN(count - done, ELEMENTS_PER_BATCH), at = done * type->super.size;
        copy_elements(&type->super, arrays[0], (char *) operands + at, batch, true);
        copy_elements(&type->super, arrays[1], values + at, batch, true);
        reduce(op, type, arrays[0], arrays[1], (int) batch);
        copy_elements(&type->super, arrays[1], values + at, batch, false);
    }
}

static void accumulate(char *base, const mca_osc_ib_update_t *update, const char *operand)
{
    static _Alignas(WIDEST_ELEMENT) char values[OSC_IB_LONGEST_MESSAGE];
    ompi_datatype_t *type = types[update->type];
    unsigned count = (unsigned) update->size / (unsigned) type->super.size;
    void *first = (void *) ((uintptr_t) base + (uintptr_t) update->runs->offset);
    if (update->size == update->runs->length && is_array(&type->super, operand, first)) {
        reduce(update->op, type, operand, first, (int) count);
        return;
    }
    gather(base, update, values);
    reduce_packed(update->op, type, operand, values, count);
    scatter(base, update, values);
}

void mca_osc_ib_apply(mca_osc_ib_locks_t *locks, char *base, const mca_osc_ib_update_t *update,
                      const char *operand, char *old)
{
    mca_osc_ib_mutex_take(locks);
    if (NULL != old) {
        gather(base, update, old);
    }
    if (update->op < OSC_IB_READ) {
        accumulate(base, update, operand);
    } else if (OSC_IB_WRITE == update->op
               || (OSC_IB_SWAP == update->op && NULL != old
                   && 0 == memcmp(old, operand + update->size, update->size))) {
        scatter(base, update, operand);
    }
    mca_osc_ib_mutex_release(locks);
}
