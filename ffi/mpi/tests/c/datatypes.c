/* Datatypes, against C's own sizes and against lists of displacements. */
#include "checks.h"
#include <complex.h>
#include <stddef.h>

static void check_shape(MPI_Datatype type, int bytes, MPI_Aint lower, MPI_Aint extent) {
    int its_bytes;
    MPI_Aint its_lower, its_extent;
    OK(MPI_Type_size(type, &its_bytes));
    OK(MPI_Type_get_extent(type, &its_lower, &its_extent));
    FIGURE("size %d, bounds %ld + %ld", its_bytes, (long)its_lower, (long)its_extent);
    CHECK(its_bytes == bytes && its_lower == lower && its_extent == extent);
    figure[0] = 0;
}

static void predefined_types_match_c(void) {
#define PLAIN_TYPE(name, type) check_shape(name, sizeof(type), 0, sizeof(type))
#define PAIR(name, type) check_shape(name, sizeof(type) + sizeof(int), 0, sizeof(struct { type v; int i; }))
    PLAIN_TYPE(MPI_CHAR, char), PLAIN_TYPE(MPI_SHORT, short), PLAIN_TYPE(MPI_LONG, long);
    PLAIN_TYPE(MPI_WCHAR, wchar_t), PLAIN_TYPE(MPI_C_BOOL, _Bool), PLAIN_TYPE(MPI_AINT, MPI_Aint);
    PLAIN_TYPE(MPI_LONG_DOUBLE, long double), PLAIN_TYPE(MPI_C_DOUBLE_COMPLEX, double complex);
    PAIR(MPI_SHORT_INT, short), PAIR(MPI_2INT, int), PAIR(MPI_LONG_INT, long);
    PAIR(MPI_FLOAT_INT, float), PAIR(MPI_DOUBLE_INT, double), PAIR(MPI_LONG_DOUBLE_INT, long double);
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    OK(MPI_Type_get_name(MPI_UINT16_T, name, &length));
    CHECK(!strcmp(name, "MPI_UINT16_T") && length == 12);
}

/* The displacements, in `int`s, that a datatype stands for. */
struct model { MPI_Datatype type; int count, at[512], extent; };

static struct model random_type(int depth) {
    if (depth == 0) return (struct model){MPI_INT, 1, {0}, 1};
    struct model old = random_type(depth - 1), new = {0};
    int kind = rand() % 5, blocks = 1 + rand() % 3, lengths[3], starts[3], stride = rand() % 7 - 3;
    MPI_Aint bytes[3], lower, extent;
    EACH(i, blocks) {
        lengths[i] = kind < 2 && i ? lengths[0] : 1 + rand() % 2;
        starts[i] = kind == 0 ? i * lengths[0] : kind == 1 ? i * stride : rand() % 7 - 3;
        bytes[i] = starts[i] * old.extent * (MPI_Aint)sizeof(int);
    }
    if (kind == 0) OK(MPI_Type_contiguous(blocks * lengths[0], old.type, &new.type));
    if (kind == 1) OK(MPI_Type_vector(blocks, lengths[0], stride, old.type, &new.type));
    if (kind == 2) OK(MPI_Type_indexed(blocks, lengths, starts, old.type, &new.type));
    if (kind == 3) OK(MPI_Type_create_hindexed(blocks, lengths, bytes, old.type, &new.type));
    if (kind == 4) OK(MPI_Type_create_resized(old.type, -4, (1 + rand() % 5) * 4, &new.type));
    if (kind == 4) blocks = lengths[0] = 1, starts[0] = 0;
    EACH(i, blocks) EACH(j, lengths[i]) EACH(k, old.count) new.at[new.count++] = (starts[i] + j) * old.extent + old.at[k];
    if (depth > 1) OK(MPI_Type_free(&old.type));
    OK(MPI_Type_get_extent(new.type, &lower, &extent));
    new.extent = extent / sizeof(int);
    return new;
}

static void random_types_pick_the_right_values(void) {
    enum { REACH = 1 << 14 };
    int *memory = ints(2 * REACH, -REACH, 1), got[1024];
    EACH(seed, 500) {
        srand(seed);
        FIGURE("seed %d", seed);
        struct model model = random_type(1 + seed % 3);
        int least = REACH, most = -REACH, elements;
        MPI_Aint lower, extent;
        MPI_Status status;
        OK(MPI_Type_commit(&model.type));
        OK(MPI_Sendrecv(memory + REACH, 2, model.type, 0, 0, got, 1024, MPI_INT, 0, 0, world, &status));
        OK(MPI_Get_elements(&status, model.type, &elements));
        CHECK(elements == 2 * model.count && count_of(&status, model.type) == 2);
        EACH(i, model.count) {
            CHECK(got[i] == model.at[i] && got[model.count + i] == model.extent + model.at[i]);
            least = model.at[i] < least ? model.at[i] : least;
            most = model.at[i] > most ? model.at[i] : most;
        }
        OK(MPI_Type_get_true_extent(model.type, &lower, &extent));
        CHECK(lower == 4 * least && extent == 4 * (most + 1 - least));
        OK(MPI_Type_free(&model.type));
    }
}

static void structs_from_the_bottom_and_partly_filled(void) {
    struct item { double x; char tag; } items[2] = {{1.5, 'a'}, {2.5, 'b'}}, got[2] = {{0}};
    MPI_Aint at[2] = {0, offsetof(struct item, tag)};
    MPI_Datatype fields[2] = {MPI_DOUBLE, MPI_CHAR}, relative, absolute, parts[2];
    int ones[3] = {1, 1}, counts[3], combiner, elements, position = 0;
    char packed[64];
    MPI_Status status;
    OK(MPI_Type_create_struct(2, ones, at, fields, &relative));
    check_shape(relative, 9, 0, sizeof(struct item));
    OK(MPI_Get_address(&items[0].x, &at[0]));
    OK(MPI_Get_address(&items[0].tag, &at[1]));
    OK(MPI_Type_create_struct(2, ones, at, fields, &absolute));
    OK(MPI_Type_commit(&relative));
    OK(MPI_Type_commit(&absolute));
    OK(MPI_Pack(MPI_BOTTOM, 1, absolute, packed, sizeof packed, &position, world));
    OK(MPI_Pack(&items[1].x, 1, MPI_DOUBLE, packed, sizeof packed, &position, world));
    OK(MPI_Sendrecv(packed, position, MPI_PACKED, 0, 0, got, 2, relative, 0, 0, world, &status));
    OK(MPI_Get_elements(&status, relative, &elements));
    CHECK(elements == 3 && count_of(&status, relative) == MPI_UNDEFINED);
    CHECK(got[0].tag == 'a' && got[1].x == 2.5 && got[1].tag == 0);
    position = 0;
    OK(MPI_Unpack(packed, sizeof packed, &position, &got[1], 1, relative, world));
    CHECK(position == 9 && got[1].x == 1.5);
    OK(MPI_Status_set_elements(&status, relative, 4));
    CHECK(count_of(&status, relative) == 2);
    OK(MPI_Type_get_envelope(relative, &counts[0], &counts[1], &counts[2], &combiner));
    OK(MPI_Type_get_contents(relative, counts[0], counts[1], counts[2], ones, at, parts));
    CHECK(combiner == MPI_COMBINER_STRUCT && ones[0] == 2 && at[1] == 8 && parts[1] == MPI_CHAR);
}

static void subarrays_and_extremes(void) {
    int sizes[] = {4, 5}, part[] = {2, 3}, starts[] = {1, 2}, *all = ints(20, 0, 1), got[6], bytes;
    MPI_Datatype type, huge;
    MPI_Count wide;
    EACH(fortran, 2) {
        OK(MPI_Type_create_subarray(2, sizes, part, starts, fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C, MPI_INT, &type));
        OK(MPI_Type_commit(&type));
        check_shape(type, 24, 0, 80);
        OK(MPI_Sendrecv(all, 1, type, 0, 0, got, 6, MPI_INT, 0, 0, world, NO_STATUS));
        EACH(i, 6) CHECK(got[i] == (fortran ? 1 + i % 2 + 4 * (2 + i / 2) : 5 * (1 + i / 3) + 2 + i % 3));
    }
    OK(MPI_Type_contiguous(0, MPI_INT, &type));
    check_shape(type, 0, 0, 0);
    OK(MPI_Type_vector(INT32_MAX, 1, 2, MPI_DOUBLE, &huge));
    OK(MPI_Type_size(huge, &bytes));
    OK(MPI_Type_size_x(huge, &wide));
    CHECK(bytes == MPI_UNDEFINED && wide == 8L * INT32_MAX);
    MPI_Count lower;
    OK(MPI_Type_get_extent_x(huge, &lower, &wide));
    CHECK(lower == 0 && wide == 16L * INT32_MAX - 8);
}

/* Wraps a type again and again, until that is refused. The deepest one must still work. */
static void nesting_has_a_limit(void) {
    enum { MOST = 4096 };
    int values[3] = {1, 2, 3}, got[2], *ones = ints(1 << 20, 1, 0), *zeros = ints(1 << 20, 0, 0);
    MPI_Datatype type, outer;
    EACH(duplicates, 2) {
        OK(MPI_Type_vector(2, 1, 2, MPI_INT, &type));
        EACH(level, MOST) {
            int code = duplicates ? MPI_Type_dup(type, &outer) : MPI_Type_contiguous(1, type, &outer);
            FAILS(level + 1 < MOST ? MPI_SUCCESS : MPI_ERR_TYPE, code);
            if (code != MPI_SUCCESS) break;
            OK(MPI_Type_free(&type));
            type = outer;
        }
        OK(MPI_Type_commit(&type));
        OK(MPI_Sendrecv(values, 1, type, 0, 0, got, 2, MPI_INT, 0, 0, world, NO_STATUS));
        CHECK(got[0] == 1 && got[1] == 3);
        OK(MPI_Type_free(&type));
    }
    FAILS(MPI_ERR_TYPE, MPI_Type_create_subarray(1 << 20, ones, ones, zeros, MPI_ORDER_C, MPI_INT, &type));
}

struct padded { double value; char padding[4088]; };

static void assign_sums(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    EACH(i, *count) {
        struct padded *left = (struct padded *)in + i, *right = (struct padded *)inout + i;
        *right = (struct padded){.value = left->value + right->value};
    }
}

/* A single item is one run of data, but the function writes past the end of that. */
static void an_operation_may_assign_whole_items(void) {
    struct padded one = {1, "one"}, sum = {2, "kept"};
    MPI_Datatype type;
    MPI_Op op;
    OK(MPI_Type_create_resized(MPI_DOUBLE, 0, sizeof one, &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_Op_create(assign_sums, 1, &op));
    OK(MPI_Allreduce(&one, &sum, 1, type, op, world));
    CHECK(sum.value == size && !strcmp(sum.padding, "kept"));
    OK(MPI_Reduce_local(&one, &sum, 1, type, op));
    CHECK(sum.value == size + 1 && !strcmp(sum.padding, "kept"));
}

/* On x86 six of its sixteen bytes are padding, which must not carry the stack to other ranks. */
static void a_long_double_sum_leaks_no_stack_bytes(void) {
    static long double left = 1, right = 2, three = 3;
    OK(MPI_Reduce_local(&left, &right, 1, MPI_LONG_DOUBLE, MPI_SUM));
    CHECK(!memcmp(&right, &three, sizeof three));
}

MAIN(ROW(nesting_has_a_limit, 1, PLAIN),
     ROW(an_operation_may_assign_whole_items, 3, PLAIN),
     ROW(a_long_double_sum_leaks_no_stack_bytes, 1, PLAIN),
     ROW(predefined_types_match_c, 1, PLAIN),
     ROW(random_types_pick_the_right_values, 1, PLAIN),
     ROW(structs_from_the_bottom_and_partly_filled, 1, PLAIN),
     ROW(subarrays_and_extremes, 1, PLAIN))
