// The little of cmocka that the kernels' tests use, for builds that cannot link the real one.
#pragma once

#include <stdio.h>
#include <stdlib.h>

struct CMUnitTest {
  const char *name;
  void (*run)(void **state);
};

#define fail_msg(format, ...) \
  (fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__), exit(1))
#define assert_true(claim) ((claim) ? (void)0 : fail_msg("not true: %s", #claim))
#define assert_non_null(pointer) assert_true(pointer)
#define assert_int_equal(a, b) assert_true((a) == (b))
#define skip() fail_msg("%s", "this processor has no kernels")
#define cmocka_unit_test(test) \
  { #test, test }
#define cmocka_run_group_tests(tests, set_up, tear_down) \
  run_tests(tests, sizeof(tests) / sizeof(*(tests)))

static int run_tests(const struct CMUnitTest *tests, size_t count) {
  for (size_t i = 0; i < count; i++) {
    fprintf(stderr, "%s ", tests[i].name);
    tests[i].run(NULL);
  }
  fprintf(stderr, "passed\n");
  return 0;
}
