/* A call past a limit is refused, and the endpoint goes on working. */
#include "check.h"

static const tautline_setting SETTINGS[] = {{"max_requests", "2"}};
static const tautline_options OPTIONS = {.struct_bytes = sizeof OPTIONS, .settings = SETTINGS,
                                         .setting_count = 1};

int main(void) {
  tautline_request open[3];
  tautline_window window;
  OK(endpoint_init, &OPTIONS, &ep);
  for (int i = 0; i < 2; i++) OK(comm_irecv, ep, WORLD, 0, i, NULL, 0, 0, &open[i]);
  GIVES(ERROR_RETRY, comm_irecv, ep, WORLD, 0, 2, NULL, 0, 0, &open[2]);
  SAYS("2 requests are open");
  for (int i = 0; i < 3; i++) OK(comm_send, ep, WORLD, 0, i, NULL, 0, 0);
  finish(open[0]);
  OK(comm_irecv, ep, WORLD, 0, 2, NULL, 0, 0, &open[2]);
  finish(open[1]);
  finish(open[2]);

  GIVES(ERROR_OUT_OF_MEMORY, window_allocate, ep, WORLD, SIZE_MAX, &window);
  OK(window_allocate, ep, WORLD, 8, &window);
  OK(window_free, ep, window);
  return leave();
}
