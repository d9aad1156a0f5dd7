/* Arithmetic on `long double`, which Rust does not have. Values may be unaligned. */
#include <string.h>

#define LOCAL __attribute__((visibility("hidden")))

static long double load(const void *from) {
    long double value;
    memcpy(&value, from, sizeof value);
    return value;
}

LOCAL void tautline_long_double_add(void *into, const void *other, int subtracts) {
    long double result = subtracts ? load(into) - load(other) : load(into) + load(other);
    memcpy(into, &result, sizeof result);
}

LOCAL void tautline_long_double_multiply(void *into, const void *other) {
    long double result = load(into) * load(other);
    memcpy(into, &result, sizeof result);
}

/* -1, 0 or 1, and 2 if they are unordered. */
LOCAL int tautline_long_double_compare(const void *left, const void *right) {
    long double a = load(left), b = load(right);
    return a < b ? -1 : a > b ? 1 : a == b ? 0 : 2;
}
