/* Carrying on after a process has failed, as the ULFM proposal for MPI has it. */
#ifndef TAUTLINE_MPI_EXT_H
#define TAUTLINE_MPI_EXT_H

#include "mpi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The standard ABI has no such classes. These are the numbers that MPICH uses. */
#define MPIX_ERR_PROC_FAILED 101
#define MPIX_ERR_PROC_FAILED_PENDING 102
#define MPIX_ERR_REVOKED 103
#define MPI_ERR_PROC_FAILED MPIX_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED_PENDING MPIX_ERR_PROC_FAILED_PENDING
#define MPI_ERR_REVOKED MPIX_ERR_REVOKED



#ifdef __cplusplus
}
#endif

#endif
