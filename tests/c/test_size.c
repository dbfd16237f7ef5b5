// Size formulas: their normal form, their ranges, and their agreement with plain integers.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "arena_fixture.h"
#include "size/layout.h"

static Size bounded(SizePool *pool, const char *name, int64_t min, int64_t max) {
  Size symbol = size_symbol(pool, name);
  size_bound(symbol, (Range){min, max});
  return symbol;
}

static void equal_formulas_are_one(void **arena) {
  SizePool *pool = size_pool_new(*arena);
  Size n = bounded(pool, "n", 0, 16), m = bounded(pool, "m", 1, INT64_MAX);
  Size product = size_mul(size_add(n, 1), size_add(m, 2));
  assert_string_equal(size_text(*arena, product), "n*m + 2*n + m + 2");
  assert_true(size_is(size_div(product, size_add(n, 1)), size_add(m, 2)));
  assert_true(size_is(size_div(size_add(size_mul(n, 4), 3), 4), n));
  assert_true(size_is(size_div(size_add(size_div(m, 2), 1), 3), size_div(size_add(m, 2), 6)));
  assert_true(size_is(size_min(n, 20), n));
  assert_int_equal(size_le(n, m), UNKNOWN);
  assert_int_equal(size_lt(n, size_add(n, m)), YES);
  assert_int_equal(size_eq(n, 17), NO);
}

static void reads_sympy(void **arena) {
  SizePool *pool = size_pool_new(*arena);
  Size s = size_symbol(pool, "s0");
  const char *text = "Add(FloorDiv(Symbol('s0', positive=True), Integer(2)), Integer(-1))";
  assert_true(size_is(size_parse(pool, text), size_sub(size_div(s, 2), 1)));
  assert_true(size_is(size_parse(pool, "2*s0 - 3"), size_sub(size_mul(s, 2), 3)));
  assert_non_null(size_symbol_name(size_parse(pool, "TruncToInt(ToFloat(Symbol('s0')))")));
  assert_non_null(size_symbol_name(size_parse(pool, "Add(Integer(1)")));
}

static bool look_up(void *values, const char *symbol, Size *out) {
  *out = size_of(((int64_t *)values)[*symbol - 'a']);
  return true;
}

static unsigned draw(unsigned *seed, unsigned count) {
  *seed = *seed * 1103515245 + 12345;
  return (*seed >> 16) % count;
}

// Builds one random expression twice: over symbols, and over their values.
static Size random_size(SizePool *pool, unsigned *seed, int depth, int64_t *values, Size *plain) {
  static Size (*const operations[])(Size, Size) = {size_add, size_sub, size_mul, size_min,
                                                   size_max, size_div, size_mod, size_ceil_div};
  if (!depth || !draw(seed, 5)) {
    unsigned leaf = draw(seed, 9);
    *plain = size_of(leaf < 4 ? values[leaf % 2] : (int64_t)leaf - 5);
    return leaf < 4 ? size_symbol(pool, leaf % 2 ? "b" : "a") : *plain;
  }
  Size x, y, a = random_size(pool, seed, depth - 1, values, &x);
  Size b = random_size(pool, seed, depth - 1, values, &y);
  unsigned choice = draw(seed, y.value ? COUNT_OF(operations) : 5);
  *plain = operations[choice](x, y);
  return operations[choice](a, b);
}

static void formulas_agree_with_integers(void **arena) {
  SizePool *pool = size_pool_new(*arena);
  bounded(pool, "a", 0, 9);
  bounded(pool, "b", -3, INT64_MAX);
  for (unsigned seed = 1, trial = 0; trial < 20000; trial++) {
    int64_t values[] = {draw(&seed, 10), 0};
    values[1] = (int64_t)draw(&seed, 12) - 3;
    Size plain, actual, formula = random_size(pool, &seed, 3, values, &plain);
    assert_true(size_substitute(formula, look_up, values, &actual));
    assert_int_equal(actual.value, plain.value);
    assert_true(size_range(formula).min <= plain.value && plain.value <= size_range(formula).max);
  }
}

static void views_regroup_only_dense_runs(void **arena) {
  (void)arena;
  Shape shape = shape_of((int64_t[]){2, 3, 4}, 3), strides = shape_of((int64_t[]){24, 4, 1}, 3),
        out;
  assert_true(layout_reshape(shape, strides, shape_of((int64_t[]){2, 6, 2}, 3), &out));
  assert_int_equal(shape_eq(out, shape_of((int64_t[]){24, 2, 1}, 3)), YES);
  assert_false(layout_reshape(shape, strides, shape_of((int64_t[]){6, 4}, 2), &out));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(equal_formulas_are_one),
      cmocka_unit_test(reads_sympy),
      cmocka_unit_test(formulas_agree_with_integers),
      cmocka_unit_test(views_regroup_only_dense_runs),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
