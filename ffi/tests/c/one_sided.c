/* Regions, keys and windows, on three ranks. */
#include "check.h"

static void keys(void) {
  unsigned char own[TAUTLINE_MAX_BLOB_BYTES], key[sizeof own];
  void *memory;
  size_t bytes;
  tautline_region region;
  tautline_status status;
  tautline_request request;
  char back[4];
  OK(region_allocate, ep, 64, &memory, &region);
  GIVES(ERROR_INVALID, region_export, ep, region, TAUTLINE_FLAG_WRITABLE, own, 1, &bytes);
  OK(region_export, ep, region, TAUTLINE_FLAG_WRITABLE, own, sizeof own, &bytes);
  GIVES(ERROR_INVALID, region_export, ep, region, 0, key, sizeof key, &bytes);
  OK(comm_sendrecv, ep, WORLD, previous, 0, own, bytes, next, 0, key, sizeof key, 0, &status);

  tautline_range ranges[] = {{8, 2}, {0, 2}};
  tautline_target target = {.struct_bytes = sizeof target, .rank = next, .key = key,
                            .key_bytes = status.bytes, .ranges = ranges, .range_count = 2,
                            .notify_tag = 9, .flags = TAUTLINE_FLAG_NOTIFY};
  OK(comm_iput, ep, WORLD, &target, "abcd", 4, &request);
  finish(request);
  OK(comm_recv, ep, WORLD, previous, 9, NULL, 0, 0, NULL);
  CHECK(!memcmp(memory, "cd\0\0\0\0\0\0ab", 10));
  target.flags = 0;
  OK(comm_iget, ep, WORLD, &target, back, 4, &request);
  finish(request);
  CHECK(!memcmp(back, "abcd", 4));
  OK(comm_barrier, ep, WORLD);

  OK(region_revoke, ep, region);
  OK(comm_barrier, ep, WORLD);
  /* A card ends the link over a revoked key, and the rest needs the link. */
  if (strcmp(getenv("TAUTLINE_TRANSPORT"), "verbs")) {
    OK(comm_iget, ep, WORLD, &target, back, 4, &request);
    GIVES(ERROR_DENIED, request_wait, ep, request, FOREVER, NULL);
  }
  OK(comm_sendrecv, ep, WORLD, next, 1, memory, 2, previous, 1, (char *)memory + 2, 2, 0, NULL);
  CHECK(!memcmp(memory, "cdcd", 4));
  OK(region_free, ep, region);
  GIVES(ERROR_STALE, region_revoke, ep, region);

  /* Closing takes care of this one. */
  OK(region_allocate, ep, 64, &memory, &region);
  OK(region_export, ep, region, 0, own, sizeof own, &bytes);
}

/* The window has four zeroed words on each rank. */
static void epochs(tautline_window window) {
  uint64_t mine = rank + 1, got = 0, zero = 0, *words;
  void *address;
  size_t bytes;
  uint32_t domain;
  tautline_group group;
  tautline_request request;
  OK(window_memory, ep, window, rank, &address, &bytes);
  OK(window_domain, ep, window, &domain);
  CHECK(bytes == 32 && domain >= TAUTLINE_DOMAIN_CPU && domain <= TAUTLINE_DOMAIN_SOFTWARE);
  words = address;
  OK(window_group, ep, window, &group);
  OK(group_size, ep, group, &bytes);
  CHECK(bytes == 3);
  GIVES(ERROR_INVALID, window_put, ep, window, next, 0, &mine, 8);

  OK(window_fence, ep, window, 0);
  OK(window_put, ep, window, next, 0, &mine, 8);
  OK(window_accumulate, ep, window, 0, 8, &mine, NULL, 8, TAUTLINE_TYPE_UINT64, TAUTLINE_OP_SUM);
  OK(window_fence, ep, window, 0);
  OK(window_iget, ep, window, 0, 8, &got, 8, NULL);
  OK(window_fence, ep, window, TAUTLINE_FLAG_LAST_FENCE);
  CHECK(words[0] == previous + 1 && got == 6);

  OK(window_post, ep, window, &previous, 1);
  OK(window_start, ep, window, &next, 1);
  if (rank == 0) GIVES(PENDING, window_test, ep, window);
  OK(comm_barrier, ep, WORLD);
  OK(window_iput, ep, window, next, 16, &mine, 8, &request);
  OK(window_complete, ep, window);
  finish(request);
  OK(window_wait, ep, window);
  CHECK(words[2] == previous + 1);

  OK(window_lock, ep, window, 1, TAUTLINE_LOCK_EXCLUSIVE);
  OK(window_compare_and_swap, ep, window, 1, 24, &zero, &mine, &got, TAUTLINE_TYPE_UINT64);
  OK(window_flush, ep, window, 1, TAUTLINE_FLAG_LOCAL_FLUSH);
  OK(window_unlock, ep, window, 1);
  uint64_t winner = got ? 0 : mine;
  OK(comm_allreduce, ep, WORLD, &winner, 8, TAUTLINE_TYPE_UINT64, TAUTLINE_OP_SUM);
  OK(window_lock, ep, window, TAUTLINE_ALL_RANKS, TAUTLINE_LOCK_SHARED);
  OK(window_accumulate, ep, window, 1, 24, NULL, &got, 8, TAUTLINE_TYPE_UINT64, TAUTLINE_OP_NO_OP);
  CHECK(got == winner);
  OK(window_get, ep, window, next, 0, &got, 8);
  CHECK(got == mine);
  OK(window_flush, ep, window, TAUTLINE_ALL_RANKS, 0);
  OK(window_sync, ep, window);
  OK(window_unlock, ep, window, TAUTLINE_ALL_RANKS);
  OK(window_free, ep, window);
  GIVES(ERROR_STALE, window_sync, ep, window);
}

int main(void) {
  tautline_window window;
  void *memory = calloc(4, 8);
  join();
  keys();
  OK(window_allocate, ep, WORLD, 32, &window);
  epochs(window);
  OK(window_create, ep, WORLD, memory, 32, &window);
  epochs(window);
  free(memory);
  OK(window_allocate, ep, WORLD, 32, &window);
  /* A window that rank 0 has given up would fail a creation that is still under way. */
  OK(comm_barrier, ep, WORLD);
  if (rank == 0) {
    OK(window_set_timeout, ep, window, 1000000);
    GIVES(ERROR_TIMED_OUT, window_fence, ep, window, 0);
  }
  OK(comm_barrier, ep, WORLD);
  return leave();
}
