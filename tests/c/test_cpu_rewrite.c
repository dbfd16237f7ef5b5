// What is left of a program after cpu_rewrite. tests/cpu/test_cpu.py checks the values.
#include <math.h>

#include "ir/attention.h"
#include "passes/passes.h"
#include "target/cpu/cpu.h"
#include "target/cpu/rewrite/rewrite.h"

// This needs setjmp.h, stdarg.h and stddef.h first.
#include <cmocka.h>

#define DIMS(...) shape_of((int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

static Builder *b;

static int set_up(void **state) {
  *state = arena_new();
  b = ir_builder_new(*state);
  return 0;
}

static int tear_down(void **state) {
  arena_free(*state);
  return 0;
}

static Value input(Shape shape) { return ir_argument(b, HLOW_FLOAT32, shape, false); }
static Value weight(Shape shape) { return ir_argument(b, HLOW_FLOAT32, shape, true); }
static Value relu(Value x) { return ir_max(x, ir_like(x, 0)); }

static Value linear(Value x, int64_t features) {
  Value w = weight(SHAPE(size_of(features), ir_dim(x, -1)));
  DotDims dims = {.lhs_contract = AXES(ir_rank(x) - 1), .rhs_contract = AXES(1)};
  return ir_add(ir_dot(x, w, dims), weight(DIMS(features)));
}

static Value convolution_with_norm(Value x, int64_t features) {
  Value w = weight(DIMS(features, ir_dim(x, 1).value, 3, 3));
  Value y = ir_convolution(x, w, (Convolution){.low = DIMS(1, 1), .high = DIMS(1, 1)});
  return ir_add(ir_mul(y, weight(DIMS(features, 1, 1))), weight(DIMS(features, 1, 1)));
}

static Value heads(Value x, int64_t count) {
  Shape shape = SHAPE(ir_dim(x, 0), ir_dim(x, 1), size_of(count), size_div(ir_dim(x, 2), count));
  return ir_swap_dims(ir_reshape(x, shape), 1, 2);
}

// Checks the work that each call of the program does, in order. Reshapes and broadcasts are free.
static void leaves(const Value *results, int count, const char *expected) {
  Module module = {b};
  for (int i = 0; i < count; i++) VEC_PUSH(b->arena, module.results, (Port){results[i]});
  cpu_rewrite(&module);
  if (b->status) fail_msg("%s", hlow_status_message(b->status));
  Text text = {.arena = b->arena};
  Values nodes = ir_live_nodes(&module);
  for (int i = 0; i < nodes.count; i++) {
    Value x = nodes.at[i];
    if (ir_node(x)->frozen || ir_is(x, IR_PARAMETER) || ir_is(x, IR_RESHAPE) ||
        ir_is(x, IR_BROADCAST))
      continue;
    KernelCall call;
    const char *other = ir_is(x, IR_TRANSPOSE) ? "xla_transpose" : "xla";
    text_printf(&text, text.size ? " %s" : "%s", call_read(x, &call) ? kernel_name(&call) : other);
  }
  assert_string_equal(text_string(&text), expected);
}

static void a_gated_block_is_four_calls(void **state) {
  (void)state;
  Value x = input(DIMS(2, 9, 32));
  Value mean = ir_mean_keep(ir_square(x), AXES(2));
  Value y = ir_mul(weight(DIMS(32)), ir_mul(x, ir_rsqrt(ir_offset(mean, 1e-6))));
  Value gate = linear(y, 64);
  Value hidden = ir_mul(ir_mul(gate, ir_logistic(gate)), linear(y, 64));
  leaves(VALUES(ir_add(x, linear(hidden, 32))), "norm product product product");
}

static void spelled_gelu_fuses_through_a_reshape(void **state) {
  (void)state;
  Value x = ir_reshape(linear(input(DIMS(18, 32)), 64), DIMS(2, 9, 64));
  Value inner = ir_add(x, ir_scale(ir_mul(ir_square(x), x), 0.044715));
  Value gate = ir_offset(ir_tanh(ir_scale(inner, sqrt(2 / M_PI))), 1);
  leaves(VALUES(ir_mul(ir_scale(x, 0.5), gate)), "product");
}

static void squeeze_and_excite_needs_no_xla(void **state) {
  (void)state;
  Value x = input(DIMS(1, 64, 128));
  Value y = linear(ir_mean_keep(x, AXES(1)), 64);
  Value ramp = ir_clamp(ir_offset(y, 3), ir_like(y, 0), ir_like(y, 6));
  leaves(VALUES(ir_logistic(linear(ir_div(ramp, ir_like(y, 6)), 128))), "reduce product product");
}

static void a_second_use_stops_fusion(void **state) {
  (void)state;
  Value y = linear(input(DIMS(18, 32)), 64);
  leaves(VALUES(y, relu(ir_flatten(y))), "product xla");
}

static void a_bias_along_rows_is_left_alone(void **state) {
  (void)state;
  leaves(VALUES(ir_add(linear(input(DIMS(32, 32)), 32), weight(DIMS(32, 1)))), "product xla");
}

static void tiny_products_and_other_dtypes_stay_with_xla(void **state) {
  (void)state;
  Value small = input(DIMS(4, 4)), wide = ir_argument(b, HLOW_FLOAT64, DIMS(64, 64), false);
  leaves(VALUES(ir_matmul(small, small), ir_matmul(wide, wide)), "xla xla");
}

static void a_residual_network_changes_layout_only_at_its_ends(void **state) {
  (void)state;
  Window window = ir_unit_window(4);
  window.sizes = window.strides = DIMS(1, 1, 2, 2);
  Value x = relu(convolution_with_norm(input(DIMS(1, 16, 32, 32)), 32));
  x = ir_reduce_window(x, &window, &MAXIMUM);
  x = relu(ir_add(convolution_with_norm(x, 32), x));
  x = ir_concat(VALUES(x, x), 1);
  leaves(VALUES(convolution_with_norm(x, 8)),
         "transpose window window winograd concat window xla_transpose");
}

static void a_decoder_stays_channels_last(void **state) {
  (void)state;
  Value skip = convolution_with_norm(input(DIMS(2, 16, 16, 16)), 16), none = ir_absent(b);
  Value y = ir_layer_norm(ir_reshape(skip, DIMS(2, 4, 1024)), none, none, ir_like(skip, 1e-5), 1);
  y = relu(ir_mul(ir_reshape(y, ir_shape(skip)), weight(DIMS(16, 1, 1))));
  y = ir_resample(y, 2, ir_argument(b, HLOW_INT32, DIMS(32, 2), true), weight(DIMS(32, 2)));
  Value doubled = ir_broadcast(ir_unsqueeze(skip, 3), DIMS(2, 16, 16, 2, 16));
  y = ir_concat(VALUES(y, ir_reshape(doubled, ir_shape(y))), 1);
  y = ir_pad_dim(y, ir_like(y, 0), 2, size_of(0), size_of(1));
  leaves(VALUES(convolution_with_norm(y, 8)),
         "transpose window group_norm resample transpose concat window transpose");
}

static void global_pooling_is_one_call(void **state) {
  (void)state;
  Value y = convolution_with_norm(input(DIMS(1, 16, 16, 16)), 16);
  leaves(VALUES(ir_mean_keep(y, AXES(2, 3))), "transpose window reduce");
}

static void taking_pixels_keeps_the_layout(void **state) {
  (void)state;
  Value y = convolution_with_norm(input(DIMS(1, 16, 16, 16)), 16);
  y = ir_take(y, 2, ir_argument(b, HLOW_INT32, DIMS(21), true));
  // Taking is a gather and a transpose in either layout.
  leaves(VALUES(convolution_with_norm(y, 16)),
         "transpose window xla xla_transpose window transpose");
}

static void constants_are_not_arguments(void **state) {
  (void)state;
  Module module = {b};
  Value x = input(DIMS(8, 32)), w = weight(DIMS(32, 32)), bias = weight(DIMS(32));
  const hlow_tensor stored = {HLOW_FLOAT32, 2, (int64_t[]){32, 32}, .data = (float[32 * 32]){0}};
  VEC_PUSH(b->arena, module.arguments, (Port){x, PORT_INPUT});
  VEC_PUSH(b->arena, module.arguments, (Port){w, PORT_WEIGHT, 0, .data = &stored});
  VEC_PUSH(b->arena, module.arguments, (Port){bias, PORT_WEIGHT, 1});
  VEC_PUSH(b->arena, module.results, (Port){ir_add(ir_matmul(x, w), bias)});
  cpu_rewrite(&module);
  pass_split_preparation(&module);
  Ports entries = cpu_pass_by_address(&module);
  pass_prune_arguments(&module);
  assert_null(b->status);
  assert_int_equal(module.arguments.count, 2);
  assert_int_equal(module.arguments.at[1].kind, PORT_ADDRESSES);
  assert_int_equal(entries.count, 2);
  assert_int_equal(entries.at[0].kind, PORT_PREPARED);
  assert_true(ir_same(entries.at[1].value, bias));
}

static void products_of_weights_are_made_once(void **state) {
  (void)state;
  Value table = relu(linear(weight(DIMS(64, 32)), 32));
  leaves(VALUES(ir_matmul(input(DIMS(9, 64)), table)), "product");
}

static void attention_reads_and_writes_heads_in_place(void **state) {
  (void)state;
  Value qkv = linear(input(DIMS(2, 9, 32)), 96), part[3];
  for (int i = 0; i < 3; i++) part[i] = heads(ir_narrow(qkv, 2, size_of(32L * i), size_of(32)), 4);
  Value y =
      ir_attention(&(Attention){part[0], part[1], part[2], ir_absent(b), ir_like(qkv, 0.3), true});
  leaves(VALUES(linear(ir_reshape(ir_swap_dims(y, 1, 2), DIMS(2, 9, 32)), 32)),
         "product attention product");
}

static void core_aten_attention_is_one_call(void **state) {
  (void)state;
  Value x = heads(input(DIMS(2, 9, 32)), 4);
  Value q = ir_reshape(ir_scale(x, 0.5), DIMS(8, 9, 8));
  Value k = ir_reshape(ir_scale(ir_swap_dims(x, 2, 3), 0.5), DIMS(8, 8, 9));
  Value scores = ir_add(ir_reshape(ir_matmul(q, k), DIMS(2, 4, 9, 9)), input(DIMS(2, 1, 9, 9)));
  Value visible = ir_not(ir_eq(scores, ir_like(x, -INFINITY)));
  Value weights = ir_select(ir_not(ir_reduce_keep(visible, AXES(3), &MAXIMUM)), ir_like(x, 0),
                            ir_softmax(scores, 3, false));
  Value y = ir_matmul(ir_reshape(weights, DIMS(8, 9, 9)), ir_reshape(x, DIMS(8, 9, 8)));
  leaves(VALUES(ir_swap_dims(ir_reshape(y, DIMS(2, 4, 9, 8)), 1, 2)), "attention");
}

static void rotary_embedding_is_one_call(void **state) {
  (void)state;
  Value x = heads(input(DIMS(2, 9, 64)), 4);
  Value first = ir_narrow(x, 3, size_of(0), size_of(8)),
        second = ir_narrow(x, 3, size_of(8), size_of(8));
  Value turned = ir_concat(VALUES(ir_neg(second), first), 3);
  leaves(VALUES(ir_add(ir_mul(x, input(DIMS(9, 16))), ir_mul(turned, input(DIMS(9, 16))))),
         "rotary");
}

static void a_strided_convolution_goes_back_in_kernels(void **state) {
  (void)state;
  Value x = input(DIMS(2, 16, 16, 16)), gradient = input(DIMS(2, 32, 8, 8));
  Axes swapped = AXES(1, 0, 2, 3);
  Convolution to_weights = {swapped, swapped, swapped, .low = DIMS(1, 1),
                            .kernel_dilations = DIMS(2, 2)};
  leaves(VALUES(to_channels_last(ir_convolution(x, gradient, to_weights))),
         "transpose transpose window_gradient");
  Convolution to_input = {.low = DIMS(1, 1), .high = DIMS(1, 1), .input_dilations = DIMS(1, 2)};
  Value flipped = ir_reverse(ir_swap_dims(input(DIMS(32, 16, 3, 3)), 0, 1), AXES(2, 3));
  leaves(VALUES(ir_convolution(gradient, flipped, to_input)),
         "transpose pack window pack window xla xla xla_transpose");
}

static void sums_are_kernels_unless_they_would_write_out_a_broadcast(void **state) {
  (void)state;
  Value x = input(DIMS(2000, 64)), y = input(DIMS(2000, 64));
  leaves(VALUES(ir_reduce(ir_mul(x, y), AXES(0), &SUM)), "reduce reduce");
  leaves(VALUES(ir_reduce(ir_sub(ir_unsqueeze(x, 1), y), AXES(2), &SUM)), "xla xla");
}

static void narrow_weights_are_not_widened(void **state) {
  (void)state;
  DotDims dims = {.lhs_contract = AXES(1), .rhs_contract = AXES(1)};
  Value x = input(DIMS(4, 64)), bytes = ir_argument(b, HLOW_INT8, DIMS(32, 64), false);
  leaves(VALUES(ir_dot(x, ir_mul(ir_convert(bytes, HLOW_FLOAT32), weight(DIMS(32, 1))), dims)),
         "product");
  Value halves = ir_argument(b, HLOW_BFLOAT16, DIMS(32, 64), true);
  KernelCall call;
  assert_true(call_read(call_product(ir_dot(x, ir_convert(halves, HLOW_FLOAT32), dims)), &call));
  assert_string_equal(ir_type_text(call.operands[SLOT_WEIGHTS]), "bfloat16[2, 1, 64, 16]");
}

static Value rounded(Value x) { return ir_convert(ir_convert(x, HLOW_BFLOAT16), HLOW_FLOAT32); }

static void kernels_round_to_bfloat16_themselves(void **state) {
  (void)state;
  Value x = input(DIMS(1, 2, 64)), y = rounded(ir_add(rounded(linear(x, 64)), x));
  y = rounded(ir_rms_norm(y, ir_absent(b), ir_like(x, 1e-5), 1));
  y = ir_convert(linear(rounded(ir_mul(y, weight(DIMS(64)))), 64), HLOW_BFLOAT16);
  Value q = ir_convert(heads(y, 2), HLOW_FLOAT32);
  Value cache = ir_convert(ir_argument(b, HLOW_BFLOAT16, DIMS(1, 2, 9, 32), false), HLOW_FLOAT32);
  y = ir_attention(
      &(Attention){q, cache, cache, ir_absent(b), ir_like(x, 0.3), false, HLOW_BFLOAT16});
  leaves(VALUES(rounded(y)), "product norm product attention");
}

// Checks the work that is left once calls have been joined. A sequence shows its scratch's bytes.
static void joins_to(const Value *results, int count, const char *expected) {
  Module module = {b};
  for (int i = 0; i < count; i++) VEC_PUSH(b->arena, module.results, (Port){results[i]});
  cpu_rewrite(&module);
  cpu_join_calls(&module);
  if (b->status) fail_msg("%s", hlow_status_message(b->status));
  Text text = {.arena = b->arena};
  Values nodes = ir_live_nodes(&module);
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    KernelCall call;
    if (ir_is(*x, IR_CALL))
      text_printf(&text, "sequence(%d) ", (int)ir_node(*x)->types[0]->shape.dims[0].value);
    if (!ir_node(*x)->frozen && call_read(*x, &call)) text_printf(&text, "%s ", kernel_name(&call));
    if (ir_is(*x, IR_SIN)) text_add(&text, "sin ");
  }
  assert_string_equal(text_string(&text), expected);
}

static Value layers(Value x, int count) {
  while (count--) x = linear(x, ir_dim(x, -1).value);
  return x;
}

static void a_chain_of_calls_is_one_with_room_for_two_tensors(void **state) {
  (void)state;
  joins_to(VALUES(layers(input(DIMS(16, 32)), 40)), "sequence(4096) ");
}

static void work_for_xla_ends_a_sequence(void **state) {
  (void)state;
  Value x = ir_sin(layers(ir_sin(layers(input(DIMS(16, 32)), 4)), 2));
  joins_to(VALUES(layers(x, 5)), "sequence(4096) sin product product sin sequence(4096) ");
}

static void a_sequence_holds_only_so_many_temporaries(void **state) {
  (void)state;
  Value x = input(DIMS(40 << 10, 32));  // 5 MiB
  for (int i = 0; i < 14; i++) x = ir_add(linear(x, 32), ir_cos(input(ir_shape(x))));
  joins_to(VALUES(x), "sequence(10485760) sequence(10485760) product ");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_gated_block_is_four_calls),
      TEST(spelled_gelu_fuses_through_a_reshape),
      TEST(squeeze_and_excite_needs_no_xla),
      TEST(a_second_use_stops_fusion),
      TEST(a_bias_along_rows_is_left_alone),
      TEST(tiny_products_and_other_dtypes_stay_with_xla),
      TEST(a_residual_network_changes_layout_only_at_its_ends),
      TEST(a_decoder_stays_channels_last),
      TEST(global_pooling_is_one_call),
      TEST(taking_pixels_keeps_the_layout),
      TEST(constants_are_not_arguments),
      TEST(products_of_weights_are_made_once),
      TEST(attention_reads_and_writes_heads_in_place),
      TEST(core_aten_attention_is_one_call),
      TEST(rotary_embedding_is_one_call),
      TEST(a_strided_convolution_goes_back_in_kernels),
      TEST(sums_are_kernels_unless_they_would_write_out_a_broadcast),
      TEST(narrow_weights_are_not_widened),
      TEST(kernels_round_to_bfloat16_themselves),
      TEST(a_chain_of_calls_is_one_with_room_for_two_tensors),
      TEST(work_for_xla_ends_a_sequence),
      TEST(a_sequence_holds_only_so_many_temporaries),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
