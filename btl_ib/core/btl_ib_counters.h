/* The counters that MPI_T and the report show. A new one needs a field in mca_btl_ib_traffic_t or
 * mca_btl_ib_totals_t, and a row in the table of btl_ib_counters.c. */
#ifndef MCA_BTL_IB_COUNTERS_H
#define MCA_BTL_IB_COUNTERS_H

/* Prints a line for each port that has carried anything, and one of totals. */
void mca_btl_ib_counters_report(void);

#endif
