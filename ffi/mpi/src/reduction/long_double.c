/* Arithmetic on `long double`, which Rust does not have. */
#define LOCAL __attribute__((visibility("hidden")))

_Static_assert(sizeof(long double) == 16, "the predefined datatypes give it 16 bytes");

/* Values may be unaligned. A store through this leaves their padding, where they have any. */
typedef long double value __attribute__((aligned(1), may_alias));

LOCAL void tautline_long_double_add(value *into, const value *other, int subtracts) {
    *into = subtracts ? *into - *other : *into + *other;
}

LOCAL void tautline_long_double_multiply(value *into, const value *other) {
    *into = *into * *other;
}

/* -1, 0 or 1, and 2 if they are unordered. */
LOCAL int tautline_long_double_compare(const value *left, const value *right) {
    return *left < *right ? -1 : *left > *right ? 1 : *left == *right ? 0 : 2;
}
