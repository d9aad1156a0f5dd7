/* The C API of Tautline. The manual is docs/c-api.md. This file is generated from ffi/src.
 *
 * Results. A call returns TAUTLINE_OK and writes its outputs, or returns another result and writes
 * only `error`, unless it says otherwise. Every `error` and `status` may be null. So may a buffer
 * or an array of length 0.
 *
 * Buffers. Lengths and offsets are in bytes. A buffer given to a request or an operation must stay
 * valid and untouched until that has ended or the endpoint has closed.
 *
 * Timeouts. They are in nanoseconds. 0 only looks, and TAUTLINE_FOREVER waits.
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

// What was waited for has not happened within the timeout. Nothing has changed.
#define TAUTLINE_PENDING 1

// A rank has failed that might have sent to this receive from any source. The request stays open,
// and can be waited for again once the failure is acknowledged.
#define TAUTLINE_INTERRUPTED 2

// A pointer is null or misaligned. Nothing was done.
#define TAUTLINE_ERROR_POINTER 3

// A handle has ended, has been freed, or is of another kind or endpoint. Nothing was done.
#define TAUTLINE_ERROR_STALE 4

// An argument or a setting is wrong. Nothing was done, but a window that is freed is gone.
#define TAUTLINE_ERROR_INVALID 5

// A stated limit was passed. Nothing was done.
#define TAUTLINE_ERROR_LIMIT 6

// Too many requests are open. Nothing was started: finish some and try again.
#define TAUTLINE_ERROR_RETRY 7

// The endpoint has been closed or shared.
#define TAUTLINE_ERROR_CLOSED 8

// A rank that the operation needs is gone.
#define TAUTLINE_ERROR_RANK_FAILED 9

// The communicator has been revoked.
#define TAUTLINE_ERROR_REVOKED 10

// The message was longer than the buffer, which holds its start.
#define TAUTLINE_ERROR_TRUNCATED 11

// The operation was cancelled, and had no effect.
#define TAUTLINE_ERROR_CANCELLED 12

// The operation was given up at its deadline.
#define TAUTLINE_ERROR_TIMED_OUT 13

// The other side gave the message up, or freed its communicator.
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

// Its process ended without closing its endpoint.
#define TAUTLINE_CAUSE_CRASHED 1

// It left in good order.
#define TAUTLINE_CAUSE_DEPARTED 2

// It crashed or departed before any link to it was made.
#define TAUTLINE_CAUSE_VANISHED 3

// The path to it is down, or it has cut this endpoint off.
#define TAUTLINE_CAUSE_UNREACHABLE 4

// It sent something that the protocol forbids.
#define TAUTLINE_CAUSE_PROTOCOL 5

// A caller gave it up.
#define TAUTLINE_CAUSE_EVICTED 6

// This endpoint's own device failed, and the rank may well live.
#define TAUTLINE_CAUSE_LOCAL_FAULT 7

// No receive got the message, or ever will.
#define TAUTLINE_DELIVERY_UNDELIVERED 1

// A receive may have got the message.
#define TAUTLINE_DELIVERY_POSSIBLY 2

// No handle of any kind has this value.
#define TAUTLINE_NONE 0

// The communicator of all ranks that the job started with, on every endpoint.
#define TAUTLINE_WORLD 1

// A timeout that never passes, as does any negative one.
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

// A flag for options: let other hosts reach an endpoint that no launcher has placed.
#define TAUTLINE_FLAG_REACH_NETWORK (1 << 3)

// Two groups have the same processes in the same order.
#define TAUTLINE_LIKENESS_IDENTICAL 1

// They have the same processes in another order.
#define TAUTLINE_LIKENESS_SIMILAR 2

// They do not have the same processes.
#define TAUTLINE_LIKENESS_UNEQUAL 3

// Returns once every rank has called it.
#define TAUTLINE_COLLECTIVE_BARRIER 1

// Copies the root's `output` to every other rank's.
#define TAUTLINE_COLLECTIVE_BROADCAST 2

// Collects every rank's `input` in the root's `output`.
#define TAUTLINE_COLLECTIVE_GATHER 3

// As a gather, into the root's output blocks.
#define TAUTLINE_COLLECTIVE_GATHERV 4

// Deals the root's `input` out in equal blocks.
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

// Combines the inputs, and leaves equal block r of the result with rank r.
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

// A window's updates and locks are made atomic by the CPU.
#define TAUTLINE_DOMAIN_CPU 1

// They are by the target's RDMA card.
#define TAUTLINE_DOMAIN_CARD 2

// They are by the target itself, within any call that it makes on its endpoint.
#define TAUTLINE_DOMAIN_SOFTWARE 3

// A lock that other shared locks may join.
#define TAUTLINE_LOCK_SHARED 1

// A lock for this rank alone.
#define TAUTLINE_LOCK_EXCLUSIVE 2

// No lock: the program knows that nobody holds or wants one that would conflict.
#define TAUTLINE_LOCK_UNCHECKED 3

// A flag for fences: open no further epoch.
#define TAUTLINE_FLAG_LAST_FENCE (1 << 8)

// A flag for flushes: wait only until the buffers are free.
#define TAUTLINE_FLAG_LOCAL_FLUSH (1 << 9)

// A pending send waits for its link, which takes a call by the receiver.
#define TAUTLINE_SEND_CONNECTING 1

// It waits for room on the link.
#define TAUTLINE_SEND_AWAITING_CREDIT 2

// It waits for the receiver's answer.
#define TAUTLINE_SEND_AWAITING_MATCH 3

// Its data is on its way out.
#define TAUTLINE_SEND_TRANSFERRING 4

// It waits for a replacement for its receiver.
#define TAUTLINE_SEND_AWAITING_REPLACEMENT 5

// A flag for sharing: start no progress thread, as the caller will call `tautline_shared_turn`.
#define TAUTLINE_FLAG_NO_THREAD (1 << 10)

// One rank of a job. Thread rule: any thread may use it, but only one at a time. Nothing moves
// unless it is called.
typedef struct tautline_endpoint tautline_endpoint;

// An endpoint that has been shared. Thread rule: any number of threads may use it at once, until
// it is freed.
typedef struct tautline_shared tautline_shared;

// What a call returns: `TAUTLINE_OK`, `TAUTLINE_PENDING`, `TAUTLINE_INTERRUPTED`, or one of the
// `TAUTLINE_ERROR_` values.
typedef int32_t tautline_result;

// A setting, with the name and value that its variable would have. `TAUTLINE_` may be left out.
typedef struct tautline_setting {
  const char *name;
  const char *value;
} tautline_setting;

// How an endpoint is made. Size-tagged.
typedef struct tautline_options {
  size_t struct_bytes;
  // These are applied in order.
  const struct tautline_setting *settings;
  size_t setting_count;
  // What peers must prove that they know. Launchers hand one out; other ways of joining need it.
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

// All that is known about a result other than `TAUTLINE_OK`. Its size never changes.
typedef struct tautline_error {
  // What the call returned.
  tautline_result result;
  // Why `rank` is gone, or 0.
  tautline_cause cause;
  // 0, unless a send had been started.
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

// A run of bytes that is only read.
typedef struct tautline_slice {
  const void *data;
  size_t bytes;
} tautline_slice;

// A communicator. Thread rule: that of its endpoint, or of the shared handle.
typedef uint64_t tautline_comm;

// An operation that is under way. Thread rule: that of its endpoint.
typedef uint64_t tautline_request;

// A message that a probe has taken. Thread rule: that of its endpoint.
typedef uint64_t tautline_message;

// A completion queue. Thread rule: that of its endpoint.
typedef uint64_t tautline_queue;

// How a request in a queue has ended.
typedef struct tautline_completion {
  // What it was pushed with.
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

// An associative reduction of the caller's own. It sets each of `count` elements of `right` to
// that of `left`, which is from lower ranks, combined with it. It runs inside a later call on the
// endpoint, must not use that endpoint, and must return.
typedef void (*tautline_combine)(const void *left, void *right, size_t count, void *context);

// A collective. What its kind does not need stays zero. Size-tagged.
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
  // How long each of the four arrays below is, unless it is null: the communicator's size.
  size_t block_count;
  // The bytes in each rank's block of the input.
  const size_t *input_lengths;
  // The byte at which each starts, or null if they follow one another.
  const size_t *input_offsets;
  const size_t *output_lengths;
  const size_t *output_offsets;
  tautline_combine combine;
  // The size of the elements that `combine` takes.
  size_t element_bytes;
  // For `combine`.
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
  // What that rank has got from `tautline_region_export`.
  const void *key;
  size_t key_bytes;
  // These are taken one after the other, and are together as long as the buffer.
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
  // The world or, for a peer from outside the job, the communicator that was shared with it.
  // `TAUTLINE_NONE` if that has been freed.
  tautline_comm comm;
  // Its rank there. If that is this endpoint's own, the others have given this endpoint up.
  size_t rank;
  // How many earlier processes had held that rank.
  uint32_t incarnation;
  tautline_cause cause;
  // How many failures before this one were dropped, because too many were left uncollected. Each
  // was of a rank that has failed again since, or in a communicator that has been freed.
  size_t dropped_before;
  // The length of `address`, or 0 if the process ended before it joined.
  size_t address_bytes;
  uint8_t address[TAUTLINE_MAX_BLOB_BYTES];
  // The evidence, in UTF-8 with a final NUL.
  char detail[512];
} tautline_failure;

// What has passed between this endpoint and one process. Size-tagged.
typedef struct tautline_counters {
  size_t struct_bytes;
  uint64_t messages_sent;
  uint64_t bytes_sent;
  uint64_t messages_received;
  uint64_t bytes_received;
  // How often the link was found without credit.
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
  // What was refused, if this is not the transport's fastest path.
  char fallback[256];
} tautline_path;

// What holds a send up: one of the `TAUTLINE_SEND_` values.
typedef uint32_t tautline_send_state;

// A send that has not completed.
typedef struct tautline_pending_send {
  // `TAUTLINE_NONE` if it has been freed.
  tautline_comm comm;
  size_t to;
  uint64_t tag;
  size_t bytes;
  tautline_send_state state;
  // For later versions.
  uint32_t reserved;
} tautline_pending_send;

// Something that a shared handle has accepted. Thread rule: any thread, at any time.
typedef uint64_t tautline_operation;

// Work for `tautline_shared_call`. It may make any call on `endpoint` that neither ends it nor
// makes a request, a taken message, a queue or an export. It must return, must not keep
// `endpoint`, and must not wait on, turn, close or free the shared handle.
typedef tautline_result (*tautline_shared_callback)(struct tautline_endpoint *endpoint,
                                                    void *context,
                                                    struct tautline_error *error);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// A result's name, such as "rank failed". The text is never null and lives for ever.
const char *tautline_result_name(tautline_result result);

// The library's version, such as "0.1.0". The text lives for ever.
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

// As `tautline_endpoint_open`, for a process that replaces the one whose address is given. It then
// joins with the latest address of every rank, its own in that one's place.
tautline_result tautline_endpoint_open_replacement(const struct tautline_options *options,
                                                   const void *predecessor,
                                                   size_t predecessor_bytes,
                                                   struct tautline_endpoint **endpoint,
                                                   struct tautline_error *error);

// Makes a job of one, whatever started the process, that can connect and accept.
tautline_result tautline_endpoint_open_alone(const struct tautline_options *options,
                                             struct tautline_endpoint **endpoint,
                                             struct tautline_error *error);

// Writes the blob that others need to reach this endpoint, and its length. It holds no secret. A
// capacity of `TAUTLINE_MAX_BLOB_BYTES` is always enough.
tautline_result tautline_endpoint_address(struct tautline_endpoint *endpoint,
                                          void *blob,
                                          size_t capacity,
                                          size_t *bytes,
                                          struct tautline_error *error);

// Forms a job from every rank's address in rank order, this endpoint's own among them. It does not
// wait for the others. A list of good blobs that is no such job closes the endpoint.
tautline_result tautline_endpoint_join(struct tautline_endpoint *endpoint,
                                       const struct tautline_slice *addresses,
                                       size_t count,
                                       struct tautline_error *error);

// Forms a communicator with the endpoint at `address`, which accepts and is rank 0.
tautline_result tautline_endpoint_connect(struct tautline_endpoint *endpoint,
                                          const void *address,
                                          size_t address_bytes,
                                          int64_t timeout_ns,
                                          tautline_comm *comm,
                                          struct tautline_error *error);

// Forms a communicator with the connector that has waited longest, or gives `TAUTLINE_PENDING`.
tautline_result tautline_endpoint_accept(struct tautline_endpoint *endpoint,
                                         int64_t timeout_ns,
                                         tautline_comm *comm,
                                         struct tautline_error *error);

// Starts a request that ends once a connector is waiting. It accepts nobody itself.
tautline_result tautline_endpoint_watch_incoming(struct tautline_endpoint *endpoint,
                                                 tautline_request *request,
                                                 struct tautline_error *error);

// Takes in what has happened, and moves open requests along. If nothing has happened, it waits up
// to the timeout for something to, and else gives `TAUTLINE_PENDING`. With 0, it only polls,
// and gives `TAUTLINE_OK` either way.
tautline_result tautline_endpoint_progress(struct tautline_endpoint *endpoint,
                                           int64_t timeout_ns,
                                           struct tautline_error *error);

// Makes a descriptor that an event loop can poll for reading. The caller closes it.
tautline_result tautline_endpoint_descriptor(struct tautline_endpoint *endpoint,
                                             int *descriptor,
                                             struct tautline_error *error);

// Prepares for a sleep on the descriptor. Sleep only if `idle` is true; else make progress, look
// at all that you wait for, and arm again. Any other call undoes it, so arm last.
tautline_result tautline_endpoint_arm(struct tautline_endpoint *endpoint,
                                      bool *idle,
                                      struct tautline_error *error);

// Leaves the job in good order. It revokes exports, cancels unmatched receives, and waits for
// sends, however long a live receiver computes, unless the settings have a close timeout.
// Whatever the outcome, no buffer is in use afterwards, regions and windows are gone, and calls
// give `TAUTLINE_ERROR_CLOSED`. So a peer on this host that is stopped in the middle of a write
// delays it until that resumes or dies.
tautline_result tautline_endpoint_close(struct tautline_endpoint *endpoint,
                                        struct tautline_error *error);

// As `tautline_endpoint_close`, with a timeout of the caller's. If that passes, the error says
// what was not delivered.
tautline_result tautline_endpoint_close_within(struct tautline_endpoint *endpoint,
                                               int64_t timeout_ns,
                                               struct tautline_error *error);

// Closes an endpoint if it is open, ignoring the result, and frees it. Null is ignored.
void tautline_endpoint_free(struct tautline_endpoint *endpoint);

// Sends a message, and returns once it will arrive with no further call. A large message, or one
// past the receiver's budget, waits for its receive. `flags` is 0 or `TAUTLINE_FLAG_SYNCHRONOUS`.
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

// As `tautline_comm_isend`, for several runs of bytes that make one message. The array itself is
// free on return.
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

// Sends and receives at once, so that ranks which exchange messages cannot deadlock. `flags` is
// the receive's.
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

// Describes a message that could be received, or gives `TAUTLINE_PENDING`. Unless `message` is
// null, it also takes the message, so that no other receive can get it.
tautline_result tautline_comm_probe(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t from,
                                    uint64_t tag,
                                    uint32_t flags,
                                    int64_t timeout_ns,
                                    struct tautline_status *status,
                                    tautline_message *message,
                                    struct tautline_error *error);

// Starts to receive a message that a probe has taken, and ends its handle.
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

// Waits for a request and returns its outcome, which ends the handle and frees the buffers. After
// `TAUTLINE_PENDING` or `TAUTLINE_INTERRUPTED` it stays open. A timeout of 0 makes this a test.
tautline_result tautline_request_wait(struct tautline_endpoint *endpoint,
                                      tautline_request request,
                                      int64_t timeout_ns,
                                      struct tautline_status *status,
                                      struct tautline_error *error);

// Finds the index of a request for which `tautline_request_wait` would return at once, or gives
// `TAUTLINE_PENDING`. It skips `TAUTLINE_NONE`. It looks at every request: for many, use a queue.
tautline_result tautline_request_wait_any(struct tautline_endpoint *endpoint,
                                          const tautline_request *requests,
                                          size_t count,
                                          int64_t timeout_ns,
                                          size_t *index,
                                          struct tautline_error *error);

// Asks for a request to be undone, in a queue or not. It must still be waited for. If the
// cancellation wins, it ends with `TAUTLINE_ERROR_CANCELLED`.
tautline_result tautline_request_cancel(struct tautline_endpoint *endpoint,
                                        tautline_request request,
                                        struct tautline_error *error);

// Makes a queue, which collects the outcomes of requests at constant cost each.
tautline_result tautline_queue_create(struct tautline_endpoint *endpoint,
                                      tautline_queue *queue,
                                      struct tautline_error *error);

// Gives a request to a queue. Until its outcome comes out there with `value`, its handle serves
// only to cancel it. A receive from any source that is interrupted ends with that failure.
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

// How many requests it holds, ended or not.
tautline_result tautline_queue_size(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    size_t *size,
                                    struct tautline_error *error);

// Frees a queue, which must be empty.
tautline_result tautline_queue_free(struct tautline_endpoint *endpoint,
                                    tautline_queue queue,
                                    struct tautline_error *error);

// This process's rank, from 0.
tautline_result tautline_comm_rank(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t *rank,
                                   struct tautline_error *error);

// How many ranks there are, failed ones included.
tautline_result tautline_comm_size(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t *size,
                                   struct tautline_error *error);

// Makes each later blocking send, receive and collective on it give up with
// `TAUTLINE_ERROR_TIMED_OUT` after this long. A new communicator has `TAUTLINE_FOREVER`.
tautline_result tautline_comm_set_timeout(struct tautline_endpoint *endpoint,
                                          tautline_comm comm,
                                          int64_t timeout_ns,
                                          struct tautline_error *error);

// Makes a communicator of the same ranks, with a message space of its own. Every rank calls it.
tautline_result tautline_comm_duplicate(struct tautline_endpoint *endpoint,
                                        tautline_comm comm,
                                        tautline_comm *made,
                                        struct tautline_error *error);

// Makes a communicator of the ranks that give the same colour, ordered by `key` and then by rank.
// Every rank calls it. One whose colour is negative gets `TAUTLINE_NONE`.
tautline_result tautline_comm_split(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    int64_t colour,
                                    int64_t key,
                                    tautline_comm *made,
                                    struct tautline_error *error);

// Splits it into the ranks that share a host.
tautline_result tautline_comm_split_by_host(struct tautline_endpoint *endpoint,
                                            tautline_comm comm,
                                            int64_t key,
                                            tautline_comm *made,
                                            struct tautline_error *error);

// Makes a communicator of a group. Every rank calls it, and those outside get `TAUTLINE_NONE`.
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

// Frees it on this rank, without waiting for any other. Open requests finish as usual. The world
// cannot be freed.
tautline_result tautline_comm_free(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   struct tautline_error *error);

// Makes the group of a communicator's processes, in rank order.
tautline_result tautline_comm_group(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    tautline_group *made,
                                    struct tautline_error *error);

// How many processes it has.
tautline_result tautline_group_size(struct tautline_endpoint *endpoint,
                                    tautline_group group,
                                    size_t *size,
                                    struct tautline_error *error);

// This process's rank in it, or `TAUTLINE_NO_RANK`.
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

// Makes the group of all other ranks.
tautline_result tautline_group_exclude(struct tautline_endpoint *endpoint,
                                       tautline_group group,
                                       const size_t *ranks,
                                       size_t count,
                                       tautline_group *made,
                                       struct tautline_error *error);

// Makes the group of its members, followed by those that only `other` has.
tautline_result tautline_group_union(struct tautline_endpoint *endpoint,
                                     tautline_group group,
                                     tautline_group other,
                                     tautline_group *made,
                                     struct tautline_error *error);

// Makes the group of its members that `other` has too.
tautline_result tautline_group_intersection(struct tautline_endpoint *endpoint,
                                            tautline_group group,
                                            tautline_group other,
                                            tautline_group *made,
                                            struct tautline_error *error);

// Makes the group of its members that `other` lacks.
tautline_result tautline_group_difference(struct tautline_endpoint *endpoint,
                                          tautline_group group,
                                          tautline_group other,
                                          tautline_group *made,
                                          struct tautline_error *error);

// The rank in `other` of the process that has `rank` here, or `TAUTLINE_NO_RANK`.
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

// Runs a collective. Every rank runs or starts the same ones in the same order. A rank that times
// out or cancels gives up this and all later collectives on the communicator, for every rank.
tautline_result tautline_comm_collective(struct tautline_endpoint *endpoint,
                                         tautline_comm comm,
                                         const struct tautline_collective *collective,
                                         struct tautline_error *error);

// Starts a `tautline_comm_collective`. The struct and its block arrays are free on return.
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

// Allocates zeroed memory that is registered once, so that a card needs no registration or copy
// for buffers anywhere in it. It lives until it is freed or the endpoint is closed.
tautline_result tautline_region_allocate(struct tautline_endpoint *endpoint,
                                         size_t bytes,
                                         void **address,
                                         tautline_region *region,
                                         struct tautline_error *error);

// Opens a region to every rank that is given its key, and writes that blob and its length. `flags`
// is 0 or `TAUTLINE_FLAG_WRITABLE`. Order your own use of the memory with theirs by messages.
tautline_result tautline_region_export(struct tautline_endpoint *endpoint,
                                       tautline_region region,
                                       uint32_t flags,
                                       void *blob,
                                       size_t capacity,
                                       size_t *bytes,
                                       struct tautline_error *error);

// Ends an export. From now on its key gives `TAUTLINE_ERROR_DENIED`, though an RDMA card refuses
// by ending the link. A rank on this host that is stopped in the middle of a put delays this.
tautline_result tautline_region_revoke(struct tautline_endpoint *endpoint,
                                       tautline_region region,
                                       struct tautline_error *error);

// Frees a region that no request or window uses, and ends its export.
tautline_result tautline_region_free(struct tautline_endpoint *endpoint,
                                     tautline_region region,
                                     struct tautline_error *error);

// Starts to write to another rank's export. The request ends once the data is there, and cannot be
// cancelled. The struct and all that it points to are free on return.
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

// Makes each later call on it give up with `TAUTLINE_ERROR_TIMED_OUT` after this long, which
// breaks the window and ends its puts and gets.
tautline_result tautline_window_set_timeout(struct tautline_endpoint *endpoint,
                                            tautline_window window,
                                            int64_t timeout_ns,
                                            struct tautline_error *error);

// Where a rank's memory is in this process, and its length. The address is null if loads and
// stores do not reach it; they always reach this rank's own.
tautline_result tautline_window_memory(struct tautline_endpoint *endpoint,
                                       tautline_window window,
                                       size_t rank,
                                       void **address,
                                       size_t *bytes,
                                       struct tautline_error *error);

// Says what makes its updates and locks atomic.
tautline_result tautline_window_domain(struct tautline_endpoint *endpoint,
                                       tautline_window window,
                                       tautline_domain *domain,
                                       struct tautline_error *error);

// Makes the group of its ranks.
tautline_result tautline_window_group(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      tautline_group *made,
                                      struct tautline_error *error);

// Frees a window, which every rank must do. Whatever the outcome, it is gone and nothing touches
// its memory any more. This never waits for the dead.
tautline_result tautline_window_free(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     struct tautline_error *error);

// Writes to a target, and returns once `data` may be reused. It is there when the epoch ends.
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

// Starts a `tautline_window_put`. `request` may be null: the next flush or the epoch's end frees
// the buffer too, and reports any error.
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

// Combines `operand` into a target's elements, each atomically and in the order of this rank's
// calls. Unless `earlier` is null, it gets the values that were there. `TAUTLINE_OP_NO_OP` needs no
// operand.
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

// Atomically stores `desired` in one element if it has the bits of `expected`. `earlier` gets the
// value that was there.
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

// Exposes this rank's memory to one `tautline_window_start` of each of these ranks.
tautline_result tautline_window_post(struct tautline_endpoint *endpoint,
                                     tautline_window window,
                                     const size_t *origins,
                                     size_t count,
                                     struct tautline_error *error);

// Opens an epoch on these ranks, once each has posted to this one.
tautline_result tautline_window_start(struct tautline_endpoint *endpoint,
                                      tautline_window window,
                                      const size_t *targets,
                                      size_t count,
                                      struct tautline_error *error);

// Ends the epoch that `tautline_window_start` opened.
tautline_result tautline_window_complete(struct tautline_endpoint *endpoint,
                                         tautline_window window,
                                         struct tautline_error *error);

// Ends the exposure, once each origin has completed and all of its data is here.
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

// Waits until the accesses so far to a locked rank or `TAUTLINE_ALL_RANKS` are complete there.
// `flags` is 0 or `TAUTLINE_FLAG_LOCAL_FLUSH`.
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

// Lists up to `capacity` ranks that have not confirmed entering the collective or agreement in
// which this rank is stalled: the oldest that is open here, or else the one that timed out. `count`
// is how many there are, listed or not. A rank that waits in the library is never listed, nor is
// one that is gone. It gives `TAUTLINE_OK` once all have confirmed, or at the timeout.
tautline_result tautline_comm_absent_ranks(struct tautline_endpoint *endpoint,
                                           tautline_comm comm,
                                           int64_t timeout_ns,
                                           size_t *ranks,
                                           size_t capacity,
                                           size_t *count,
                                           struct tautline_error *error);

// Starts a `tautline_comm_absent_ranks`, whose buffer is `flags`. That has a byte for each rank,
// which becomes 1 if the rank is absent and 0 if not.
tautline_result tautline_comm_iabsent_ranks(struct tautline_endpoint *endpoint,
                                            tautline_comm comm,
                                            int64_t timeout_ns,
                                            void *flags,
                                            size_t bytes,
                                            tautline_request *request,
                                            struct tautline_error *error);

// As `tautline_comm_absent_ranks`, for the call on a window that has failed, or for an exposure
// that is open. After a lock, it lists the ranks that hold it, or make no call and so may hold it.
tautline_result tautline_window_absent_ranks(struct tautline_endpoint *endpoint,
                                             tautline_window window,
                                             int64_t timeout_ns,
                                             size_t *ranks,
                                             size_t capacity,
                                             size_t *count,
                                             struct tautline_error *error);

// Gives up a rank that hangs. It fails everywhere and cannot come back. Its process is not killed.
tautline_result tautline_comm_evict(struct tautline_endpoint *endpoint,
                                    tautline_comm comm,
                                    size_t rank,
                                    struct tautline_error *error);

// Ends every open and future operation on it at every rank with `TAUTLINE_ERROR_REVOKED`, except
// agreements and shrinking. One rank calls it, and it does not wait.
tautline_result tautline_comm_revoke(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     struct tautline_error *error);

// Whether this rank knows it to be revoked.
tautline_result tautline_comm_is_revoked(struct tautline_endpoint *endpoint,
                                         tautline_comm comm,
                                         bool *revoked,
                                         struct tautline_error *error);

// Lists up to `capacity` ranks that have failed, in the order in which this one heard of them.
// `count` is how many there are, listed or not.
tautline_result tautline_comm_failed_ranks(struct tautline_endpoint *endpoint,
                                           tautline_comm comm,
                                           size_t *ranks,
                                           size_t capacity,
                                           size_t *count,
                                           struct tautline_error *error);

// Acknowledges the first `count` failed ranks, so that they no longer interrupt receives from any
// source or fail agreements. `acknowledged` is how many are now.
tautline_result tautline_comm_acknowledge_failed(struct tautline_endpoint *endpoint,
                                                 tautline_comm comm,
                                                 size_t count,
                                                 size_t *acknowledged,
                                                 struct tautline_error *error);

// Replaces `flag` with the bitwise AND of all live ranks' flags. All get the same flag and result.
// That is `TAUTLINE_ERROR_RANK_FAILED` if not all had acknowledged a failure; the flag is valid
// then too.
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

// Makes a communicator of the ranks that are left. All of them call it, and get the same one.
tautline_result tautline_comm_shrink(struct tautline_endpoint *endpoint,
                                     tautline_comm comm,
                                     tautline_comm *made,
                                     struct tautline_error *error);

// How many earlier processes held this one's rank. Above 0 it is a replacement, whose world is
// revoked.
tautline_result tautline_endpoint_incarnation(struct tautline_endpoint *endpoint,
                                              uint32_t *incarnation,
                                              struct tautline_error *error);

// Waits until a rank of the job is held by a process that is not known to be gone, or gives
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

// Makes a communicator of these ranks of the job, whose unmatched sends wait up to `patience_ns`
// for a dead receiver's replacement and are repeated there. Each member and each replacement calls
// it with the same name and ranks, and waits for no other.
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

// Describes the link to a rank, or gives `TAUTLINE_PENDING` if none is up. There is never one to
// this rank itself.
tautline_result tautline_comm_path(struct tautline_endpoint *endpoint,
                                   tautline_comm comm,
                                   size_t rank,
                                   struct tautline_path *path,
                                   struct tautline_error *error);

// Lists up to `capacity` sends that have not completed. `count` is how many there are, listed or
// not.
tautline_result tautline_endpoint_pending_sends(struct tautline_endpoint *endpoint,
                                                struct tautline_pending_send *sends,
                                                size_t capacity,
                                                size_t *count,
                                                struct tautline_error *error);

// Moves an endpoint behind a handle that any thread may use. It must have no request, taken
// message, queue or export; its other handles stay good. The endpoint then counts as closed, and
// must still be freed. `flags` is 0 or `TAUTLINE_FLAG_NO_THREAD`. If no thread or descriptor can
// be had, this gives `TAUTLINE_ERROR_LOCAL` and the endpoint has left its job.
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

// As `tautline_comm_irecv`. A receive from any source that is interrupted ends with that failure.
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

// Has the thread that drives the endpoint run `callback`, whose result and error become the
// operation's. If it returns `TAUTLINE_PENDING`, it is called again whenever anything may have
// changed. While it blocks, no other operation starts or ends.
tautline_result tautline_shared_call(struct tautline_shared *shared,
                                     tautline_shared_callback callback,
                                     void *context,
                                     tautline_operation *operation,
                                     struct tautline_error *error);

// Waits for an operation and returns its outcome, which ends the handle and frees the buffers, or
// gives `TAUTLINE_PENDING`. Of several threads that wait for it, one gets the outcome.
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

// Drives a handle that has no progress thread: it starts what has been submitted, and makes
// progress. If `idle` is true, the caller may sleep on the descriptor, after looking at its
// operations. Once any thread has closed the handle, the descriptor stays readable and this gives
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

// As `tautline_shared_close`, with a timeout of the caller's. That also limits a close that another
// thread has begun. If it passes, the error says what was not delivered.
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
