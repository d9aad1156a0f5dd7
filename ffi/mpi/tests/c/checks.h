/* What the tests of the MPI subset add to the scenarios' frame. */
#include "scenario.h"

#define FAILS(class, call) CHECK(class_of(call) == (class))
#define EACH(i, n) for (int i = 0; i < (n); i++)
#define MAIN(...)                                                \
    int main(int argc, char **argv) {                            \
        static const struct scenario all[] = {__VA_ARGS__, {0}}; \
        return run_scenario(all, argc, argv);                    \
    }

/* More `int`s than any transport sends without waiting for the receive. */
enum { LARGE = 1 << 18 };

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    OK(MPI_Get_count(status, type, &count));
    return count;
}

static inline int *ints(int count, int first, int step) {
    int *values = malloc(count * sizeof *values);
    EACH(i, count) values[i] = first + i * step;
    return values;
}

/* An `int` followed by a gap of the same size. */
static inline MPI_Datatype spaced_int(void) {
    MPI_Datatype type;
    OK(MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type));
    OK(MPI_Type_commit(&type));
    return type;
}
