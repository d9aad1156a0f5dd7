/* The part of MPI that Tautline implements, with the values and layouts of the MPI-5 standard ABI.
 *
 * The library's constants and exported functions are generated from this file, so a constant is
 * one `#define` and a function is one `TAUTLINE_MPI`. */
#ifndef TAUTLINE_MPI_H
#define TAUTLINE_MPI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;

typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;

typedef struct MPI_ABI_Comm *MPI_Comm;
typedef struct MPI_ABI_Datatype *MPI_Datatype;
typedef struct MPI_ABI_Errhandler *MPI_Errhandler;
typedef struct MPI_ABI_File *MPI_File;
typedef struct MPI_ABI_Group *MPI_Group;
typedef struct MPI_ABI_Info *MPI_Info;
typedef struct MPI_ABI_Message *MPI_Message;
typedef struct MPI_ABI_Op *MPI_Op;
typedef struct MPI_ABI_Request *MPI_Request;
typedef struct MPI_ABI_Session *MPI_Session;
typedef struct MPI_ABI_Win *MPI_Win;

typedef void MPI_User_function(void *invec, void *inoutvec, int *len, MPI_Datatype *datatype);
typedef void MPI_Comm_errhandler_function(MPI_Comm *comm, int *code, ...);
typedef void MPI_Win_errhandler_function(MPI_Win *win, int *code, ...);
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;
typedef int MPI_Comm_copy_attr_function(MPI_Comm comm, int key, void *extra, void *value,
    void *copy, int *flag);
typedef int MPI_Comm_delete_attr_function(MPI_Comm comm, int key, void *value, void *extra);
typedef int MPI_Type_copy_attr_function(MPI_Datatype datatype, int key, void *extra, void *value,
    void *copy, int *flag);
typedef int MPI_Type_delete_attr_function(MPI_Datatype datatype, int key, void *value, void *extra);
typedef int MPI_Win_copy_attr_function(MPI_Win win, int key, void *extra, void *value,
    void *copy, int *flag);
typedef int MPI_Win_delete_attr_function(MPI_Win win, int key, void *value, void *extra);
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;

/* Versions of the standard and of its ABI */
#define MPI_VERSION 5
#define MPI_SUBVERSION 0
#define MPI_ABI_VERSION 1
#define MPI_ABI_SUBVERSION 0

/* Handles */
#define MPI_COMM_NULL ((MPI_Comm)0x100)
#define MPI_COMM_WORLD ((MPI_Comm)0x101)
#define MPI_COMM_SELF ((MPI_Comm)0x102)
#define MPI_GROUP_NULL ((MPI_Group)0x108)
#define MPI_GROUP_EMPTY ((MPI_Group)0x109)
#define MPI_WIN_NULL ((MPI_Win)0x110)
#define MPI_FILE_NULL ((MPI_File)0x118)
#define MPI_SESSION_NULL ((MPI_Session)0x120)
#define MPI_MESSAGE_NULL ((MPI_Message)0x128)
#define MPI_MESSAGE_NO_PROC ((MPI_Message)0x129)
#define MPI_INFO_NULL ((MPI_Info)0x130)
#define MPI_INFO_ENV ((MPI_Info)0x131)
#define MPI_ERRHANDLER_NULL ((MPI_Errhandler)0x140)
#define MPI_ERRORS_ARE_FATAL ((MPI_Errhandler)0x141)
#define MPI_ERRORS_ABORT ((MPI_Errhandler)0x142)
#define MPI_ERRORS_RETURN ((MPI_Errhandler)0x143)
#define MPI_REQUEST_NULL ((MPI_Request)0x180)

/* Operations */
#define MPI_OP_NULL ((MPI_Op)0x20)
#define MPI_SUM ((MPI_Op)0x21)
#define MPI_MIN ((MPI_Op)0x22)
#define MPI_MAX ((MPI_Op)0x23)
#define MPI_PROD ((MPI_Op)0x24)
#define MPI_BAND ((MPI_Op)0x28)
#define MPI_BOR ((MPI_Op)0x29)
#define MPI_BXOR ((MPI_Op)0x2a)
#define MPI_LAND ((MPI_Op)0x30)
#define MPI_LOR ((MPI_Op)0x31)
#define MPI_LXOR ((MPI_Op)0x32)
#define MPI_MINLOC ((MPI_Op)0x38)
#define MPI_MAXLOC ((MPI_Op)0x39)
#define MPI_REPLACE ((MPI_Op)0x3c)
#define MPI_NO_OP ((MPI_Op)0x3d)

/* Datatypes */
#define MPI_DATATYPE_NULL ((MPI_Datatype)0x200)
#define MPI_AINT ((MPI_Datatype)0x201)
#define MPI_COUNT ((MPI_Datatype)0x202)
#define MPI_OFFSET ((MPI_Datatype)0x203)
#define MPI_PACKED ((MPI_Datatype)0x207)
#define MPI_SHORT ((MPI_Datatype)0x208)
#define MPI_INT ((MPI_Datatype)0x209)
#define MPI_LONG ((MPI_Datatype)0x20a)
#define MPI_LONG_LONG ((MPI_Datatype)0x20b)
#define MPI_UNSIGNED_SHORT ((MPI_Datatype)0x20c)
#define MPI_UNSIGNED ((MPI_Datatype)0x20d)
#define MPI_UNSIGNED_LONG ((MPI_Datatype)0x20e)
#define MPI_UNSIGNED_LONG_LONG ((MPI_Datatype)0x20f)
#define MPI_FLOAT ((MPI_Datatype)0x210)
#define MPI_C_FLOAT_COMPLEX ((MPI_Datatype)0x212)
#define MPI_CXX_FLOAT_COMPLEX ((MPI_Datatype)0x213)
#define MPI_DOUBLE ((MPI_Datatype)0x214)
#define MPI_C_DOUBLE_COMPLEX ((MPI_Datatype)0x216)
#define MPI_CXX_DOUBLE_COMPLEX ((MPI_Datatype)0x217)
#define MPI_LONG_DOUBLE ((MPI_Datatype)0x220)
#define MPI_C_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x224)
#define MPI_CXX_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x225)
#define MPI_FLOAT_INT ((MPI_Datatype)0x228)
#define MPI_DOUBLE_INT ((MPI_Datatype)0x229)
#define MPI_LONG_INT ((MPI_Datatype)0x22a)
#define MPI_2INT ((MPI_Datatype)0x22b)
#define MPI_SHORT_INT ((MPI_Datatype)0x22c)
#define MPI_LONG_DOUBLE_INT ((MPI_Datatype)0x22d)
#define MPI_C_BOOL ((MPI_Datatype)0x238)
#define MPI_CXX_BOOL ((MPI_Datatype)0x239)
#define MPI_WCHAR ((MPI_Datatype)0x23c)
#define MPI_INT8_T ((MPI_Datatype)0x240)
#define MPI_UINT8_T ((MPI_Datatype)0x241)
#define MPI_CHAR ((MPI_Datatype)0x243)
#define MPI_SIGNED_CHAR ((MPI_Datatype)0x244)
#define MPI_UNSIGNED_CHAR ((MPI_Datatype)0x245)
#define MPI_BYTE ((MPI_Datatype)0x247)
#define MPI_INT16_T ((MPI_Datatype)0x248)
#define MPI_UINT16_T ((MPI_Datatype)0x249)
#define MPI_INT32_T ((MPI_Datatype)0x250)
#define MPI_UINT32_T ((MPI_Datatype)0x251)
#define MPI_INT64_T ((MPI_Datatype)0x258)
#define MPI_UINT64_T ((MPI_Datatype)0x259)
#define MPI_LONG_LONG_INT MPI_LONG_LONG
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX

/* Fortran's datatypes */
#define MPI_LOGICAL ((MPI_Datatype)0x218)
#define MPI_INTEGER ((MPI_Datatype)0x219)
#define MPI_REAL ((MPI_Datatype)0x21a)
#define MPI_COMPLEX ((MPI_Datatype)0x21b)
#define MPI_DOUBLE_PRECISION ((MPI_Datatype)0x21c)
#define MPI_DOUBLE_COMPLEX ((MPI_Datatype)0x21d)
#define MPI_CHARACTER ((MPI_Datatype)0x21e)
#define MPI_2INTEGER ((MPI_Datatype)0x232)
#define MPI_INTEGER1 ((MPI_Datatype)0x2c1)
#define MPI_INTEGER2 ((MPI_Datatype)0x2c9)
#define MPI_INTEGER4 ((MPI_Datatype)0x2d1)
#define MPI_REAL4 ((MPI_Datatype)0x2d2)
#define MPI_INTEGER8 ((MPI_Datatype)0x2d9)
#define MPI_REAL8 ((MPI_Datatype)0x2da)
#define MPI_COMPLEX8 ((MPI_Datatype)0x2db)
#define MPI_COMPLEX16 ((MPI_Datatype)0x2e3)

/* Error classes */
#define MPI_SUCCESS 0
#define MPI_ERR_BUFFER 1
#define MPI_ERR_COUNT 2
#define MPI_ERR_TYPE 3
#define MPI_ERR_TAG 4
#define MPI_ERR_COMM 5
#define MPI_ERR_RANK 6
#define MPI_ERR_REQUEST 7
#define MPI_ERR_ROOT 8
#define MPI_ERR_GROUP 9
#define MPI_ERR_OP 10
#define MPI_ERR_TOPOLOGY 11
#define MPI_ERR_DIMS 12
#define MPI_ERR_ARG 13
#define MPI_ERR_UNKNOWN 14
#define MPI_ERR_TRUNCATE 15
#define MPI_ERR_OTHER 16
#define MPI_ERR_INTERN 17
#define MPI_ERR_PENDING 18
#define MPI_ERR_IN_STATUS 19
#define MPI_ERR_ACCESS 20
#define MPI_ERR_AMODE 21
#define MPI_ERR_ASSERT 22
#define MPI_ERR_BAD_FILE 23
#define MPI_ERR_BASE 24
#define MPI_ERR_CONVERSION 25
#define MPI_ERR_DISP 26
#define MPI_ERR_DUP_DATAREP 27
#define MPI_ERR_FILE_EXISTS 28
#define MPI_ERR_FILE_IN_USE 29
#define MPI_ERR_FILE 30
#define MPI_ERR_INFO_KEY 31
#define MPI_ERR_INFO_NOKEY 32
#define MPI_ERR_INFO_VALUE 33
#define MPI_ERR_INFO 34
#define MPI_ERR_IO 35
#define MPI_ERR_KEYVAL 36
#define MPI_ERR_LOCKTYPE 37
#define MPI_ERR_NAME 38
#define MPI_ERR_NO_MEM 39
#define MPI_ERR_NOT_SAME 40
#define MPI_ERR_NO_SPACE 41
#define MPI_ERR_NO_SUCH_FILE 42
#define MPI_ERR_PORT 43
#define MPI_ERR_QUOTA 44
#define MPI_ERR_READ_ONLY 45
#define MPI_ERR_RMA_ATTACH 46
#define MPI_ERR_RMA_CONFLICT 47
#define MPI_ERR_RMA_RANGE 48
#define MPI_ERR_RMA_SHARED 49
#define MPI_ERR_RMA_SYNC 50
#define MPI_ERR_SERVICE 51
#define MPI_ERR_SIZE 52
#define MPI_ERR_SPAWN 53
#define MPI_ERR_UNSUPPORTED_DATAREP 54
#define MPI_ERR_UNSUPPORTED_OPERATION 55
#define MPI_ERR_WIN 56
#define MPI_ERR_RMA_FLAVOR 57
#define MPI_ERR_PROC_ABORTED 58
#define MPI_ERR_VALUE_TOO_LARGE 59
#define MPI_ERR_SESSION 60
#define MPI_ERR_ERRHANDLER 61
#define MPI_ERR_ABI 62
#define MPI_ERR_LASTCODE 16383

/* Special ranks, tags and results */
#define MPI_ANY_SOURCE (-1)
#define MPI_ANY_TAG (-2)
#define MPI_PROC_NULL (-3)
#define MPI_ROOT (-4)
#define MPI_UNDEFINED (-32766)

/* Special addresses */
#define MPI_BOTTOM ((void *)0)
#define MPI_IN_PLACE ((void *)1)
#define MPI_STATUS_IGNORE ((MPI_Status *)0)
#define MPI_STATUSES_IGNORE ((MPI_Status *)0)
#define MPI_ARGV_NULL ((char **)0)
#define MPI_ARGVS_NULL ((char ***)0)
#define MPI_ERRCODES_IGNORE ((int *)0)
#define MPI_UNWEIGHTED ((int *)10)
#define MPI_WEIGHTS_EMPTY ((int *)11)

/* Lengths of strings, with their final zero */
#define MPI_MAX_DATAREP_STRING 128
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_INFO_KEY 256
#define MPI_MAX_INFO_VAL 1024
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_MAX_OBJECT_NAME 128
#define MPI_MAX_PORT_NAME 1024
#define MPI_MAX_PROCESSOR_NAME 256
#define MPI_MAX_STRINGTAG_LEN 1024
#define MPI_MAX_PSET_NAME_LEN 1024

/* Thread levels */
#define MPI_THREAD_SINGLE 0
#define MPI_THREAD_FUNNELED 1024
#define MPI_THREAD_SERIALIZED 2048
#define MPI_THREAD_MULTIPLE 4096

/* Results of comparisons */
#define MPI_IDENT 201
#define MPI_CONGRUENT 202
#define MPI_SIMILAR 203
#define MPI_UNEQUAL 204

/* Topologies, and ways to split */
#define MPI_CART 211
#define MPI_GRAPH 212
#define MPI_DIST_GRAPH 213
#define MPI_COMM_TYPE_SHARED 221
#define MPI_COMM_TYPE_HW_UNGUIDED 222
#define MPI_COMM_TYPE_HW_GUIDED 223
#define MPI_COMM_TYPE_RESOURCE_GUIDED 224

/* Orders of arrays, and the constructors that a datatype can come from */
#define MPI_ORDER_C 12
#define MPI_ORDER_FORTRAN 15
#define MPI_COMBINER_NAMED 101
#define MPI_COMBINER_DUP 102
#define MPI_COMBINER_CONTIGUOUS 103
#define MPI_COMBINER_VECTOR 104
#define MPI_COMBINER_HVECTOR 105
#define MPI_COMBINER_INDEXED 106
#define MPI_COMBINER_HINDEXED 107
#define MPI_COMBINER_INDEXED_BLOCK 108
#define MPI_COMBINER_HINDEXED_BLOCK 109
#define MPI_COMBINER_STRUCT 110
#define MPI_COMBINER_SUBARRAY 111
#define MPI_COMBINER_DARRAY 112
#define MPI_COMBINER_F90_REAL 113
#define MPI_COMBINER_F90_COMPLEX 114
#define MPI_COMBINER_F90_INTEGER 115
#define MPI_COMBINER_RESIZED 116
#define MPI_COMBINER_VALUE_INDEX 117

/* Windows */
#define MPI_MODE_NOCHECK 1024
#define MPI_MODE_NOPRECEDE 2048
#define MPI_MODE_NOPUT 4096
#define MPI_MODE_NOSTORE 8192
#define MPI_MODE_NOSUCCEED 16384
#define MPI_LOCK_EXCLUSIVE 301
#define MPI_LOCK_SHARED 302
#define MPI_WIN_FLAVOR_CREATE 311
#define MPI_WIN_FLAVOR_ALLOCATE 312
#define MPI_WIN_FLAVOR_DYNAMIC 313
#define MPI_WIN_FLAVOR_SHARED 314
#define MPI_WIN_UNIFIED 321
#define MPI_WIN_SEPARATE 322

/* Attributes */
#define MPI_KEYVAL_INVALID 0
#define MPI_TAG_UB 501
#define MPI_IO 502
#define MPI_HOST 503
#define MPI_WTIME_IS_GLOBAL 504
#define MPI_APPNUM 505
#define MPI_LASTUSEDCODE 506
#define MPI_UNIVERSE_SIZE 507
#define MPI_WIN_BASE 601
#define MPI_WIN_DISP_UNIT 602
#define MPI_WIN_SIZE 603
#define MPI_WIN_CREATE_FLAVOR 604
#define MPI_WIN_MODEL 605
#define MPI_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_DUP_FN ((MPI_Copy_function *)1)
#define MPI_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_COMM_NULL_COPY_FN ((MPI_Comm_copy_attr_function *)0)
#define MPI_COMM_DUP_FN ((MPI_Comm_copy_attr_function *)1)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Comm_delete_attr_function *)0)
#define MPI_TYPE_NULL_COPY_FN ((MPI_Type_copy_attr_function *)0)
#define MPI_TYPE_DUP_FN ((MPI_Type_copy_attr_function *)1)
#define MPI_TYPE_NULL_DELETE_FN ((MPI_Type_delete_attr_function *)0)
#define MPI_WIN_NULL_COPY_FN ((MPI_Win_copy_attr_function *)0)
#define MPI_WIN_DUP_FN ((MPI_Win_copy_attr_function *)1)
#define MPI_WIN_NULL_DELETE_FN ((MPI_Win_delete_attr_function *)0)

/* Declares a function under its own name and under that of the profiling interface. */
#define TAUTLINE_MPI(result, name, parameters) result name parameters; result P##name parameters

/* Starting and ending, versions, time and memory */
TAUTLINE_MPI(int, MPI_Init, (int *argc, char ***argv));
TAUTLINE_MPI(int, MPI_Init_thread, (int *argc, char ***argv, int required, int *provided));
TAUTLINE_MPI(int, MPI_Finalize, (void));
TAUTLINE_MPI(int, MPI_Abort, (MPI_Comm comm, int errorcode));
TAUTLINE_MPI(int, MPI_Initialized, (int *flag));
TAUTLINE_MPI(int, MPI_Finalized, (int *flag));
TAUTLINE_MPI(int, MPI_Query_thread, (int *provided));
TAUTLINE_MPI(int, MPI_Is_thread_main, (int *flag));
TAUTLINE_MPI(int, MPI_Get_version, (int *version, int *subversion));
TAUTLINE_MPI(int, MPI_Abi_get_version, (int *abi_major, int *abi_minor));
TAUTLINE_MPI(int, MPI_Get_library_version, (char *version, int *resultlen));
TAUTLINE_MPI(int, MPI_Get_processor_name, (char *name, int *resultlen));
TAUTLINE_MPI(double, MPI_Wtime, (void));
TAUTLINE_MPI(double, MPI_Wtick, (void));
TAUTLINE_MPI(int, MPI_Pcontrol, (int level, ...));
TAUTLINE_MPI(int, MPI_Alloc_mem, (MPI_Aint size, MPI_Info info, void *baseptr));
TAUTLINE_MPI(int, MPI_Free_mem, (void *base));

/* Error codes and handlers */
TAUTLINE_MPI(int, MPI_Error_class, (int errorcode, int *errorclass));
TAUTLINE_MPI(int, MPI_Error_string, (int errorcode, char *string, int *resultlen));
TAUTLINE_MPI(int, MPI_Add_error_class, (int *errorclass));
TAUTLINE_MPI(int, MPI_Add_error_code, (int errorclass, int *errorcode));
TAUTLINE_MPI(int, MPI_Add_error_string, (int errorcode, const char *string));
TAUTLINE_MPI(int, MPI_Comm_create_errhandler, (MPI_Comm_errhandler_function *comm_errhandler_fn,
    MPI_Errhandler *errhandler));
TAUTLINE_MPI(int, MPI_Win_create_errhandler, (MPI_Win_errhandler_function *win_errhandler_fn,
    MPI_Errhandler *errhandler));
TAUTLINE_MPI(int, MPI_Errhandler_free, (MPI_Errhandler *errhandler));
TAUTLINE_MPI(int, MPI_Comm_set_errhandler, (MPI_Comm comm, MPI_Errhandler errhandler));
TAUTLINE_MPI(int, MPI_Win_set_errhandler, (MPI_Win win, MPI_Errhandler errhandler));
TAUTLINE_MPI(int, MPI_Comm_get_errhandler, (MPI_Comm comm, MPI_Errhandler *errhandler));
TAUTLINE_MPI(int, MPI_Win_get_errhandler, (MPI_Win win, MPI_Errhandler *errhandler));
TAUTLINE_MPI(int, MPI_Comm_call_errhandler, (MPI_Comm comm, int errorcode));
TAUTLINE_MPI(int, MPI_Win_call_errhandler, (MPI_Win win, int errorcode));

/* Info objects, which any thread may use at any time */
TAUTLINE_MPI(int, MPI_Info_create, (MPI_Info *info));
TAUTLINE_MPI(int, MPI_Info_dup, (MPI_Info info, MPI_Info *newinfo));
TAUTLINE_MPI(int, MPI_Info_free, (MPI_Info *info));
TAUTLINE_MPI(int, MPI_Info_set, (MPI_Info info, const char *key, const char *value));
TAUTLINE_MPI(int, MPI_Info_delete, (MPI_Info info, const char *key));
TAUTLINE_MPI(int, MPI_Info_get, (MPI_Info info, const char *key, int valuelen, char *value,
    int *flag));
TAUTLINE_MPI(int, MPI_Info_get_string, (MPI_Info info, const char *key, int *buflen, char *value,
    int *flag));
TAUTLINE_MPI(int, MPI_Info_get_valuelen, (MPI_Info info, const char *key, int *valuelen,
    int *flag));
TAUTLINE_MPI(int, MPI_Info_get_nkeys, (MPI_Info info, int *nkeys));
TAUTLINE_MPI(int, MPI_Info_get_nthkey, (MPI_Info info, int n, char *key));
TAUTLINE_MPI(int, MPI_Comm_set_info, (MPI_Comm comm, MPI_Info info));
TAUTLINE_MPI(int, MPI_Comm_get_info, (MPI_Comm comm, MPI_Info *info_used));
TAUTLINE_MPI(int, MPI_Win_set_info, (MPI_Win win, MPI_Info info));
TAUTLINE_MPI(int, MPI_Win_get_info, (MPI_Win win, MPI_Info *info_used));

/* Sending and receiving */
TAUTLINE_MPI(int, MPI_Send, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Isend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Send_init, (const void *buf, int count, MPI_Datatype datatype, int dest,
    int tag, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Rsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Irsend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Rsend_init, (const void *buf, int count, MPI_Datatype datatype, int dest,
    int tag, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Ssend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Issend, (const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Ssend_init, (const void *buf, int count, MPI_Datatype datatype, int dest,
    int tag, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Recv, (void *buf, int count, MPI_Datatype datatype, int source, int tag,
    MPI_Comm comm, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Irecv, (void *buf, int count, MPI_Datatype datatype, int source, int tag,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Recv_init, (void *buf, int count, MPI_Datatype datatype, int source, int tag,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Start, (MPI_Request *request));
TAUTLINE_MPI(int, MPI_Startall, (int count, MPI_Request *requests));
TAUTLINE_MPI(int, MPI_Sendrecv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    int dest, int sendtag, void *recvbuf, int recvcount, MPI_Datatype recvtype, int source,
    int recvtag, MPI_Comm comm, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Sendrecv_replace, (void *buf, int count, MPI_Datatype datatype, int dest,
    int sendtag, int source, int recvtag, MPI_Comm comm, MPI_Status *status));

/* Probes, and receiving what a matched probe has taken */
TAUTLINE_MPI(int, MPI_Probe, (int source, int tag, MPI_Comm comm, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Iprobe, (int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Mprobe, (int source, int tag, MPI_Comm comm, MPI_Message *message,
    MPI_Status *status));
TAUTLINE_MPI(int, MPI_Improbe, (int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message,
    MPI_Status *status));
TAUTLINE_MPI(int, MPI_Mrecv, (void *buf, int count, MPI_Datatype datatype, MPI_Message *message,
    MPI_Status *status));
TAUTLINE_MPI(int, MPI_Imrecv, (void *buf, int count, MPI_Datatype datatype, MPI_Message *message,
    MPI_Request *request));

/* Waiting for requests, testing them, and giving them up */
TAUTLINE_MPI(int, MPI_Wait, (MPI_Request *request, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Test, (MPI_Request *request, int *flag, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Waitall, (int count, MPI_Request *requests, MPI_Status *statuses));
TAUTLINE_MPI(int, MPI_Testall, (int count, MPI_Request *requests, int *flag, MPI_Status *statuses));
TAUTLINE_MPI(int, MPI_Waitany, (int count, MPI_Request *requests, int *indx, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Testany, (int count, MPI_Request *requests, int *indx, int *flag,
    MPI_Status *status));
TAUTLINE_MPI(int, MPI_Waitsome, (int incount, MPI_Request *requests, int *outcount, int *indices,
    MPI_Status *statuses));
TAUTLINE_MPI(int, MPI_Testsome, (int incount, MPI_Request *requests, int *outcount, int *indices,
    MPI_Status *statuses));
TAUTLINE_MPI(int, MPI_Request_get_status, (MPI_Request request, int *flag, MPI_Status *status));
TAUTLINE_MPI(int, MPI_Cancel, (MPI_Request *request));
TAUTLINE_MPI(int, MPI_Request_free, (MPI_Request *request));

/* Reading and writing a status */
TAUTLINE_MPI(int, MPI_Get_count, (const MPI_Status *status, MPI_Datatype datatype, int *count));
TAUTLINE_MPI(int, MPI_Get_elements, (const MPI_Status *status, MPI_Datatype datatype, int *count));
TAUTLINE_MPI(int, MPI_Get_elements_x, (const MPI_Status *status, MPI_Datatype datatype,
    MPI_Count *count));
TAUTLINE_MPI(int, MPI_Test_cancelled, (const MPI_Status *status, int *flag));
TAUTLINE_MPI(int, MPI_Status_set_cancelled, (MPI_Status *status, int flag));
TAUTLINE_MPI(int, MPI_Status_set_elements, (MPI_Status *status, MPI_Datatype datatype, int count));
TAUTLINE_MPI(int, MPI_Status_set_elements_x, (MPI_Status *status, MPI_Datatype datatype,
    MPI_Count count));

/* Making datatypes from others */
TAUTLINE_MPI(int, MPI_Type_contiguous, (int count, MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_vector, (int count, int blocklength, int stride, MPI_Datatype oldtype,
    MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_hvector, (int count, int blocklength, MPI_Aint stride,
    MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_indexed, (int count, const int *blocklengths, const int *displacements,
    MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_hindexed, (int count, const int *blocklengths,
    const MPI_Aint *displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_indexed_block, (int count, int blocklength,
    const int *displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_hindexed_block, (int count, int blocklength,
    const MPI_Aint *displacements, MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_struct, (int count, const int *blocklengths,
    const MPI_Aint *displacements, const MPI_Datatype *types, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_resized, (MPI_Datatype oldtype, MPI_Aint lb, MPI_Aint extent,
    MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_create_subarray, (int ndims, const int *sizes, const int *subsizes,
    const int *starts, int order, MPI_Datatype oldtype, MPI_Datatype *newtype));
TAUTLINE_MPI(int, MPI_Type_dup, (MPI_Datatype oldtype, MPI_Datatype *newtype));

/* Committing, freeing and asking about datatypes, and packing by hand */
TAUTLINE_MPI(int, MPI_Type_commit, (MPI_Datatype *datatype));
TAUTLINE_MPI(int, MPI_Type_free, (MPI_Datatype *datatype));
TAUTLINE_MPI(int, MPI_Type_size, (MPI_Datatype datatype, int *size));
TAUTLINE_MPI(int, MPI_Type_size_x, (MPI_Datatype datatype, MPI_Count *size));
TAUTLINE_MPI(int, MPI_Type_get_extent, (MPI_Datatype datatype, MPI_Aint *lb, MPI_Aint *extent));
TAUTLINE_MPI(int, MPI_Type_get_extent_x, (MPI_Datatype datatype, MPI_Count *lb, MPI_Count *extent));
TAUTLINE_MPI(int, MPI_Type_get_true_extent, (MPI_Datatype datatype, MPI_Aint *true_lb,
    MPI_Aint *true_extent));
TAUTLINE_MPI(int, MPI_Type_get_true_extent_x, (MPI_Datatype datatype, MPI_Count *true_lb,
    MPI_Count *true_extent));
TAUTLINE_MPI(int, MPI_Type_get_envelope, (MPI_Datatype datatype, int *num_integers,
    int *num_addresses, int *num_datatypes, int *combiner));
TAUTLINE_MPI(int, MPI_Type_get_contents, (MPI_Datatype datatype, int max_integers,
    int max_addresses, int max_datatypes, int *integers, MPI_Aint *addresses,
    MPI_Datatype *datatypes));
TAUTLINE_MPI(int, MPI_Get_address, (const void *location, MPI_Aint *address));
TAUTLINE_MPI(MPI_Aint, MPI_Aint_add, (MPI_Aint base, MPI_Aint disp));
TAUTLINE_MPI(MPI_Aint, MPI_Aint_diff, (MPI_Aint addr1, MPI_Aint addr2));
TAUTLINE_MPI(int, MPI_Pack, (const void *inbuf, int incount, MPI_Datatype datatype, void *outbuf,
    int outsize, int *position, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Unpack, (const void *inbuf, int insize, int *position, void *outbuf,
    int outcount, MPI_Datatype datatype, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Pack_size, (int incount, MPI_Datatype datatype, MPI_Comm comm, int *size));

/* The collectives that only move data */
TAUTLINE_MPI(int, MPI_Barrier, (MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ibarrier, (MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Bcast, (void *buffer, int count, MPI_Datatype datatype, int root,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ibcast, (void *buffer, int count, MPI_Datatype datatype, int root,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Gather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Igather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm,
    MPI_Request *request));
TAUTLINE_MPI(int, MPI_Gatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, int root,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Igatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, int root,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Scatter, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iscatter, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm,
    MPI_Request *request));
TAUTLINE_MPI(int, MPI_Scatterv, (const void *sendbuf, const int *sendcounts, const int *displs,
    MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root,
    MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iscatterv, (const void *sendbuf, const int *sendcounts, const int *displs,
    MPI_Datatype sendtype, void *recvbuf, int recvcount, MPI_Datatype recvtype, int root,
    MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Allgather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iallgather, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Allgatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iallgatherv, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, const int *recvcounts, const int *displs, MPI_Datatype recvtype, MPI_Comm comm,
    MPI_Request *request));
TAUTLINE_MPI(int, MPI_Alltoall, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ialltoall, (const void *sendbuf, int sendcount, MPI_Datatype sendtype,
    void *recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Alltoallv, (const void *sendbuf, const int *sendcounts, const int *sdispls,
    MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *rdispls,
    MPI_Datatype recvtype, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ialltoallv, (const void *sendbuf, const int *sendcounts, const int *sdispls,
    MPI_Datatype sendtype, void *recvbuf, const int *recvcounts, const int *rdispls,
    MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Alltoallw, (const void *sendbuf, const int *sendcounts, const int *sdispls,
    const MPI_Datatype *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls,
    const MPI_Datatype *recvtypes, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ialltoallw, (const void *sendbuf, const int *sendcounts, const int *sdispls,
    const MPI_Datatype *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls,
    const MPI_Datatype *recvtypes, MPI_Comm comm, MPI_Request *request));

/* The collectives that combine data, and the program's own operations */
TAUTLINE_MPI(int, MPI_Reduce, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
    MPI_Op op, int root, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ireduce, (const void *sendbuf, void *recvbuf, int count,
    MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Allreduce, (const void *sendbuf, void *recvbuf, int count,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iallreduce, (const void *sendbuf, void *recvbuf, int count,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Scan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
    MPI_Op op, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iscan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
    MPI_Op op, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Exscan, (const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
    MPI_Op op, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Iexscan, (const void *sendbuf, void *recvbuf, int count,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Reduce_scatter_block, (const void *sendbuf, void *recvbuf, int recvcount,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ireduce_scatter_block, (const void *sendbuf, void *recvbuf, int recvcount,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Reduce_scatter, (const void *sendbuf, void *recvbuf, const int *recvcounts,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm));
TAUTLINE_MPI(int, MPI_Ireduce_scatter, (const void *sendbuf, void *recvbuf, const int *recvcounts,
    MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Reduce_local, (const void *inbuf, void *inoutbuf, int count,
    MPI_Datatype datatype, MPI_Op op));
TAUTLINE_MPI(int, MPI_Op_create, (MPI_User_function *user_fn, int commute, MPI_Op *op));
TAUTLINE_MPI(int, MPI_Op_free, (MPI_Op *op));
TAUTLINE_MPI(int, MPI_Op_commutative, (MPI_Op op, int *commute));

/* Making, comparing and freeing communicators */
TAUTLINE_MPI(int, MPI_Comm_rank, (MPI_Comm comm, int *rank));
TAUTLINE_MPI(int, MPI_Comm_size, (MPI_Comm comm, int *size));
TAUTLINE_MPI(int, MPI_Comm_test_inter, (MPI_Comm comm, int *flag));
TAUTLINE_MPI(int, MPI_Comm_get_parent, (MPI_Comm *parent));
TAUTLINE_MPI(int, MPI_Comm_compare, (MPI_Comm comm1, MPI_Comm comm2, int *result));
TAUTLINE_MPI(int, MPI_Comm_dup, (MPI_Comm comm, MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_dup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_split_type, (MPI_Comm comm, int split_type, int key, MPI_Info info,
    MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag,
    MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Comm_free, (MPI_Comm *comm));

/* Groups */
TAUTLINE_MPI(int, MPI_Comm_group, (MPI_Comm comm, MPI_Group *group));
TAUTLINE_MPI(int, MPI_Group_free, (MPI_Group *group));
TAUTLINE_MPI(int, MPI_Group_size, (MPI_Group group, int *size));
TAUTLINE_MPI(int, MPI_Group_rank, (MPI_Group group, int *rank));
TAUTLINE_MPI(int, MPI_Group_compare, (MPI_Group group1, MPI_Group group2, int *result));
TAUTLINE_MPI(int, MPI_Group_translate_ranks, (MPI_Group group1, int n, const int *ranks1,
    MPI_Group group2, int *ranks2));
TAUTLINE_MPI(int, MPI_Group_union, (MPI_Group group1, MPI_Group group2, MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_intersection, (MPI_Group group1, MPI_Group group2,
    MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_difference, (MPI_Group group1, MPI_Group group2, MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_incl, (MPI_Group group, int n, const int *ranks, MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_excl, (MPI_Group group, int n, const int *ranks, MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_range_incl, (MPI_Group group, int n, int ranges[][3],
    MPI_Group *newgroup));
TAUTLINE_MPI(int, MPI_Group_range_excl, (MPI_Group group, int n, int ranges[][3],
    MPI_Group *newgroup));

/* Attributes and names of communicators, datatypes and windows */
TAUTLINE_MPI(int, MPI_Comm_create_keyval, (MPI_Comm_copy_attr_function *comm_copy_attr_fn,
    MPI_Comm_delete_attr_function *comm_delete_attr_fn, int *comm_keyval, void *extra_state));
TAUTLINE_MPI(int, MPI_Comm_free_keyval, (int *comm_keyval));
TAUTLINE_MPI(int, MPI_Comm_set_attr, (MPI_Comm comm, int comm_keyval, void *attribute_val));
TAUTLINE_MPI(int, MPI_Comm_get_attr, (MPI_Comm comm, int comm_keyval, void *attribute_val,
    int *flag));
TAUTLINE_MPI(int, MPI_Comm_delete_attr, (MPI_Comm comm, int comm_keyval));
TAUTLINE_MPI(int, MPI_Type_create_keyval, (MPI_Type_copy_attr_function *type_copy_attr_fn,
    MPI_Type_delete_attr_function *type_delete_attr_fn, int *type_keyval, void *extra_state));
TAUTLINE_MPI(int, MPI_Type_free_keyval, (int *type_keyval));
TAUTLINE_MPI(int, MPI_Type_set_attr, (MPI_Datatype datatype, int type_keyval, void *attribute_val));
TAUTLINE_MPI(int, MPI_Type_get_attr, (MPI_Datatype datatype, int type_keyval, void *attribute_val,
    int *flag));
TAUTLINE_MPI(int, MPI_Type_delete_attr, (MPI_Datatype datatype, int type_keyval));
TAUTLINE_MPI(int, MPI_Win_create_keyval, (MPI_Win_copy_attr_function *win_copy_attr_fn,
    MPI_Win_delete_attr_function *win_delete_attr_fn, int *win_keyval, void *extra_state));
TAUTLINE_MPI(int, MPI_Win_free_keyval, (int *win_keyval));
TAUTLINE_MPI(int, MPI_Win_set_attr, (MPI_Win win, int win_keyval, void *attribute_val));
TAUTLINE_MPI(int, MPI_Win_get_attr, (MPI_Win win, int win_keyval, void *attribute_val, int *flag));
TAUTLINE_MPI(int, MPI_Win_delete_attr, (MPI_Win win, int win_keyval));
TAUTLINE_MPI(int, MPI_Keyval_create, (MPI_Copy_function *copy_fn, MPI_Delete_function *delete_fn,
    int *keyval, void *extra_state));
TAUTLINE_MPI(int, MPI_Attr_delete, (MPI_Comm comm, int keyval));
TAUTLINE_MPI(int, MPI_Keyval_free, (int *keyval));
TAUTLINE_MPI(int, MPI_Attr_get, (MPI_Comm comm, int keyval, void *attribute_val, int *flag));
TAUTLINE_MPI(int, MPI_Attr_put, (MPI_Comm comm, int keyval, void *attribute_val));
TAUTLINE_MPI(int, MPI_Comm_set_name, (MPI_Comm comm, const char *comm_name));
TAUTLINE_MPI(int, MPI_Comm_get_name, (MPI_Comm comm, char *comm_name, int *resultlen));
TAUTLINE_MPI(int, MPI_Type_set_name, (MPI_Datatype datatype, const char *type_name));
TAUTLINE_MPI(int, MPI_Type_get_name, (MPI_Datatype datatype, char *type_name, int *resultlen));
TAUTLINE_MPI(int, MPI_Win_set_name, (MPI_Win win, const char *win_name));
TAUTLINE_MPI(int, MPI_Win_get_name, (MPI_Win win, char *win_name, int *resultlen));

/* Cartesian topologies */
TAUTLINE_MPI(int, MPI_Dims_create, (int nnodes, int ndims, int *dims));
TAUTLINE_MPI(int, MPI_Cart_create, (MPI_Comm comm_old, int ndims, const int *dims,
    const int *periods, int reorder, MPI_Comm *comm_cart));
TAUTLINE_MPI(int, MPI_Cart_map, (MPI_Comm comm, int ndims, const int *dims, const int *periods,
    int *newrank));
TAUTLINE_MPI(int, MPI_Cart_sub, (MPI_Comm comm, const int *remain_dims, MPI_Comm *newcomm));
TAUTLINE_MPI(int, MPI_Topo_test, (MPI_Comm comm, int *status));
TAUTLINE_MPI(int, MPI_Cartdim_get, (MPI_Comm comm, int *ndims));
TAUTLINE_MPI(int, MPI_Cart_get, (MPI_Comm comm, int maxdims, int *dims, int *periods, int *coords));
TAUTLINE_MPI(int, MPI_Cart_rank, (MPI_Comm comm, const int *coords, int *rank));
TAUTLINE_MPI(int, MPI_Cart_coords, (MPI_Comm comm, int rank, int maxdims, int *coords));
TAUTLINE_MPI(int, MPI_Cart_shift, (MPI_Comm comm, int direction, int disp, int *rank_source,
    int *rank_dest));

/* Making and freeing windows, and their epochs */
TAUTLINE_MPI(int, MPI_Win_create, (void *base, MPI_Aint size, int disp_unit, MPI_Info info,
    MPI_Comm comm, MPI_Win *win));
TAUTLINE_MPI(int, MPI_Win_allocate, (MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
    void *baseptr, MPI_Win *win));
TAUTLINE_MPI(int, MPI_Win_free, (MPI_Win *win));
TAUTLINE_MPI(int, MPI_Win_get_group, (MPI_Win win, MPI_Group *group));
TAUTLINE_MPI(int, MPI_Win_fence, (int assert, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_post, (MPI_Group group, int assert, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_start, (MPI_Group group, int assert, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_complete, (MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_wait, (MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_test, (MPI_Win win, int *flag));
TAUTLINE_MPI(int, MPI_Win_lock, (int lock_type, int rank, int assert, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_unlock, (int rank, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_lock_all, (int assert, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_unlock_all, (MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_flush, (int rank, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_flush_all, (MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_flush_local, (int rank, MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_flush_local_all, (MPI_Win win));
TAUTLINE_MPI(int, MPI_Win_sync, (MPI_Win win));

/* Reading, writing and updating a window */
TAUTLINE_MPI(int, MPI_Put, (const void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
    int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype,
    MPI_Win win));
TAUTLINE_MPI(int, MPI_Rput, (const void *origin_addr, int origin_count,
    MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count,
    MPI_Datatype target_datatype, MPI_Win win, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Get, (void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
    int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype,
    MPI_Win win));
TAUTLINE_MPI(int, MPI_Rget, (void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
    int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype,
    MPI_Win win, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Accumulate, (const void *origin_addr, int origin_count,
    MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count,
    MPI_Datatype target_datatype, MPI_Op op, MPI_Win win));
TAUTLINE_MPI(int, MPI_Get_accumulate, (const void *origin_addr, int origin_count,
    MPI_Datatype origin_datatype, void *result_addr, int result_count, MPI_Datatype result_datatype,
    int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype,
    MPI_Op op, MPI_Win win));
TAUTLINE_MPI(int, MPI_Raccumulate, (const void *origin_addr, int origin_count,
    MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count,
    MPI_Datatype target_datatype, MPI_Op op, MPI_Win win, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Rget_accumulate, (const void *origin_addr, int origin_count,
    MPI_Datatype origin_datatype, void *result_addr, int result_count, MPI_Datatype result_datatype,
    int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype,
    MPI_Op op, MPI_Win win, MPI_Request *request));
TAUTLINE_MPI(int, MPI_Fetch_and_op, (const void *origin_addr, void *result_addr,
    MPI_Datatype datatype, int target_rank, MPI_Aint target_disp, MPI_Op op, MPI_Win win));
TAUTLINE_MPI(int, MPI_Compare_and_swap, (const void *origin_addr, const void *compare_addr,
    void *result_addr, MPI_Datatype datatype, int target_rank, MPI_Aint target_disp, MPI_Win win));

/* Calls that well-known benchmarks link without making: they raise MPI_ERR_UNSUPPORTED_OPERATION */
TAUTLINE_MPI(int, MPI_Dist_graph_neighbors, (MPI_Comm comm, int maxindegree, int *sources,
    int *sourceweights, int maxoutdegree, int *destinations, int *destweights));
TAUTLINE_MPI(int, MPI_Win_create_dynamic, (MPI_Info info, MPI_Comm comm, MPI_Win *win));
TAUTLINE_MPI(int, MPI_Win_attach, (MPI_Win win, void *base, MPI_Aint size));

#ifdef __cplusplus
}
#endif

/* Programs that were written for MPICH expect the extensions from this header. */
#include "mpi-ext.h"

#endif
