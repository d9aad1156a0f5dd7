/* What the test programs share. Each is a job whose ranks print "ok" at their end. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tautline.h>
#include <unistd.h>

#define WORLD TAUTLINE_WORLD
#define FOREVER TAUTLINE_FOREVER
#define MILLISECOND 1000000

static tautline_endpoint *ep;
static size_t rank, size, next, previous;
static __thread tautline_error error;

#define CHECK(condition)                                                                       \
  do {                                                                                         \
    if (!(condition)) {                                                                        \
      fprintf(stderr, "rank %zu: %s:%d: %s (last error: %s)\n", rank, __FILE__, __LINE__,      \
              #condition, error.message);                                                      \
      exit(1);                                                                                 \
    }                                                                                          \
  } while (0)

/* Calls tautline_NAME with a place for the error. */
#define CALL(name, ...) tautline_##name(__VA_ARGS__, &error)
#define OK(...) CHECK(CALL(__VA_ARGS__) == TAUTLINE_OK)
#define GIVES(wanted, ...) \
  CHECK(CALL(__VA_ARGS__) == TAUTLINE_##wanted && error.result == TAUTLINE_##wanted)
#define SAYS(words) CHECK(strstr(error.message, words))

static inline void join(void) {
  OK(endpoint_init, NULL, &ep);
  OK(comm_rank, ep, WORLD, &rank);
  OK(comm_size, ep, WORLD, &size);
  next = (rank + 1) % size;
  previous = (rank + size - 1) % size;
}

static inline int leave(void) {
  if (ep) OK(endpoint_close, ep);
  tautline_endpoint_free(ep);
  ep = NULL;
  puts("ok");
  return 0;
}

static inline void finish(tautline_request request) {
  OK(request_wait, ep, request, FOREVER, NULL);
}

static inline void sleep_on(int descriptor) {
  struct pollfd readable = {descriptor, POLLIN, 0};
  CHECK(poll(&readable, 1, -1) == 1);
}
