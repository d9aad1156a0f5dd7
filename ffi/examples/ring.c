/* Each rank sends its number to the next. */
#include <stdio.h>
#include <tautline.h>

static tautline_result ring(tautline_endpoint *endpoint, tautline_error *error) {
  size_t rank, size, heard;
  if (tautline_comm_rank(endpoint, TAUTLINE_WORLD, &rank, error) ||
      tautline_comm_size(endpoint, TAUTLINE_WORLD, &size, error) ||
      tautline_comm_sendrecv(endpoint, TAUTLINE_WORLD, (rank + 1) % size, 0, &rank, sizeof rank,
                             TAUTLINE_ANY_SOURCE, 0, &heard, sizeof heard, 0, NULL, error))
    return error->result;
  printf("rank %zu heard from %zu\n", rank, heard);
  return tautline_endpoint_close(endpoint, error);
}

int main(void) {
  tautline_endpoint *endpoint = NULL;
  tautline_error error;
  int failed = tautline_endpoint_init(NULL, &endpoint, &error) || ring(endpoint, &error);
  if (failed) fprintf(stderr, "%s\n", error.message);
  tautline_endpoint_free(endpoint);
  return failed;
}
