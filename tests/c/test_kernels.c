// The CPU kernels against float64 references, on seeded random shapes, at 1, 2 and 8 threads. Every
// tensor has its own allocation of the exact size, so AddressSanitizer sees any stray access.
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/kernels/kernels.h"

// This needs setjmp.h, stdarg.h and stddef.h first.
#include <cmocka.h>

// ---- Threads, memory and random numbers

static void *run_task(void *task) {
  ((void (*)(void *))task)(NULL);
  return NULL;
}

static bool start_thread(const Pool *pool, void (*task)(void *)) {
  (void)pool;
  pthread_t thread;
  return !pthread_create(&thread, NULL, run_task, (void *)task) && !pthread_detach(thread);
}

static Machine machine;
static uint64_t seed;
static void *allocations[32];
static int allocation_count;

// Runs `trial` on new random numbers each time, with each number of threads in turn.
static void repeat(int count, void (*trial)(void)) {
  if (!isa_detect()) skip();
  for (int i = 0; i < count; i++) {
    machine = (Machine){isa_detect(), {(int[]){1, 2, 8}[i % 3], start_thread}};
    seed = (uint64_t)i;
    trial();
    while (allocation_count) free(allocations[--allocation_count]);
  }
}

static int64_t between(int64_t low, int64_t high) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return low + (int64_t)((seed ^ seed >> 29) * 0xBF58476D1CE4E5B9u >> 33) % (high - low + 1);
}

static bool coin(void) { return between(0, 1); }

// Mostly near the edges of tiles and panels, sometimes zero, and sometimes up to `large`.
static int64_t any_size(int64_t large) {
  int64_t kind = between(0, 19);
  return kind == 0 ? 0 : between(1, kind < 14 ? smaller(large, 35) : large);
}

static float *random_floats(int64_t count) {
  float *data = allocations[allocation_count++] = malloc((size_t)larger(count * 4, 1));
  for (int64_t i = 0; i < count; i++) data[i] = (float)between(-1000000, 1000000) / 1e6f;
  return data;
}

static float *maybe_floats(int64_t count) { return coin() ? random_floats(count) : NULL; }

static void sometimes_spoil(float *data, int64_t count) {
  if (count && between(0, 4) == 0)
    data[between(0, count - 1)] = (float[]){NAN, INFINITY, -INFINITY}[between(0, 2)];
}

static void check(float got, double expected, double tolerance) {
  bool same = isfinite(expected) ? fabs(got - expected) <= tolerance
                                 : got == expected || (isnan(got) && isnan(expected));
  if (!same) fail_msg("got %.9g, expected %.9g within %.3g", got, expected, tolerance);
}

// ---- Epilogues

static double activated(double x, const Epilogue *e) {
  switch (e->activation) {
    case ACTIVATION_CLAMP:
      return isnan(x) ? x : fmin(fmax(x, e->low), e->high);
    case ACTIVATION_GELU:
      return x * erfc(-x / sqrt(2)) / 2;
    case ACTIVATION_GELU_TANH:
      return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_SILU:
      return x / (1 + exp(-x));
    default:
      return x;
  }
}

static Epilogue random_epilogue(int64_t rows, int64_t columns) {
  Epilogue e = {.activation = (Activation)between(0, ACTIVATION_SILU), .low = -0.5f, .high = 2};
  e.bias = maybe_floats(columns);
  e.scale = maybe_floats(columns);
  e.shift = maybe_floats(columns);
  e.residual = maybe_floats(rows * columns);
  e.gate = maybe_floats(rows * columns);
  return e;
}

typedef struct {
  double value, squares;
} Sum;

static void add_term(Sum *sum, double term) {
  sum->value += term;
  if (isfinite(term)) sum->squares += term * term;
}

// Rounding errors add up like a random walk, so they scale with the root of the summed squares.
static void check_sum(const float *out, int64_t at, int64_t column, Sum sum, const Epilogue *e,
                      double relative) {
  double y = sum.value;
  if (e->bias) y += e->bias[column];
  if (e->scale) y *= e->scale[column];
  if (e->shift) y += e->shift[column];
  if (e->residual) y += e->residual[at];
  y = activated(y, e) * (e->gate ? e->gate[at] : 1);
  check(out[at], y, relative * (1 + sqrt(sum.squares)));
}

// ---- Products

// Either order of rows and columns, with gaps, and sometimes one matrix for the whole batch.
static float *random_matrices(int64_t batch, int64_t rows, int64_t columns, bool may_transpose,
                              Matrices *m) {
  int64_t gap = between(0, 2);
  *m = (Matrices){between(0, 3), .row_stride = columns + gap, .column_stride = 1};
  if (may_transpose && coin()) *m = (Matrices){.row_stride = 1, .column_stride = rows + gap};
  int64_t span =
      rows && columns ? (rows - 1) * m->row_stride + (columns - 1) * m->column_stride + 1 : 0;
  m->batch[0].size = batch;
  m->batch[0].stride = between(0, 3) ? span : 0;
  return random_floats(m->offset + larger(batch - 1, 0) * m->batch[0].stride + span);
}

static double element(const float *data, const Matrices *m, int64_t batch, int64_t r, int64_t c) {
  return data[matrix_offset(m, batch) + r * m->row_stride + c * m->column_stride];
}

static float *packed(const Weights *w, int64_t groups) {
  int64_t k = w->sizes[1] * w->sizes[2] * w->sizes[3];
  float *out = random_floats(groups * round_up(w->sizes[0] / groups, PANEL) * k);
  pack_weights(machine.isa, w, groups, out);
  return out;
}

static void product_trial(void) {
  ProductSpec s = {.packed = coin()};
  s.batch = s.packed ? 1 : any_size(3);
  s.m = any_size(between(0, 3) ? 320 : 6);
  s.k = any_size(s.m > 6 ? 1700 : 5000);
  s.n = any_size(100);
  float *left = random_matrices(s.batch, s.m, s.k, true, &s.left);
  float *right = random_matrices(s.batch, s.k, s.n, true, &s.right);
  if (s.batch) sometimes_spoil(left, s.m * s.k);
  Weights w = {
      right + s.right.offset, {s.n, 1, 1, s.k}, {s.right.column_stride, 0, 0, s.right.row_stride}};
  Epilogue e = random_epilogue(s.batch * s.m, s.n);
  float *out = random_floats(s.batch * s.m * s.n);
  assert_true(kernel_product(&machine, &s, left, s.packed ? packed(&w, 1) : right, &e, out));
  for (int64_t at = 0; at < s.batch * s.m * s.n; at++) {
    int64_t b = at / s.n / s.m, r = at / s.n % s.m, c = at % s.n;
    Sum sum = {0};
    for (int64_t k = 0; k < s.k; k++)
      add_term(&sum, element(left, &s.left, b, r, k) * element(right, &s.right, b, k, c));
    check_sum(out, at, c, sum, &e, 3e-6);
  }
}

static void products(void **state) {
  (void)state;
  repeat(600, product_trial);
}

// One running float32 sum of these is off by 1%.
static void long_sum_trial(void) {
  ProductSpec s = {1, 1, 1000000, 1, {.column_stride = 1}, {.row_stride = 0, .column_stride = 1}};
  float *left = random_floats(s.k), one = 1, out;
  for (int64_t k = 0; k < s.k; k++) left[k] = 0.1f;
  assert_true(kernel_product(&machine, &s, left, &one, NULL, &out));
  check(out, 1e5, 1e5 * 1e-4);
}

static void long_sums_stay_accurate(void **state) {
  (void)state;
  repeat(1, long_sum_trial);
}

static void activation_trial(void) {
  const float special[] = {NAN, INFINITY, -INFINITY, 0, 1e-20f, 1e6f, -1e6f, 3e38f, -3e38f};
  ProductSpec s = {1, 1, 1, 40000, {.column_stride = 1}, {.column_stride = 1}};
  float *x = random_floats(s.n), *out = random_floats(s.n), one = 1;
  for (int64_t i = 0; i < s.n; i++) x[i] *= i % 2 ? 8 : 120;
  memcpy(x, special, sizeof special);
  for (Activation a = ACTIVATION_CLAMP; a <= ACTIVATION_SILU; a++) {
    Epilogue e = {.activation = a, .low = 0, .high = INFINITY};
    assert_true(kernel_product(&machine, &s, &one, x, &e, out));
    for (int64_t i = 0; i < s.n; i++) {
      double expected = activated(x[i], &e);
      // Far down GELU's tail, rounding the exponent costs more than 1e-6 of a tiny result.
      check(out[i], expected, 1e-6 * fabs(expected) + 1e-8);
    }
  }
}

static void activations(void **state) {
  (void)state;
  repeat(1, activation_trial);
}

// ---- Convolution and pooling

static WindowAxis random_axis(bool winograd) {
  WindowAxis a = {.input = between(1, 22), .taps = 3, .stride = 1, .dilation = 1};
  if (!winograd) {
    a.taps = between(1, 4);
    a.stride = between(1, 3);
    a.dilation = between(1, 2);
  }
  int64_t most = between(0, 2) ? 3 : 0;
  a.padding = between(-most / 3, most);
  int64_t room = a.input + a.padding + between(0, most) - (a.taps - 1) * a.dilation;
  a.output = room > 0 ? ceil_div(room, a.stride) : 0;
  return a;
}

static Sum window_sum(const WindowSpec *s, const float *input, const float *weights, int64_t at) {
  int64_t feature = at % s->features, pixel = at / s->features;
  int64_t x = pixel % s->x.output, y = pixel / s->x.output % s->y.output;
  int64_t image = pixel / s->x.output / s->y.output;
  bool mixes = s->combination == COMBINE_PRODUCT;
  int64_t depth = mixes ? s->channels / s->groups : 1;
  int64_t first = mixes ? feature / (s->features / s->groups) * depth : feature;
  Sum sum = {s->combination == COMBINE_MAXIMUM ? -INFINITY : 0};
  for (int64_t tap = 0; tap < s->y.taps * s->x.taps; tap++) {
    int64_t i = y * s->y.stride + tap / s->x.taps * s->y.dilation - s->y.padding;
    int64_t j = x * s->x.stride + tap % s->x.taps * s->x.dilation - s->x.padding;
    if (i < 0 || i >= s->y.input || j < 0 || j >= s->x.input) continue;
    for (int64_t c = 0; c < depth; c++) {
      double term = input[((image * s->y.input + i) * s->x.input + j) * s->channels + first + c];
      if (weights) term *= weights[(feature * s->y.taps * s->x.taps + tap) * depth + c];
      if (s->combination != COMBINE_MAXIMUM) {
        add_term(&sum, term);
      } else if (term > sum.value || isnan(term)) {
        sum.value = term;
      }
    }
  }
  return sum;
}

static void check_window(WindowSpec s, bool winograd) {
  s.batch = any_size(2);
  s.y = random_axis(winograd);
  s.x = random_axis(winograd);
  int64_t depth = s.combination == COMBINE_PRODUCT ? s.channels / s.groups : 1;
  int64_t k = s.y.taps * s.x.taps * depth, pixels = s.batch * s.y.output * s.x.output;
  int64_t input_count = s.batch * s.y.input * s.x.input * s.channels;
  float *input = random_floats(input_count), *out = random_floats(pixels * s.features);
  float *weights = s.combination <= COMBINE_DEPTHWISE ? random_floats(s.features * k) : NULL;
  sometimes_spoil(input, input_count);
  Weights w = {weights, {s.features, s.y.taps, s.x.taps, depth}, {k, s.x.taps * depth, depth, 1}};
  const float *given = weights && s.packed ? packed(&w, s.groups) : weights;
  Epilogue e = random_epilogue(pixels, s.features);
  if (winograd) {
    float *transformed = random_floats(round_up(s.features, PANEL) * WINOGRAD_POINTS * s.channels);
    pack_winograd(machine.isa, &w, transformed);
    assert_true(kernel_winograd(&machine, &s, input, given, transformed, &e, out));
  } else {
    assert_true(kernel_window(&machine, &s, input, given, &e, out));
  }
  for (int64_t at = 0; at < pixels * s.features; at++) {
    Sum sum = window_sum(&s, input, weights, at);
    // Winograd's error comes from the whole patch, whose terms have a mean square of 1/9, even
    // where the window lies in the padding. Its transforms have coefficients of up to 1.5^3.
    if (winograd) sum.squares = (double)k / 9;
    check_sum(out, at, at % s.features, sum, &e, winograd ? 1e-5 : 3e-6);
  }
}

static void convolution_trial(void) {
  WindowSpec s = {COMBINE_PRODUCT, .groups = coin() ? 1 : between(2, 3)};
  s.channels = s.groups * any_size(130);
  s.features = s.groups * any_size(40);
  s.packed = coin();
  check_window(s, false);
}

static void channelwise_trial(void) {
  WindowSpec s = {between(COMBINE_DEPTHWISE, COMBINE_SUM), .groups = 1};
  s.channels = s.features = any_size(100);
  s.packed = coin();
  check_window(s, false);
}

static void winograd_trial(void) {
  WindowSpec s = {COMBINE_PRODUCT, .groups = 1, .packed = true};
  s.channels = any_size(300);
  s.features = any_size(40);
  check_window(s, true);
}

static void convolutions(void **state) {
  (void)state;
  repeat(300, convolution_trial);
}

static void depthwise_and_pooling(void **state) {
  (void)state;
  repeat(300, channelwise_trial);
}

static void winograd(void **state) {
  (void)state;
  repeat(150, winograd_trial);
}

// ---- Softmax, attention, norms and rotation

static void softmax(double *x, int64_t count, bool safe) {
  double largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) largest = x[i] > largest || isnan(x[i]) ? x[i] : largest;
  for (int64_t i = 0; i < count; i++) sum += x[i] = exp(x[i] - largest);
  for (int64_t i = 0; i < count; i++) x[i] = safe && largest == -INFINITY ? 0 : x[i] / sum;
}

enum { MAX_KEYS = 900 };

static void check_query(const AttentionSpec *s, const AttentionInputs *in, const float *out,
                        int64_t head, int64_t query) {
  double weights[MAX_KEYS];
  int64_t seen = s->causal ? smaller(query + 1, s->keys) : s->keys;
  for (int64_t key = 0; key < seen; key++) {
    weights[key] = in->bias ? element(in->bias, &s->bias, head, query, key) : 0;
    for (int64_t e = 0; e < s->depth; e++)
      weights[key] +=
          in->scale * element(in->q, &s->q, head, query, e) * element(in->k, &s->k, head, key, e);
  }
  softmax(weights, seen, s->safe);
  for (int64_t f = 0; f < s->value_depth; f++) {
    double expected = 0;
    for (int64_t key = 0; key < seen; key++)
      expected += weights[key] * element(in->v, &s->v, head, key, f);
    check((float)element(out, &s->out, head, query, f), expected, 1e-6);
  }
}

static void attention_trial(void) {
  AttentionSpec s = {any_size(3)};
  s.queries = any_size(160);
  s.keys = any_size(MAX_KEYS);
  s.depth = any_size(70);
  s.value_depth = any_size(70);
  s.causal = coin();
  s.safe = coin();
  s.out = (Matrices){0, {{s.batch, s.value_depth}}, s.batch * s.value_depth, 1};
  AttentionInputs in = {.scale = 0.3f};
  in.q = random_matrices(s.batch, s.queries, s.depth, false, &s.q);
  in.k = random_matrices(s.batch, s.keys, s.depth, true, &s.k);
  in.v = random_matrices(s.batch, s.keys, s.value_depth, true, &s.v);
  if (coin() && s.batch && s.queries) {
    float *bias = random_matrices(s.batch, s.queries, s.keys, false, &s.bias);
    float *row = bias + s.bias.offset + between(0, s.queries - 1) * s.bias.row_stride;
    for (int64_t key = 0; key < s.keys; key++) row[key] = -INFINITY;
    sometimes_spoil(bias, s.queries * s.keys);
    in.bias = bias;
  }
  float *out = random_floats(s.batch * s.queries * s.value_depth);
  assert_true(kernel_attention(&machine, &s, &in, out));
  for (int64_t i = 0; i < s.batch * s.queries; i++)
    check_query(&s, &in, out, i / s.queries, i % s.queries);
}

static void softmax_trial(void) {
  int64_t rows = any_size(50), columns = any_size(MAX_KEYS);
  bool safe = coin();
  float *x = random_floats(rows * columns), *out = random_floats(rows * columns);
  for (int64_t i = 0; i < rows * columns; i++) x[i] = i < columns ? -INFINITY : 4 * x[i];
  sometimes_spoil(x, rows * columns);
  assert_true(kernel_softmax(&machine, rows, columns, safe, x, out));
  for (int64_t r = 0; r < rows; r++) {
    double y[MAX_KEYS];
    for (int64_t c = 0; c < columns; c++) y[c] = x[r * columns + c];
    softmax(y, columns, safe);
    for (int64_t c = 0; c < columns; c++) check(out[r * columns + c], y[c], 1e-6 * y[c]);
  }
}

static void check_norm_row(const RowNorm *norm, const float *x, const float *out) {
  double mean = 0, variance = 0, n = (double)norm->count;
  for (int64_t c = 0; norm->centered && c < norm->count; c++) mean += x[c] / n;
  for (int64_t c = 0; c < norm->count; c++) variance += (x[c] - mean) * (x[c] - mean) / n;
  double deviation = sqrt(variance + norm->epsilon);
  for (int64_t c = 0; c < norm->count; c++) {
    double y = (x[c] - mean) / deviation * (norm->weight ? norm->weight[c] : 1);
    // The mean is rounded to float32, as PyTorch's is.
    check(out[c], y + (norm->bias ? norm->bias[c] : 0), 1e-6 + 1e-7 * fabs(mean) / deviation);
  }
}

static void norm_trial(void) {
  int64_t rows = any_size(50);
  RowNorm norm = {any_size(3000), .epsilon = 1e-5f};
  norm.centered = coin();
  norm.weight = maybe_floats(norm.count);
  norm.bias = maybe_floats(norm.count);
  float *x = random_floats(rows * norm.count), *out = random_floats(rows * norm.count);
  float center = coin() ? 1000 : 0;
  for (int64_t i = 0; i < rows * norm.count; i++) x[i] += center;
  sometimes_spoil(x, rows * norm.count);
  assert_true(kernel_norm(&machine, &norm, rows, x, out));
  for (int64_t r = 0; r < rows; r++)
    check_norm_row(&norm, x + r * norm.count, out + r * norm.count);
}

static void rotary_trial(void) {
  RotarySpec s = {any_size(5)};
  s.rows = any_size(40);
  int64_t half = any_size(70);
  s.columns = 2 * half;
  float *x = random_matrices(s.batch, s.rows, s.columns, false, &s.x);
  float *cos = random_matrices(s.batch, s.rows, s.columns, false, &s.cos);
  float *sin = random_matrices(s.batch, s.rows, s.columns, false, &s.sin);
  float *out = random_floats(s.batch * s.rows * s.columns);
  assert_true(kernel_rotary(&machine, &s, x, cos, sin, out));
  for (int64_t at = 0; at < s.batch * s.rows * s.columns; at++) {
    int64_t b = at / s.columns / s.rows, r = at / s.columns % s.rows, c = at % s.columns;
    double turned = c < half ? -element(x, &s.x, b, r, c + half) : element(x, &s.x, b, r, c - half);
    double straight = element(x, &s.x, b, r, c) * element(cos, &s.cos, b, r, c);
    check(out[at], straight + turned * element(sin, &s.sin, b, r, c), 2e-7);
  }
}

static void rotations(void **state) {
  (void)state;
  repeat(150, rotary_trial);
}

static void attention(void **state) {
  (void)state;
  repeat(300, attention_trial);
}

static void softmax_rows(void **state) {
  (void)state;
  repeat(150, softmax_trial);
}

static void norms(void **state) {
  (void)state;
  repeat(150, norm_trial);
}

// ---- Sharing jobs

enum { TASKS = 37, JOBS = 300, CALLERS = 12 };  // More callers than the board has places.

static void count_task(const void *context, int64_t task, Worker *worker) {
  (void)worker;
  (*(int *const *)context)[task]++;
}

static void *run_jobs(void *counts) {
  Job job = {TASKS, 100, count_task, &counts};
  for (int i = 0; i < JOBS; i++) parallel_run(&(Pool){32, start_thread}, &job);
  return NULL;
}

static void concurrent_jobs_run_each_task_once(void **state) {
  (void)state;
  int counts[CALLERS][TASKS] = {0};
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, run_jobs, counts[i]), 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < CALLERS * TASKS; i++) assert_int_equal(counts[i / TASKS][i % TASKS], JOBS);
}

static bool hold_back(const Pool *pool, void (*task)(void *)) {
  *(void (**)(void *))pool->context = task;
  return true;
}

static void a_busy_pool_holds_nothing_up(void **state) {
  (void)state;
  void (*late)(void *) = NULL;
  int counts[TASKS] = {0}, *context = counts;
  assert_true(parallel_run(&(Pool){2, hold_back, &late}, &(Job){TASKS, 0, count_task, &context}));
  assert_non_null(late);
  late(NULL);
  for (int i = 0; i < TASKS; i++) assert_int_equal(counts[i], 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_busy_pool_holds_nothing_up),
      cmocka_unit_test(products),
      cmocka_unit_test(long_sums_stay_accurate),
      cmocka_unit_test(activations),
      cmocka_unit_test(convolutions),
      cmocka_unit_test(depthwise_and_pooling),
      cmocka_unit_test(winograd),
      cmocka_unit_test(attention),
      cmocka_unit_test(softmax_rows),
      cmocka_unit_test(norms),
      cmocka_unit_test(rotations),
      cmocka_unit_test(concurrent_jobs_run_each_task_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
