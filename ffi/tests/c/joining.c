/* Second endpoints that find each other by address, with the launcher's job as the go-between. */
#include "check.h"

static const tautline_setting SETTINGS[] = {{"eager_limit", "1 KiB"}};
static const tautline_options OPTIONS = {.struct_bytes = sizeof OPTIONS, .settings = SETTINGS,
                                         .setting_count = 1, .secret = "hush", .secret_bytes = 4};

static struct {
  size_t bytes;
  unsigned char blob[TAUTLINE_MAX_BLOB_BYTES];
} addresses[3];

static void exchange(tautline_endpoint *second) {
  OK(endpoint_address, second, addresses[rank].blob, TAUTLINE_MAX_BLOB_BYTES, &addresses[rank].bytes);
  tautline_collective all = {.struct_bytes = sizeof all, .kind = TAUTLINE_COLLECTIVE_ALLGATHER,
                             .flags = TAUTLINE_FLAG_IN_PLACE, .output = addresses,
                             .output_bytes = sizeof addresses};
  OK(comm_collective, ep, WORLD, &all);
}

static void by_blobs(void) {
  tautline_endpoint *second;
  tautline_slice backwards[3];
  tautline_path path = {.struct_bytes = sizeof path};
  tautline_comm comm;
  size_t own;
  OK(endpoint_open, &OPTIONS, &second);
  GIVES(ERROR_INVALID, comm_rank, second, WORLD, &own);
  exchange(second);
  GIVES(ERROR_INVALID, endpoint_join, second, (&(tautline_slice){"junk", 4}), 1);
  for (int i = 0; i < 3; i++) backwards[2 - i] = (tautline_slice){addresses[i].blob, addresses[i].bytes};
  OK(endpoint_join, second, backwards, 3);
  GIVES(ERROR_INVALID, endpoint_join, second, backwards, 3);
  OK(comm_rank, second, WORLD, &own);
  CHECK(own == 2 - rank);
  OK(comm_sendrecv, second, WORLD, (own + 1) % 3, 0, NULL, 0, (own + 2) % 3, 0, NULL, 0, 0, NULL);
  OK(comm_path, second, WORLD, (own + 2) % 3, &path);
  CHECK(path.eager_limit_bytes == 1024);
  OK(comm_duplicate, second, WORLD, &comm);
  GIVES(ERROR_STALE, comm_barrier, ep, comm);
  OK(comm_barrier, second, comm);
  OK(endpoint_close_within, second, FOREVER);
  tautline_endpoint_free(second);

  uint32_t incarnation;
  OK(endpoint_open_replacement, &OPTIONS, addresses[rank].blob, addresses[rank].bytes, &second);
  OK(endpoint_address, second, addresses[0].blob, TAUTLINE_MAX_BLOB_BYTES, &addresses[0].bytes);
  OK(endpoint_join, second, (&(tautline_slice){addresses[0].blob, addresses[0].bytes}), 1);
  OK(endpoint_incarnation, second, &incarnation);
  CHECK(incarnation == 1);
  tautline_endpoint_free(second);
}

static void by_connecting(void) {
  tautline_endpoint *second;
  tautline_comm pair;
  tautline_request request;
  size_t sum = 0, heard;
  OK(endpoint_open_alone, &OPTIONS, &second);
  GIVES(PENDING, endpoint_accept, second, 0, &pair);
  GIVES(PENDING, endpoint_accept, second, MILLISECOND, &pair);
  exchange(second);
  if (rank == 0) {
    OK(endpoint_watch_incoming, second, &request);
    OK(request_wait, second, request, FOREVER, NULL);
    for (int i = 0; i < 2; i++) {
      OK(endpoint_accept, second, i ? FOREVER : 0, &pair);
      OK(comm_recv, second, pair, 1, 0, &heard, sizeof heard, 0, NULL);
      GIVES(ERROR_RANK_FAILED, comm_recv, second, pair, 1, 0, NULL, 0, 0, NULL);
      CHECK(error.cause == TAUTLINE_CAUSE_DEPARTED);
      sum += heard;
    }
    CHECK(sum == 3);
  } else {
    OK(endpoint_connect, second, addresses[0].blob, addresses[0].bytes, FOREVER, &pair);
    OK(comm_send, second, pair, 0, 0, &rank, sizeof rank, TAUTLINE_FLAG_SYNCHRONOUS);
  }
  tautline_endpoint_free(second);
}

int main(void) {
  join();
  by_blobs();
  by_connecting();
  OK(comm_barrier, ep, WORLD);
  return leave();
}
