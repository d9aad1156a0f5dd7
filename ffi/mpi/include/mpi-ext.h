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

TAUTLINE_MPI(int, MPIX_Comm_revoke, (MPI_Comm comm));
TAUTLINE_MPI(int, MPIX_Comm_is_revoked, (MPI_Comm comm, int *flag));
TAUTLINE_MPI(int, MPIX_Comm_get_failed, (MPI_Comm comm, MPI_Group *failed));
TAUTLINE_MPI(int, MPIX_Comm_ack_failed, (MPI_Comm comm, int num_to_ack, int *num_acked));
TAUTLINE_MPI(int, MPIX_Comm_agree, (MPI_Comm comm, int *flag));
TAUTLINE_MPI(int, MPIX_Comm_iagree, (MPI_Comm comm, int *flag, MPI_Request *request));
TAUTLINE_MPI(int, MPIX_Comm_shrink, (MPI_Comm comm, MPI_Comm *newcomm));

/* The older way to acknowledge failures */
TAUTLINE_MPI(int, MPIX_Comm_failure_ack, (MPI_Comm comm));
TAUTLINE_MPI(int, MPIX_Comm_failure_get_acked, (MPI_Comm comm, MPI_Group *failed));

#ifdef __cplusplus
}
#endif

#endif
