/* The C API of Tautline. The manual is docs/c-api.md. This file is generated from ffi/src.
 *
 * Results. A call returns TAUTLINE_OK and writes its outputs, or returns another result and writes
 * only `error`, unless it says otherwise. Every `error` and `status` may be null. So may a buffer
 * or an array of length 0.
 *
 * Buffers. Lengths and offsets are in bytes. A buffer given to a request or an operation must stay
 * valid and untouched until that has ended or the endpoint has closed.
 *
 * Timeouts. They are in nanoseconds. 0 only polls, and TAUTLINE_FOREVER waits.
 *
 * Flags. `flags` is 0, or those TAUTLINE_FLAG_ values that the call names, joined with `|`.
 *
 * Size-tagged structs. Zero the whole struct and set `struct_bytes` to its size, for those that the
 * library fills too. Programs then work with older and newer libraries.
 *
 * Later versions. They add to this file, and change nothing in it. Expect results, causes and other
 * values from the library that are not listed here, and ignore what it puts in `reserved` fields.
 *
 * Threads. The library keeps no state outside its handles. Each handle's rule stands with its type.
 */

#ifndef TAUTLINE_H
#define TAUTLINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of this header. `tautline_version` gives that of the library.
#define TAUTLINE_VERSION_MAJOR 0
#define TAUTLINE_VERSION_MINOR 1
#define TAUTLINE_VERSION_PATCH 0

// The call has done its work and written its outputs.
#define TAUTLINE_OK 0

// The timeout passed before the awaited event happened. Nothing has changed.
#define TAUTLINE_PENDING 1

// A receive from any source was interrupted, because a possible sender has failed. The request
// stays open. Wait for it again after acknowledging the failure.
#define TAUTLINE_INTERRUPTED 2

// A pointer is null or misaligned. Nothing was done.
#define TAUTLINE_ERROR_POINTER 3

// A handle has ended, has been freed, or is of another kind or endpoint. Nothing was done.
#define TAUTLINE_ERROR_STALE 4

// An argument or a setting is wrong. Nothing was done, except that `tautline_window_free` has
// still freed its window.
#define TAUTLINE_ERROR_INVALID 5

// The call would exceed a documented limit. Nothing was done.
#define TAUTLINE_ERROR_LIMIT 6

// Too many requests are open. Nothing was started: finish some and try again.
#define TAUTLINE_ERROR_RETRY 7

// The endpoint has been closed or shared.
#define TAUTLINE_ERROR_CLOSED 8

// A rank that the operation needs is gone.
#define TAUTLINE_ERROR_RANK_FAILED 9

// The communicator has been revoked.
#define TAUTLINE_ERROR_REVOKED 10

// The message was longer than the buffer. The buffer holds the first part of it.
#define TAUTLINE_ERROR_TRUNCATED 11

// The operation was cancelled, and had no effect.
#define TAUTLINE_ERROR_CANCELLED 12

// The operation did not complete before its deadline.
#define TAUTLINE_ERROR_TIMED_OUT 13

// The other rank gave up on the message, or freed its communicator.
#define TAUTLINE_ERROR_ABANDONED 14

// A key is revoked, or does not allow this access.
#define TAUTLINE_ERROR_DENIED 15

// The job could not be joined.
#define TAUTLINE_ERROR_JOIN 16

// This endpoint's own device or system failed. No other rank is to blame.
#define TAUTLINE_ERROR_LOCAL 17

// A bug in the library. Free the endpoint, and make no other use of it.
#define TAUTLINE_ERROR_INTERNAL 18

// This process has no memory for the work. Free some, and try again.
#define TAUTLINE_ERROR_OUT_OF_MEMORY 19

// The ranks have not called the same collectives, or not with the same root, reduction or lengths.
// The communicator can run no more of them.
#define TAUTLINE_ERROR_MISMATCH 20

// The rank's process ended without closing its endpoint.
#define TAUTLINE_CAUSE_CRASHED 1

// The rank closed its endpoint.
#define TAUTLINE_CAUSE_DEPARTED 2

// The rank crashed or departed before any link to it was made.
#define TAUTLINE_CAUSE_VANISHED 3

// The path to the rank is down, or the rank has cut this endpoint off.
#define TAUTLINE_CAUSE_UNREACHABLE 4

// The rank sent something that the protocol forbids.
#define TAUTLINE_CAUSE_PROTOCOL 5

// A caller evicted the rank.
#define TAUTLINE_CAUSE_EVICTED 6

// This endpoint's own device failed. The rank may still be alive.
#define TAUTLINE_CAUSE_LOCAL_FAULT 7

// No receive got the message, or ever will.
#define TAUTLINE_DELIVERY_UNDELIVERED 1

// A receive may have got the message.
#define TAUTLINE_DELIVERY_POSSIBLY 2

// No handle of any kind has this value.
#define TAUTLINE_NONE 0

// The communicator of all ranks that the job started with, on every endpoint.
#define TAUTLINE_WORLD 1

// A timeout that never expires. Any negative timeout means the same.
#define TAUTLINE_FOREVER -1

// As a result: there is no such rank.
#define TAUTLINE_NO_RANK SIZE_MAX

// As the source of a receive or a probe: any rank.
#define TAUTLINE_ANY_SOURCE (SIZE_MAX - 1)

// As the target of a window's lock, unlock or flush: every rank.
#define TAUTLINE_ALL_RANKS (SIZE_MAX - 2)

// No address or key is longer, in any version.
#define TAUTLINE_MAX_BLOB_BYTES 1024

// A flag for sends: complete only once a receive has matched the message.
#define TAUTLINE_FLAG_SYNCHRONOUS (1 << 0)

// A flag for receives and probes: take any tag, whatever `tag` says.
#define TAUTLINE_FLAG_ANY_TAG (1 << 1)

#define TAUTLINE_TYPE_INT8 1

#define TAUTLINE_TYPE_INT16 2

#define TAUTLINE_TYPE_INT32 3

#define TAUTLINE_TYPE_INT64 4

#define TAUTLINE_TYPE_UINT8 5

#define TAUTLINE_TYPE_UINT16 6

#define TAUTLINE_TYPE_UINT32 7

#define TAUTLINE_TYPE_UINT64 8

#define TAUTLINE_TYPE_FLOAT 9

#define TAUTLINE_TYPE_DOUBLE 10

#define TAUTLINE_OP_SUM 1

#define TAUTLINE_OP_PRODUCT 2

#define TAUTLINE_OP_MIN 3

#define TAUTLINE_OP_MAX 4

#define TAUTLINE_OP_LOGICAL_AND 5

#define TAUTLINE_OP_LOGICAL_OR 6

#define TAUTLINE_OP_LOGICAL_XOR 7

#define TAUTLINE_OP_BIT_AND 8

#define TAUTLINE_OP_BIT_OR 9

#define TAUTLINE_OP_BIT_XOR 10

// The new value. For windows only.
#define TAUTLINE_OP_REPLACE 11

// The old value. For windows only.
#define TAUTLINE_OP_NO_OP 12

// A flag for options: start from the defaults, not from the `TAUTLINE_*` variables.
#define TAUTLINE_FLAG_IGNORE_ENVIRONMENT (1 << 2)

// A flag for options: let other hosts reach an endpoint that is opened without a launcher.
#define TAUTLINE_FLAG_REACH_NETWORK (1 << 3)

// Two groups have the same processes in the same order.
#define TAUTLINE_LIKENESS_IDENTICAL 1

// Two groups have the same processes in another order.
#define TAUTLINE_LIKENESS_SIMILAR 2

// Two groups have different processes.
#define TAUTLINE_LIKENESS_UNEQUAL 3

// Returns once every rank has called it.
#define TAUTLINE_COLLECTIVE_BARRIER 1

// Copies the root's `output` to every other rank's.
#define TAUTLINE_COLLECTIVE_BROADCAST 2

// Collects every rank's `input` in the root's `output`.
#define TAUTLINE_COLLECTIVE_GATHER 3

// As a gather, into the root's output blocks.
#define TAUTLINE_COLLECTIVE_GATHERV 4

// Splits the root's `input` into equal blocks, and sends block r to rank r.
#define TAUTLINE_COLLECTIVE_SCATTER 5

// As a scatter, from the root's input blocks.
#define TAUTLINE_COLLECTIVE_SCATTERV 6

// Collects every rank's `input` in every rank's `output`.
#define TAUTLINE_COLLECTIVE_ALLGATHER 7

// As an allgather, into the output blocks.
#define TAUTLINE_COLLECTIVE_ALLGATHERV 8

// Sends block r of `input` to rank r, and receives block r of `output` from it.
#define TAUTLINE_COLLECTIVE_ALLTOALL 9

// As an all-to-all, from the input blocks into the output blocks.
#define TAUTLINE_COLLECTIVE_ALLTOALLV 10

// Combines the inputs in the root's `output`.
#define TAUTLINE_COLLECTIVE_REDUCE 11

// Combines the inputs in every rank's `output`.
#define TAUTLINE_COLLECTIVE_ALLREDUCE 12

// Combines the inputs, splits the result into equal blocks, and gives block r to rank r.
#define TAUTLINE_COLLECTIVE_REDUCE_SCATTER 13

// As a reduce-scatter, with blocks as long as `output_lengths` says.
#define TAUTLINE_COLLECTIVE_REDUCE_SCATTERV 14

// Combines the inputs of this rank and all lower ones.
#define TAUTLINE_COLLECTIVE_SCAN 15

// Combines the inputs of all lower ranks. Rank 0's `output` is left alone.
#define TAUTLINE_COLLECTIVE_EXCLUSIVE_SCAN 16

// A flag for collectives: the input is in `output`, and `input` is ignored.
#define TAUTLINE_FLAG_IN_PLACE (1 << 4)

// A flag for collectives: the order of the operands does not matter to `combine`.
#define TAUTLINE_FLAG_COMMUTATIVE (1 << 5)

// A flag for exports: the key allows puts as well as gets.
#define TAUTLINE_FLAG_WRITABLE (1 << 6)

// A flag for targets: once the access is done, the rank gets an empty message with `notify_tag`.
#define TAUTLINE_FLAG_NOTIFY (1 << 7)

// The CPU makes updates and locks atomic.
#define TAUTLINE_DOMAIN_CPU 1

// The target's RDMA card makes updates and locks atomic.
#define TAUTLINE_DOMAIN_CARD 2

// The target applies updates and locks itself, during any call on its endpoint.
#define TAUTLINE_DOMAIN_SOFTWARE 3

// A lock that several ranks may hold at once.
#define TAUTLINE_LOCK_SHARED 1

// A lock that only this rank holds.
#define TAUTLINE_LOCK_EXCLUSIVE 2

// No lock. The program guarantees that no rank holds or requests a conflicting one.
#define TAUTLINE_LOCK_UNCHECKED 3

// A flag for fences: open no further epoch.
#define TAUTLINE_FLAG_LAST_FENCE (1 << 8)

// A flag for flushes: wait only until this rank's buffers may be reused.
#define TAUTLINE_FLAG_LOCAL_FLUSH (1 << 9)

// The send waits for its link to be made, which needs a call by the receiver.
#define TAUTLINE_SEND_CONNECTING 1

// The send waits for credit on the link.
#define TAUTLINE_SEND_AWAITING_CREDIT 2

// The send waits for the receiver's answer.
#define TAUTLINE_SEND_AWAITING_MATCH 3

// The send's data is being transferred.
#define TAUTLINE_SEND_TRANSFERRING 4

// The send waits for its receiver to be replaced.
#define TAUTLINE_SEND_AWAITING_REPLACEMENT 5

// A flag for sharing: start no progress thread, as the caller will call `tautline_shared_turn`.
#define TAUTLINE_FLAG_NO_THREAD (1 << 10)

// One rank of a job. It makes progress only during calls. Thread rule: any thread may use it, but
// only one at a time.
typedef struct tautline_endpoint tautline_endpoint;

// An endpoint that has been shared. Thread rule: any number of threads may use it at once, until
// it is freed.
typedef struct tautline_shared tautline_shared;

// What a call returns: `TAUTLINE_OK`, `TAUTLINE_PENDING`, `TAUTLINE_INTERRUPTED`, or one of the
// `TAUTLINE_ERROR_` values.
typedef int32_t tautline_result;

// A setting, with the name and value of its environment variable. The prefix `TAUTLINE_` is
// optional.
typedef struct tautline_setting {
  const char *name;
  const char *value;
} tautline_setting;

// How an endpoint is made. Size-tagged.
typedef struct tautline_options {
  size_t struct_bytes;
  // The settings, which are applied in order.
  const struct tautline_setting *settings;
  size_t setting_count;
  // The secret that peers must prove they know. A launcher provides one; every other way of
  // joining needs this field.
  const void *secret;
  size_t secret_bytes;
  // `TAUTLINE_FLAG_IGNORE_ENVIRONMENT` and `TAUTLINE_FLAG_REACH_NETWORK`.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} tautline_options;

// Why a rank is gone: one of the `TAUTLINE_CAUSE_` values.
typedef uint32_t tautline_cause;

// What became of a send that failed: one of the `TAUTLINE_DELIVERY_` values.
typedef uint32_t tautline_delivery;

// Who sent a message, with which tag, and how long it was.
typedef struct tautline_status {
  size_t source;
  uint64_t tag;
  size_t bytes;
} tautline_status;

// The details of a result other than `TAUTLINE_OK`. The size of this struct never changes.
typedef struct tautline_error {
  // What the call returned.
  tautline_result result;
  // Why `rank` is gone, or 0.
  tautline_cause cause;
  // What became of the message if a send had been started, or 0.
  tautline_delivery delivery;
  // The `ibv_wc_status` that a card reported, or 0.
  uint32_t work_status;
  // The rank concerned, or `TAUTLINE_NO_RANK`.
  size_t rank;
  // For a truncated message, its source and tag, and how many bytes were stored.
  struct tautline_status status;
  // For later versions.
  uint64_t reserved[2];
  // What happened, in UTF-8 with a final NUL.
  char message[960];
} tautline_error;

// A buffer that the library only reads.
typedef struct tautline_slice {
  const void *data;
  size_t bytes;
} tautline_slice;

// A communicator. Thread rule: that of its endpoint, or of the shared handle.
typedef uint64_t tautline_comm;

// An operation that has been started. Thread rule: that of its endpoint.
typedef uint64_t tautline_request;

// A message that a probe has taken. Thread rule: that of its endpoint.
typedef uint64_t tautline_message;

// A completion queue. Thread rule: that of its endpoint.
typedef uint64_t tautline_queue;

// How a request in a queue has ended.
typedef struct tautline_completion {
  // The value that was given to `tautline_queue_push`.
  uint64_t value;
  tautline_result result;
  // For later versions.
  uint32_t reserved;
  // Zero unless the result is `TAUTLINE_OK`.
  struct tautline_status status;
} tautline_completion;

// An ordered set of processes. Thread rule: that of its endpoint.
typedef uint64_t tautline_group;

// How alike two groups are: one of the `TAUTLINE_LIKENESS_` values.
typedef uint32_t tautline_likeness;

// Which collective it is: one of the `TAUTLINE_COLLECTIVE_` values.
typedef uint32_t tautline_collective_kind;

// A type of number: one of the `TAUTLINE_TYPE_` values.
typedef uint32_t tautline_datatype;

// A way to combine two numbers: one of the `TAUTLINE_OP_` values. Integers wrap. The logical and
// bitwise ones are for integers only.
typedef uint32_t tautline_op;

// A user-defined reduction, which must be associative. For each of `count` elements, it sets
// `right` to `left` combined with `right`, where `left` comes from the lower ranks. It runs inside
// some later call on the endpoint. It must return, and must not use that endpoint.
typedef void (*tautline_combine)(const void *left, void *right, size_t count, void *context);

// Describes a collective. Fields that its kind does not need stay zero. Size-tagged.
typedef struct tautline_collective {
  size_t struct_bytes;
  tautline_collective_kind kind;
  // `TAUTLINE_FLAG_IN_PLACE` and `TAUTLINE_FLAG_COMMUTATIVE`.
  uint32_t flags;
  size_t root;
  const void *input;
  size_t input_bytes;
  void *output;
  size_t output_bytes;
  // A built-in reduction, unless `combine` is set.
  tautline_datatype datatype;
  tautline_op op;
  // The length of each array below that is not null. It is the communicator's size.
  size_t block_count;
  // The bytes in each rank's block of the input.
  const size_t *input_lengths;
  // The byte offset of each block, or null if the blocks are contiguous.
  const size_t *input_offsets;
  const size_t *output_lengths;
  const size_t *output_offsets;
  tautline_combine combine;
  // The size of the elements that `combine` takes.
  size_t element_bytes;
  // Passed to `combine`.
  void *context;
} tautline_collective;

// Registered memory. Thread rule: that of its endpoint, though any thread may use the memory.
typedef uint64_t tautline_region;

// A part of an exported region.
typedef struct tautline_range {
  size_t offset;
  size_t bytes;
} tautline_range;

// The memory that a put or a get by key reaches. Size-tagged.
typedef struct tautline_target {
  size_t struct_bytes;
  size_t rank;
  // The key that the rank got from `tautline_region_export`.
  const void *key;
  size_t key_bytes;
  // The ranges to access, in order. Their lengths add up to that of the buffer.
  const struct tautline_range *ranges;
  size_t range_count;
  uint64_t notify_tag;
  // 0 or `TAUTLINE_FLAG_NOTIFY`.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} tautline_target;

// A window. Thread rule: that of its endpoint.
typedef uint64_t tautline_window;

// What makes a window's updates and locks atomic: one of the `TAUTLINE_DOMAIN_` values.
typedef uint32_t tautline_domain;

// How a window is locked: one of the `TAUTLINE_LOCK_` values.
typedef uint32_t tautline_lock_kind;

// The failure of one process. Size-tagged.
typedef struct tautline_failure {
  size_t struct_bytes;
  // The world, or for a peer outside the job, the communicator that was formed with it.
  // `TAUTLINE_NONE` if that communicator has been freed.
  tautline_comm comm;
  // The process's rank in `comm`. If this is the endpoint's own rank, the other ranks have
  // declared it failed.
  size_t rank;
  // How many earlier processes had held that rank.
  uint32_t incarnation;
  tautline_cause cause;
  // How many earlier failures were dropped because too many had not been collected. A failure is
  // dropped only if its rank has failed again since, or its communicator has been freed.
  size_t dropped_before;
  // The length of `address`, or 0 if the process ended before it joined.
  size_t address_bytes;
  uint8_t address[TAUTLINE_MAX_BLOB_BYTES];
  // How the failure was detected, in UTF-8 with a final NUL.
  char detail[512];
} tautline_failure;

// Counts the traffic between this endpoint and one process. Size-tagged.
typedef struct tautline_counters {
  size_t struct_bytes;
  uint64_t messages_sent;
  uint64_t bytes_sent;
  uint64_t messages_received;
  uint64_t bytes_received;
  // How often a send found no credit on the link.
  uint64_t credit_stalls;
  // Small messages that had to wait for their receive, as the eager budget was spent.
  uint64_t budget_stalls;
  // How much of the peer's eager budget its unmatched messages hold now.
  uint64_t unexpected_bytes;
  // Requests that have ended with an error that names the peer.
  uint64_t errors;
} tautline_counters;

// How messages reach another rank. Its texts are UTF-8 with a final NUL. Size-tagged.
typedef struct tautline_path {
  size_t struct_bytes;
  // The longest message that is sent without waiting for its receive.
  size_t eager_limit_bytes;
  // "shm", "verbs" or "tcp".
  char transport[16];
  char description[256];
  // Why the transport's fastest path is not in use, or empty if it is.
  char fallback[256];
} tautline_path;

// What a pending send is waiting for: one of the `TAUTLINE_SEND_` values.
typedef uint32_t tautline_send_state;

// A send that has not completed.
typedef struct tautline_pending_send {
  // The send's communicator, or `TAUTLINE_NONE` if that has been freed.
  tautline_comm comm;
  size_t to;
  uint64_t tag;
  size_t bytes;
  tautline_send_state state;
  // For later versions.
  uint32_t reserved;
} tautline_pending_send;

// An operation that was submitted to a shared handle. Thread rule: any thread, at any time.
typedef uint64_t tautline_operation;

// A callback for `tautline_shared_call`. It may make any call on `endpoint`, except those that
// close or share it, or that make a request, a taken message, a queue or an export. It must
// return, must not keep `endpoint`, and must not wait on, turn, close or free the shared handle.
typedef tautline_result (*tautline_shared_callback)(struct tautline_endpoint *endpoint,
                                                    void *context,
                                                    struct tautline_error *error);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns a result's name, such as "rank failed". The string is static and never null.
const char *tautline_result_name(tautline_result result);

// Returns the library's version, such as "0.1.0". The string is static.
const char *tautline_version(void);

// Joins the job that this process was started in. Without a launcher, that is a job of one.
// `options` may be null.
tautline_result tautline_endpoint_init(const struct tautline_options *options,
                                       struct tautline_endpoint **endpoint,
                                       struct tautline_error *error);

// Makes an endpoint that has an address but no job, for `tautline_endpoint_join`.
tautline_result tautline_endpoint_open(const struct tautline_options *options,
                                       struct tautline_endpoint **endpoint,
                                       struct tautline_error *error);

// As `tautline_endpoint_open`, for a process that replaces the one at the address `predecessor`.
// Then join with the latest address of every rank, giving this endpoint's in place of the
// predecessor's.
tautline_result tautline_endpoint_open_replacement(const struct tautline_options *options,
                                                   const void *predecessor,
                                                   size_t predecessor_bytes,
                                                   struct tautline_endpoint **endpoint,
                                                   struct tautline_error *error);

// Makes a job of one rank, even under a launcher. The endpoint can then connect and accept.
tautline_result tautline_endpoint_open_alone(const struct tautline_options *options,
                                             struct tautline_endpoint **endpoint,
                                             struct tautline_error *error);

// Writes this endpoint's address to `blob`, and its length to `bytes`. The address holds no
// secret. A capacity of `TAUTLINE_MAX_BLOB_BYTES` is always enough.
tautline_result tautline_endpoint_address(struct tautline_endpoint *endpoint,
                                          void *blob,
                                          size_t capacity,
                                          size_t *bytes,
                                          struct tautline_error *error);

// Forms a job from every rank's address in rank order, including this endpoint's. It does not wait
// for the other ranks. If the addresses are well-formed but do not make such a job, the endpoint
// is closed.
tautline_result tautline_endpoint_join(struct tautline_endpoint *endpoint,
                                       const struct tautline_slice *addresses,
                                       size_t count,
                                       struct tautline_error *error);

// Forms a communicator with the endpoint at `address`. That endpoint must accept, and becomes rank
// 0.
tautline_result tautline_endpoint_connect(struct tautline_endpoint *endpoint,
                                          const void *address,
                                          size_t address_bytes,
                                          int64_t timeout_ns,
                                          tautline_comm *comm,
                                          struct tautline_error *error);

// Forms a communicator with the connecting endpoint that has waited longest, or gives
// `TAUTLINE_PENDING`.
tautline_result tautline_endpoint_accept(struct tautline_endpoint *endpoint,
                                         int64_t timeout_ns,
                                         tautline_comm *comm,
                                         struct tautline_error *error);

// Starts a request that ends once an endpoint is waiting to be accepted. The request does not
// accept it.
tautline_result tautline_endpoint_watch_incoming(struct tautline_endpoint *endpoint,
                                                 tautline_request *request,
                                                 struct tautline_error *error);

// Handles incoming messages and events, and advances open requests. If there are none, it waits up
// to the timeout, and then gives `TAUTLINE_PENDING`. With a timeout of 0 it only polls, and always
// gives `TAUTLINE_OK`.
tautline_result tautline_endpoint_progress(struct tautline_endpoint *endpoint,
                                           int64_t timeout_ns,
                                           struct tautline_error *error);

// Makes a descriptor that an event loop can poll for reading. The caller closes it.
tautline_result tautline_endpoint_descriptor(struct tautline_endpoint *endpoint,
                                             int *descriptor,
                                             struct tautline_error *error);

// Prepares for a sleep on the descriptor. Sleep only if `idle` is true. Otherwise make progress,
// check everything that you are waiting for, and arm again. Any other call disarms the endpoint,
// so arm last.
tautline_result tautline_endpoint_arm(struct tautline_endpoint *endpoint,
                                      bool *idle,
                                      struct tautline_error *error);

// Leaves the job in good order. It revokes exports, cancels unmatched receives, and waits for
// sends. That wait lasts as long as the receiver lives, unless the settings have a close timeout.
// Whatever the result, no buffer is in use afterwards, regions and windows are gone, and later
// calls give `TAUTLINE_ERROR_CLOSED`. So if a peer on this host is stopped in the middle of a
// write, the call waits until that peer resumes or dies.
tautline_result tautline_endpoint_close(struct tautline_endpoint *endpoint,
                                        struct tautline_error *error);

// As `tautline_endpoint_close`, with a timeout. If it expires, the error says what was not
// delivered.
tautline_result tautline_endpoint_close_within(struct tautline_endpoint *endpoint,
                                               int64_t timeout_ns,
                                               struct tautline_error *error);

// Closes an endpoint if it is open, ignoring the result, and frees it. Null is ignored.
void tautline_endpoint_free(struct tautline_endpoint *endpoint);

// Sends a message, and returns once it will arrive without any further call by this rank. A
// message that is large, or exceeds the receiver's eager budget, waits for its receive. `flags` is
// 0 or `TAUTLINE_FLAG_SYNCHRONOUS`.
tautline_result tautline_comm_send(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t to,
                                   uint64_t tag,
                                   const void *data,
                                   size_t bytes,
                                   uint32_t flags,
                                   struct tautline_error *error);

// Starts a `tautline_comm_send`.
tautline_result tautline_comm_isend(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t to,
                                    uint64_t tag,
                                    const void *data,
                                    size_t bytes,
                                    uint32_t flags,
                                    tautline_request *request,
                                    struct tautline_error *error);

// As `tautline_comm_isend`, for several buffers that form one message. The array `parts` may be
// reused on return.
tautline_result tautline_comm_isend_gathered(struct tautline_endpoint *endpoint,
                                             tautline_comm comm,
                                             size_t to,
                                             uint64_t tag,
                                             const struct tautline_slice *parts,
                                             size_t count,
                                             uint32_t flags,
                                             tautline_request *request,
                                             struct tautline_error *error);

// Receives a message into the start of `into`. `from` may be `TAUTLINE_ANY_SOURCE`, and `flags` is
// 0 or `TAUTLINE_FLAG_ANY_TAG`.
tautline_result tautline_comm_recv(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t from,
                                   uint64_t tag,
                                   void *into,
                                   size_t capacity,
                                   uint32_t flags,
                                   struct tautline_status *status,
                                   struct tautline_error *error);

// Starts a `tautline_comm_recv`.
tautline_result tautline_comm_irecv(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t from,
                                    uint64_t tag,
                                    void *into,
                                    size_t capacity,
                                    uint32_t flags,
                                    tautline_request *request,
                                    struct tautline_error *error);

// Sends and receives at once, so that ranks which exchange messages cannot deadlock. `flags`
// applies to the receive.
tautline_result tautline_comm_sendrecv(struct tautline_endpoint *endpoint,
                                       tautline_comm comm,
                                       size_t to,
                                       uint64_t send_tag,
                                       const void *data,
                                       size_t bytes,
                                       size_t from,
                                       uint64_t recv_tag,
                                       void *into,
                                       size_t capacity,
                                       uint32_t flags,
                                       struct tautline_status *status,
                                       struct tautline_error *error);

// Describes a message that could be received, or gives `TAUTLINE_PENDING`. If `message` is not
// null, the call also takes the message, so that no other receive can match it.
tautline_result tautline_comm_probe(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t from,
                                    uint64_t tag,
                                    uint32_t flags,
                                    int64_t timeout_ns,
                                    struct tautline_status *status,
                                    tautline_message *message,
                                    struct tautline_error *error);

// Starts to receive a message that a probe has taken. The message's handle becomes stale.
tautline_result tautline_message_irecv(struct tautline_endpoint *endpoint,
                                       tautline_message message,
                                       void *into,
                                       size_t capacity,
                                       tautline_request *request,
                                       struct tautline_error *error);

// Gives back a message that a probe has taken, for the next receive that matches it.
tautline_result tautline_message_free(struct tautline_endpoint *endpoint,
                                      tautline_message message,
                                      struct tautline_error *error);

// Waits for a request and returns its outcome. The handle then becomes stale, and the buffers may
// be reused. After `TAUTLINE_PENDING` or `TAUTLINE_INTERRUPTED` the request stays open. A timeout
// of 0 makes this a test.
tautline_result tautline_request_wait(struct tautline_endpoint *endpoint,
                                      tautline_request request,
                                      int64_t timeout_ns,
                                      struct tautline_status *status,
                                      struct tautline_error *error);

// Finds the index of a request for which `tautline_request_wait` would return at once, or gives
// `TAUTLINE_PENDING`. It skips `TAUTLINE_NONE`. It scans the whole array, so use a queue for many
// requests.
tautline_result tautline_request_wait_any(struct tautline_endpoint *endpoint,
                                          const tautline_request *requests,
                                          size_t count,
                                          int64_t timeout_ns,
                                          size_t *index,
                                          struct tautline_error *error);

// Tries to cancel a request, which may be in a queue. The request must still be waited for. If the
// cancellation succeeds, the request ends with `TAUTLINE_ERROR_CANCELLED`.
tautline_result tautline_request_cancel(struct tautline_endpoint *endpoint,
                                        tautline_request request,
                                        struct tautline_error *error);

// Makes a queue, which collects the outcomes of requests at constant cost each.
tautline_result tautline_queue_create(struct tautline_endpoint *endpoint,
                                      tautline_queue *queue,
                                      struct tautline_error *error);

// Moves a request into a queue, which will report its outcome with `value`. Until then, the handle
// can only be used to cancel it. An interrupted receive from any source ends with the failure that
// interrupted it.
tautline_result tautline_queue_push(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    tautline_request request,
                                    uint64_t value,
                                    struct tautline_error *error);

// Takes up to `capacity` outcomes and says how many, or gives `TAUTLINE_PENDING` if there is none
// by the timeout or the queue is empty. A failed request ends the batch: the call still returns
// `TAUTLINE_OK`, and `error` describes that last completion.
tautline_result tautline_queue_wait(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    int64_t timeout_ns,
                                    struct tautline_completion *completions,
                                    size_t capacity,
                                    size_t *count,
                                    struct tautline_error *error);

// Gives the number of requests in a queue, ended or not.
tautline_result tautline_queue_size(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    size_t *size,
                                    struct tautline_error *error);

// Frees a queue, which must be empty.
tautline_result tautline_queue_free(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    struct tautline_error *error);

// Gives this process's rank, counted from 0.
tautline_result tautline_comm_rank(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t *rank,
                                   struct tautline_error *error);

// Gives the number of ranks, including failed ones.
tautline_result tautline_comm_size(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t *size,
                                   struct tautline_error *error);

// Sets the timeout of the communicator's blocking sends, receives and collectives. They return
// `TAUTLINE_ERROR_TIMED_OUT` when it expires. A new communicator has `TAUTLINE_FOREVER`.
tautline_result tautline_comm_set_timeout(struct tautline_endpoint *endpoint,
                                          tautline_comm comm,
                                          int64_t timeout_ns,
                                          struct tautline_error *error);

// Makes a communicator of the same ranks, whose messages never match the original's. Every rank
// calls it.
tautline_result tautline_comm_duplicate(struct tautline_endpoint *endpoint,
                                        tautline_comm comm,
                                        tautline_comm *made,
                                        struct tautline_error *error);

// Makes a communicator of the ranks that give the same colour, ordered by `key` and then by rank.
// Every rank calls it. A rank whose colour is negative gets `TAUTLINE_NONE`.
tautline_result tautline_comm_split(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    int64_t colour,
                                    int64_t key,
                                    tautline_comm *made,
                                    struct tautline_error *error);

// Makes a communicator of the ranks on this host, ordered by `key` and then by rank. Every rank
// calls it.
tautline_result tautline_comm_split_by_host(struct tautline_endpoint *endpoint,
                                            tautline_comm comm,
                                            int64_t key,
                                            tautline_comm *made,
                                            struct tautline_error *error);

// Makes a communicator of a group. Every rank calls it, and ranks outside the group get
// `TAUTLINE_NONE`.
tautline_result tautline_comm_create(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     tautline_group group,
                                     tautline_comm *made,
                                     struct tautline_error *error);

// As `tautline_comm_create`, but only the group's members call it, all with the same tag.
tautline_result tautline_comm_create_among(struct tautline_endpoint *endpoint,
                                           tautline_comm comm,
                                           tautline_group group,
                                           uint64_t tag,
                                           tautline_comm *made,
                                           struct tautline_error *error);

// Frees a communicator on this rank, without waiting for other ranks. Open requests finish as
// usual. The world cannot be freed.
tautline_result tautline_comm_free(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   struct tautline_error *error);

// Makes the group of a communicator's processes, in rank order.
tautline_result tautline_comm_group(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    tautline_group *made,
                                    struct tautline_error *error);

// Gives the number of processes in a group.
tautline_result tautline_group_size(struct tautline_endpoint *endpoint,
                                    tautline_group group,
                                    size_t *size,
                                    struct tautline_error *error);

// Gives this process's rank in a group, or `TAUTLINE_NO_RANK`.
tautline_result tautline_group_rank(struct tautline_endpoint *endpoint,
                                    tautline_group group,
                                    size_t *rank,
                                    struct tautline_error *error);

// Makes the group of these ranks, in this order.
tautline_result tautline_group_include(struct tautline_endpoint *endpoint,
                                       tautline_group group,
                                       const size_t *ranks,
                                       size_t count,
                                       tautline_group *made,
                                       struct tautline_error *error);

// Makes the group of all ranks except these.
tautline_result tautline_group_exclude(struct tautline_endpoint *endpoint,
                                       tautline_group group,
                                       const size_t *ranks,
                                       size_t count,
                                       tautline_group *made,
                                       struct tautline_error *error);

// Makes the group of the members of `group`, followed by those that only `other` has.
tautline_result tautline_group_union(struct tautline_endpoint *endpoint,
                                     tautline_group group,
                                     tautline_group other,
                                     tautline_group *made,
                                     struct tautline_error *error);

// Makes the group of the members of `group` that are also in `other`.
tautline_result tautline_group_intersection(struct tautline_endpoint *endpoint,
                                            tautline_group group,
                                            tautline_group other,
                                            tautline_group *made,
                                            struct tautline_error *error);

// Makes the group of the members of `group` that are not in `other`.
tautline_result tautline_group_difference(struct tautline_endpoint *endpoint,
                                          tautline_group group,
                                          tautline_group other,
                                          tautline_group *made,
                                          struct tautline_error *error);

// Gives the rank in `other` of the process that has `rank` in `group`, or `TAUTLINE_NO_RANK`.
tautline_result tautline_group_translate(struct tautline_endpoint *endpoint,
                                         tautline_group group,
                                         size_t rank,
                                         tautline_group other,
                                         size_t *translated,
                                         struct tautline_error *error);

// Says whether two groups have the same processes, and in the same order.
tautline_result tautline_group_compare(struct tautline_endpoint *endpoint,
                                       tautline_group group,
                                       tautline_group other,
                                       tautline_likeness *likeness,
                                       struct tautline_error *error);

// Frees a group.
tautline_result tautline_group_free(struct tautline_endpoint *endpoint,
                                    tautline_group group,
                                    struct tautline_error *error);

// Runs a collective. Every rank must run or start the same collectives in the same order. If one
// rank times out or cancels, this and all later collectives on the communicator fail at every
// rank.
tautline_result tautline_comm_collective(struct tautline_endpoint *endpoint,
                                         tautline_comm comm,
                                         const struct tautline_collective *collective,
                                         struct tautline_error *error);

// Starts a `tautline_comm_collective`. The struct and its block arrays may be reused on return.
tautline_result tautline_comm_icollective(struct tautline_endpoint *endpoint,
                                          tautline_comm comm,
                                          const struct tautline_collective *collective,
                                          tautline_request *request,
                                          struct tautline_error *error);

// Short for a collective of the kind `TAUTLINE_COLLECTIVE_BARRIER`.
tautline_result tautline_comm_barrier(struct tautline_endpoint *endpoint,
                                      tautline_comm comm,
                                      struct tautline_error *error);

// Short for a collective of the kind `TAUTLINE_COLLECTIVE_BROADCAST`.
tautline_result tautline_comm_broadcast(struct tautline_endpoint *endpoint,
                                        tautline_comm comm,
                                        size_t root,
                                        void *data,
                                        size_t bytes,
                                        struct tautline_error *error);

// Short for a collective of the kind `TAUTLINE_COLLECTIVE_ALLREDUCE`, in place.
tautline_result tautline_comm_allreduce(struct tautline_endpoint *endpoint,
                                        tautline_comm comm,
                                        void *data,
                                        size_t bytes,
                                        tautline_datatype datatype,
                                        tautline_op op,
                                        struct tautline_error *error);

// Allocates zeroed memory and registers it once. An RDMA card then needs no further registration
// or copy for any buffer in it. The region lives until it is freed or the endpoint is closed.
tautline_result tautline_region_allocate(struct tautline_endpoint *endpoint,
                                         size_t bytes,
                                         void **address,
                                         tautline_region *region,
                                         struct tautline_error *error);

// Lets every rank that has the region's key access it. Writes the key to `blob`, and its length to
// `bytes`. `flags` is 0 or `TAUTLINE_FLAG_WRITABLE`. Use messages to order your own accesses with
// those of other ranks.
tautline_result tautline_region_export(struct tautline_endpoint *endpoint,
                                       tautline_region region,
                                       uint32_t flags,
                                       void *blob,
                                       size_t capacity,
                                       size_t *bytes,
                                       struct tautline_error *error);

// Ends an export. Its key then gives `TAUTLINE_ERROR_DENIED`, except that an RDMA card refuses the
// access by ending the link. If a rank on this host is stopped in the middle of a put, the call
// waits for it.
tautline_result tautline_region_revoke(struct tautline_endpoint *endpoint,
                                       tautline_region region,
                                       struct tautline_error *error);

// Frees a region that no request or window uses, and ends its export.
tautline_result tautline_region_free(struct tautline_endpoint *endpoint,
                                     tautline_region region,
                                     struct tautline_error *error);

// Starts to write to another rank's export. The request ends once the data has arrived, and cannot
// be cancelled. `target` and all that it points to may be reused on return.
tautline_result tautline_comm_iput(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   const struct tautline_target *target,
                                   const void *data,
                                   size_t bytes,
                                   tautline_request *request,
                                   struct tautline_error *error);

// Starts to read from another rank's export, as `tautline_comm_iput` writes.
tautline_result tautline_comm_iget(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   const struct tautline_target *target,
                                   void *into,
                                   size_t bytes,
                                   tautline_request *request,
                                   struct tautline_error *error);

// Makes a window over the caller's memory, which must stay valid until the window is freed or the
// endpoint closed. Every rank calls it, each with a length of its own.
tautline_result tautline_window_create(struct tautline_endpoint *endpoint,
                                       tautline_comm comm,
                                       void *memory,
                                       size_t bytes,
                                       tautline_window *window,
                                       struct tautline_error *error);

// Makes a window of zeroed memory, which ranks of one host reach with plain loads and stores.
// Every rank calls it, each with a length of its own.
tautline_result tautline_window_allocate(struct tautline_endpoint *endpoint,
                                         tautline_comm comm,
                                         size_t bytes,
                                         tautline_window *window,
                                         struct tautline_error *error);

// Sets the timeout of the window's calls. When it expires, the call returns
// `TAUTLINE_ERROR_TIMED_OUT`, the window is broken, and its puts and gets end.
tautline_result tautline_window_set_timeout(struct tautline_endpoint *endpoint,
                                            tautline_window window,
                                            int64_t timeout_ns,
                                            struct tautline_error *error);

// Gives the address of a rank's memory in this process, and its length. The address is null if
// loads and stores cannot reach that memory. They can always reach this rank's own.
tautline_result tautline_window_memory(struct tautline_endpoint *endpoint,
                                       tautline_window window,
                                       size_t rank,
                                       void **address,
                                       size_t *bytes,
                                       struct tautline_error *error);

// Says what makes a window's updates and locks atomic.
tautline_result tautline_window_domain(struct tautline_endpoint *endpoint,
                                       tautline_window window,
                                       tautline_domain *domain,
                                       struct tautline_error *error);

// Makes the group of a window's ranks.
tautline_result tautline_window_group(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      tautline_group *made,
                                      struct tautline_error *error);

// Frees a window. Every rank calls it. Whatever the result, the window is gone and nothing
// accesses its memory any more. The call never waits for a failed rank.
tautline_result tautline_window_free(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     struct tautline_error *error);

// Writes to a target, and returns once `data` may be reused. The data has arrived when the epoch
// ends.
tautline_result tautline_window_put(struct tautline_endpoint *endpoint,
                                    tautline_window window,
                                    size_t to,
                                    size_t offset,
                                    const void *data,
                                    size_t bytes,
                                    struct tautline_error *error);

// Reads from a target, and returns once `into` is filled.
tautline_result tautline_window_get(struct tautline_endpoint *endpoint,
                                    tautline_window window,
                                    size_t from,
                                    size_t offset,
                                    void *into,
                                    size_t bytes,
                                    struct tautline_error *error);

// Starts a `tautline_window_put`. `request` may be null. The next flush or the end of the epoch
// then releases the buffer, and reports any error.
tautline_result tautline_window_iput(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     size_t to,
                                     size_t offset,
                                     const void *data,
                                     size_t bytes,
                                     tautline_request *request,
                                     struct tautline_error *error);

// Starts a `tautline_window_get`. `request` may be null, as for `tautline_window_iput`.
tautline_result tautline_window_iget(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     size_t from,
                                     size_t offset,
                                     void *into,
                                     size_t bytes,
                                     tautline_request *request,
                                     struct tautline_error *error);

// Combines `operand` into a target's elements. Each element is updated atomically, in the order of
// this rank's calls. If `earlier` is not null, it gets the old values. `TAUTLINE_OP_NO_OP` needs
// no operand.
tautline_result tautline_window_accumulate(struct tautline_endpoint *endpoint,
                                           tautline_window window,
                                           size_t to,
                                           size_t offset,
                                           const void *operand,
                                           void *earlier,
                                           size_t bytes,
                                           tautline_datatype datatype,
                                           tautline_op op,
                                           struct tautline_error *error);

// Atomically stores `desired` in one element, if the element has the same bits as `expected`.
// `earlier` gets the old value.
tautline_result tautline_window_compare_and_swap(struct tautline_endpoint *endpoint,
                                                 tautline_window window,
                                                 size_t to,
                                                 size_t offset,
                                                 const void *expected,
                                                 const void *desired,
                                                 void *earlier,
                                                 tautline_datatype datatype,
                                                 struct tautline_error *error);

// Ends the present fence epoch, if there is one, and opens the next unless `flags` is
// `TAUTLINE_FLAG_LAST_FENCE`. Every rank calls it.
tautline_result tautline_window_fence(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      uint32_t flags,
                                      struct tautline_error *error);

// Opens an exposure epoch. Each of these ranks may then access this rank's memory in one epoch of
// `tautline_window_start`.
tautline_result tautline_window_post(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     const size_t *origins,
                                     size_t count,
                                     struct tautline_error *error);

// Opens an access epoch on these ranks, once each has called `tautline_window_post` for this rank.
tautline_result tautline_window_start(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      const size_t *targets,
                                      size_t count,
                                      struct tautline_error *error);

// Ends the epoch that `tautline_window_start` opened.
tautline_result tautline_window_complete(struct tautline_endpoint *endpoint,
                                         tautline_window window,
                                         struct tautline_error *error);

// Ends the exposure epoch, once each origin has completed and all of its data has arrived.
tautline_result tautline_window_wait(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     struct tautline_error *error);

// As `tautline_window_wait`, but gives `TAUTLINE_PENDING` instead of waiting.
tautline_result tautline_window_test(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     struct tautline_error *error);

// Opens an epoch on one rank or `TAUTLINE_ALL_RANKS`, under a lock.
tautline_result tautline_window_lock(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     size_t target,
                                     tautline_lock_kind kind,
                                     struct tautline_error *error);

// Ends the epoch that `tautline_window_lock` opened, once all of its accesses are complete.
tautline_result tautline_window_unlock(struct tautline_endpoint *endpoint,
                                       tautline_window window,
                                       size_t target,
                                       struct tautline_error *error);

// Waits until all earlier accesses to a locked rank, or to `TAUTLINE_ALL_RANKS`, are complete at
// the target. `flags` is 0 or `TAUTLINE_FLAG_LOCAL_FLUSH`.
tautline_result tautline_window_flush(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      size_t target,
                                      uint32_t flags,
                                      struct tautline_error *error);

// Serves other ranks' requests, and orders this rank's loads and stores with theirs.
tautline_result tautline_window_sync(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     struct tautline_error *error);

// Takes the oldest failure that has not been reported, or gives `TAUTLINE_PENDING`. Every failure
// in the job is reported once, at every rank. A rank that closes its endpoint has not failed.
tautline_result tautline_endpoint_wait_failure(struct tautline_endpoint *endpoint,
                                               int64_t timeout_ns,
                                               struct tautline_failure *failure,
                                               struct tautline_error *error);

// Finds the ranks that hold up a collective or agreement: the oldest one that is open on this
// rank, or else the one that timed out. It lists up to `capacity` ranks that have not confirmed
// entering it, and `count` gets their full number. A rank that is waiting in the library, or is
// gone, is never listed. The call gives `TAUTLINE_OK` once all ranks have confirmed, or at the
// timeout.
tautline_result tautline_comm_absent_ranks(struct tautline_endpoint *endpoint,
                                           tautline_comm comm,
                                           int64_t timeout_ns,
                                           size_t *ranks,
                                           size_t capacity,
                                           size_t *count,
                                           struct tautline_error *error);

// Starts a `tautline_comm_absent_ranks`. The buffer `flags` has a byte for each rank, which
// becomes 1 if the rank is absent and 0 if not.
tautline_result tautline_comm_iabsent_ranks(struct tautline_endpoint *endpoint,
                                            tautline_comm comm,
                                            int64_t timeout_ns,
                                            void *flags,
                                            size_t bytes,
                                            tautline_request *request,
                                            struct tautline_error *error);

// As `tautline_comm_absent_ranks`, for a window's failed call or open exposure epoch. After a
// failed lock, it lists the ranks that hold the lock, and those that make no calls and so may hold
// it.
tautline_result tautline_window_absent_ranks(struct tautline_endpoint *endpoint,
                                             tautline_window window,
                                             int64_t timeout_ns,
                                             size_t *ranks,
                                             size_t capacity,
                                             size_t *count,
                                             struct tautline_error *error);

// Declares a hanging rank failed, at every rank. The rank cannot come back, but its process is not
// killed.
tautline_result tautline_comm_evict(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t rank,
                                    struct tautline_error *error);

// Revokes a communicator. At every rank, its open and future operations end with
// `TAUTLINE_ERROR_REVOKED`, except agreements and shrinking. Only one rank needs to call this, and
// the call does not wait.
tautline_result tautline_comm_revoke(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     struct tautline_error *error);

// Says whether this rank knows that the communicator has been revoked.
tautline_result tautline_comm_is_revoked(struct tautline_endpoint *endpoint,
                                         tautline_comm comm,
                                         bool *revoked,
                                         struct tautline_error *error);

// Lists up to `capacity` failed ranks, in the order in which this rank learned of them. `count`
// gets their full number.
tautline_result tautline_comm_failed_ranks(struct tautline_endpoint *endpoint,
                                           tautline_comm comm,
                                           size_t *ranks,
                                           size_t capacity,
                                           size_t *count,
                                           struct tautline_error *error);

// Acknowledges the first `count` failed ranks, so that they no longer interrupt receives from any
// source or fail agreements. `acknowledged` gets the total number of acknowledged ranks.
tautline_result tautline_comm_acknowledge_failed(struct tautline_endpoint *endpoint,
                                                 tautline_comm comm,
                                                 size_t count,
                                                 size_t *acknowledged,
                                                 struct tautline_error *error);

// Replaces `flag` with the bitwise AND of all live ranks' flags. All ranks get the same flag and
// result. The result is `TAUTLINE_ERROR_RANK_FAILED` if some rank had not acknowledged a failure,
// and the flag is valid even then.
tautline_result tautline_comm_agree(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    uint64_t *flag,
                                    struct tautline_error *error);

// Starts a `tautline_comm_agree`, whose buffer is the flag. It cannot be cancelled.
tautline_result tautline_comm_iagree(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     uint64_t *flag,
                                     tautline_request *request,
                                     struct tautline_error *error);

// Makes a communicator of the surviving ranks. All survivors call it, and get the same
// communicator.
tautline_result tautline_comm_shrink(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     tautline_comm *made,
                                     struct tautline_error *error);

// Gives the number of earlier processes that held this rank. If it is above 0, this process is a
// replacement, and its world is revoked.
tautline_result tautline_endpoint_incarnation(struct tautline_endpoint *endpoint,
                                              uint32_t *incarnation,
                                              struct tautline_error *error);

// Waits until a rank of the job has a process that is not known to be gone, or gives
// `TAUTLINE_PENDING`.
tautline_result tautline_endpoint_wait_replacement(struct tautline_endpoint *endpoint,
                                                   size_t rank,
                                                   int64_t timeout_ns,
                                                   uint32_t *incarnation,
                                                   struct tautline_error *error);

// Makes a communicator of the whole job, in which each dead rank has been replaced. All survivors
// and replacements call it. The timeout limits the wait for replacements.
tautline_result tautline_endpoint_repair(struct tautline_endpoint *endpoint,
                                         int64_t timeout_ns,
                                         tautline_comm *made,
                                         struct tautline_error *error);

// Makes a redirecting communicator of these ranks of the job. If a receiver dies, its unmatched
// sends wait up to `patience_ns` for its replacement, and are sent again to that. Each member and
// each replacement calls this with the same name and ranks. The call does not wait for the others.
tautline_result tautline_endpoint_create_redirecting(struct tautline_endpoint *endpoint,
                                                     uint16_t name,
                                                     const size_t *ranks,
                                                     size_t count,
                                                     int64_t patience_ns,
                                                     tautline_comm *made,
                                                     struct tautline_error *error);

// Reads the counters of the process that has this rank.
tautline_result tautline_comm_counters(struct tautline_endpoint *endpoint,
                                       tautline_comm comm,
                                       size_t rank,
                                       struct tautline_counters *counters,
                                       struct tautline_error *error);

// Describes the link to a rank, or gives `TAUTLINE_PENDING` if none is up. A rank never has a link
// to itself.
tautline_result tautline_comm_path(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t rank,
                                   struct tautline_path *path,
                                   struct tautline_error *error);

// Lists up to `capacity` sends that have not completed. `count` gets their full number.
tautline_result tautline_endpoint_pending_sends(struct tautline_endpoint *endpoint,
                                                struct tautline_pending_send *sends,
                                                size_t capacity,
                                                size_t *count,
                                                struct tautline_error *error);

// Moves an endpoint into a handle that any thread may use. The endpoint must have no request,
// taken message, queue or export. Its other handles stay valid. It then counts as closed, and must
// still be freed. `flags` is 0 or `TAUTLINE_FLAG_NO_THREAD`. If a thread or a descriptor cannot be
// created, this gives `TAUTLINE_ERROR_LOCAL`, and the endpoint has left its job.
tautline_result tautline_endpoint_share(struct tautline_endpoint *endpoint,
                                        uint32_t flags,
                                        struct tautline_shared **shared,
                                        struct tautline_error *error);

// As `tautline_comm_isend`. One thread's operations start in the order of its calls.
tautline_result tautline_shared_isend(struct tautline_shared *shared,
                                      tautline_comm comm,
                                      size_t to,
                                      uint64_t tag,
                                      const void *data,
                                      size_t bytes,
                                      uint32_t flags,
                                      tautline_operation *operation,
                                      struct tautline_error *error);

// As `tautline_comm_irecv`. An interrupted receive from any source ends with the failure that
// interrupted it.
tautline_result tautline_shared_irecv(struct tautline_shared *shared,
                                      tautline_comm comm,
                                      size_t from,
                                      uint64_t tag,
                                      void *into,
                                      size_t capacity,
                                      uint32_t flags,
                                      tautline_operation *operation,
                                      struct tautline_error *error);

// As `tautline_comm_icollective`.
tautline_result tautline_shared_icollective(struct tautline_shared *shared,
                                            tautline_comm comm,
                                            const struct tautline_collective *collective,
                                            tautline_operation *operation,
                                            struct tautline_error *error);

// Runs `callback` on the thread that drives the endpoint. The callback's result and error become
// the operation's. If it returns `TAUTLINE_PENDING`, it is called again whenever anything may have
// changed. While it blocks, no other operation starts or ends.
tautline_result tautline_shared_call(struct tautline_shared *shared,
                                     tautline_shared_callback callback,
                                     void *context,
                                     tautline_operation *operation,
                                     struct tautline_error *error);

// Waits for an operation and returns its outcome, or gives `TAUTLINE_PENDING`. After the outcome,
// the handle is stale and the buffers may be reused. If several threads wait, only one gets the
// outcome.
tautline_result tautline_operation_wait(struct tautline_shared *shared,
                                        tautline_operation operation,
                                        int64_t timeout_ns,
                                        struct tautline_status *status,
                                        struct tautline_error *error);

// As `tautline_request_cancel`.
tautline_result tautline_operation_cancel(struct tautline_shared *shared,
                                          tautline_operation operation,
                                          struct tautline_error *error);

// Waits until it is worth trying again after `TAUTLINE_ERROR_RETRY`, or gives `TAUTLINE_PENDING`.
tautline_result tautline_shared_wait_room(struct tautline_shared *shared,
                                          int64_t timeout_ns,
                                          struct tautline_error *error);

// Drives a handle that has no progress thread. It starts the submitted operations, and makes
// progress. If `idle` is true, the caller may check its operations and then sleep on the
// descriptor. Once any thread has closed the handle, the descriptor stays readable and this gives
// `TAUTLINE_ERROR_CLOSED`.
tautline_result tautline_shared_turn(struct tautline_shared *shared,
                                     bool *idle,
                                     struct tautline_error *error);

// Makes the descriptor for `tautline_shared_turn`. The caller closes it.
tautline_result tautline_shared_descriptor(struct tautline_shared *shared,
                                           int *descriptor,
                                           struct tautline_error *error);

// Closes the endpoint as `tautline_endpoint_close` does. Every operation has ended afterwards, and
// can still be waited for. Regions live until the handle is freed.
tautline_result tautline_shared_close(struct tautline_shared *shared, struct tautline_error *error);

// As `tautline_shared_close`, with a timeout. The timeout also limits a close that another thread
// has begun. If it expires, the error says what was not delivered.
tautline_result tautline_shared_close_within(struct tautline_shared *shared,
                                             int64_t timeout_ns,
                                             struct tautline_error *error);

// Closes a shared handle, ignoring the result, and frees it. No other thread may be using it. Null
// is ignored.
void tautline_shared_free(struct tautline_shared *shared);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAUTLINE_H */
