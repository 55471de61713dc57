/* ompi/op/op.h includes this header, which Open MPI does not install. It uses the macro only to
 * call a reduction that a Fortran program has defined, and windows allow none. */
#define OMPI_INT_2_FINT(value) ((MPI_Fint) (value))
