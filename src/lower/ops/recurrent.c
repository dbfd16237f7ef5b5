// Recurrent layers and their cells. Narrow floats are rounded after each operation, as in PyTorch.
#include "ir/nn.h"
#include "lower/math/elementary.h"
#include "lower/ops/stepwise.h"

typedef enum { RNN_TANH, RNN_RELU, LSTM, GRU } Cell;

// The biases and the LSTM's projection may be absent.
typedef struct {
  Value input, hidden, input_bias, hidden_bias, projection;
} LayerWeights;

typedef struct {
  Value h, c;  // Only an LSTM has `c`.
} State;

static Value sigmoid(Value x) { return cast(ir_logistic(widen(x)), ir_dtype(x)); }
static Value squash(Value x) { return cast(ir_tanh(widen(x)), ir_dtype(x)); }

// The gates lie side by side in the last dimension.
static Value gate(Value gates, int index, Size width) {
  return ir_narrow(gates, ir_rank(gates) - 1, size_mul(width, index), width);
}

typedef struct {
  Value i, f, g, o;
} LstmGates;

static LstmGates lstm_gates(Value gates, Size width) {
  return (LstmGates){gate(gates, 0, width), gate(gates, 1, width), gate(gates, 2, width),
                     gate(gates, 3, width)};
}

static LstmGates activated(Value sums, Size width) {
  LstmGates raw = lstm_gates(sums, width);
  return (LstmGates){sigmoid(raw.i), sigmoid(raw.f), squash(raw.g), sigmoid(raw.o)};
}

// c' = f c + i g and h' = o tanh(c'). Under autocast the state is wider than the gates.
static State lstm_step(LstmGates gates, Value cell) {
  DType dtype = ir_dtype(cell);
  cell = ir_add(ir_mul(cast(gates.f, dtype), cell), cast(ir_mul(gates.i, gates.g), dtype));
  return (State){ir_mul(cast(gates.o, dtype), squash(cell)), cell};
}

typedef struct {
  Value r, z, n;
} GruGates;

// The reset gate r applies after the hidden projection and its bias.
static GruGates gru_gates(Value from_input, Value from_hidden, Size width) {
  Value both = ir_add(from_input, from_hidden);
  Value r = sigmoid(gate(both, 0, width)), z = sigmoid(gate(both, 1, width));
  Value n = squash(ir_add(gate(from_input, 2, width), ir_mul(r, gate(from_hidden, 2, width))));
  return (GruGates){r, z, n};
}

// h' = (h - n) z + n
static Value gru_step(GruGates gates, Value h) {
  Value n = cast(gates.n, ir_dtype(h));
  return ir_add(ir_mul(ir_sub(h, n), cast(gates.z, ir_dtype(h))), n);
}

// `from_input` is the input's projection.
static State step(Call *c, const LayerWeights *w, Value from_input, State state) {
  Cell cell = c->op->variant;
  Value from_hidden = step_linear(c, state.h, w->hidden, w->hidden_bias);
  Value memory = cell == LSTM ? state.c : state.h;
  Size width = ir_dim(memory, -1), gates = size_mul(width, cell == LSTM ? 4 : cell == GRU ? 3 : 1);
  Shape expected = SHAPE(ir_dim(memory, 0), gates);
  if (ir_rank(memory) != 2 || shape_eq(ir_shape(from_input), expected) == NO ||
      shape_eq(ir_shape(from_hidden), expected) == NO)
    invalid(c, "the input, the hidden state and the weights do not fit together");
  if (cell == GRU)
    return (State){gru_step(gru_gates(from_input, from_hidden, width), state.h), state.c};
  Value sum = ir_add(from_hidden, from_input);
  if (cell == RNN_TANH) return (State){squash(sum), state.c};
  if (cell == RNN_RELU) return (State){ir_max(sum, ir_like(sum, 0)), state.c};
  state = lstm_step(activated(sum, width), state.c);
  if (ir_present(w->projection)) state.h = step_linear(c, state.h, w->projection, ir_absent(c->b));
  return state;
}

static bool is_absent_or_float32(Value x) { return !ir_present(x) || ir_dtype(x) == HLOW_FLOAT32; }

// Whether the loop does just what a RecurrentLayer says.
static bool is_plain(Call *c, const LayerWeights *w, const RecurrentLayer *r) {
  const Value all[] = {r->from_input, r->h, r->cell, r->weights, r->bias};
  for (int i = 0; i < COUNT_OF(all); i++)
    if (!is_absent_or_float32(all[i])) return false;
  return !failed(c) && (c->op->variant == LSTM || c->op->variant == GRU) &&
         !ir_present(w->projection) && ir_rank(r->weights) == 2 &&
         (!ir_present(r->bias) || shape_eq(ir_shape(r->bias), SHAPE(ir_dim(r->weights, 0))) == YES);
}

// One direction of one layer over `x`, which is [time, batch, features]. Gives every step's h.
static Value run_layer(Call *c, const LayerWeights *w, Value x, State *state, bool reverse) {
  Size steps = ir_dim(x, 0);
  Value from_input = step_linear(c, x, w->input, w->input_bias);
  Value blank = ir_full(c->b, ir_dtype(state->h), shape_insert(ir_shape(state->h), 0, steps), 0);
  bool has_cell = ir_present(state->c);

  Loop loop = ir_for(steps, (Value[]){blank, state->h, state->c}, 2 + has_cell);
  Value t = loop.index;
  if (reverse) t = ir_sub(ir_size(c->b, HLOW_INT64, size_sub(steps, 1)), t);
  State next = step(c, w, ir_squeeze(ir_dynamic_narrow(from_input, 0, t, size_of(1)), 0),
                    (State){loop.state[1], has_cell ? loop.state[2] : state->c});
  Value written = ir_dynamic_update_dim(loop.state[0], ir_unsqueeze(next.h, 0), 0, t);
  ir_end_for(&loop, (Value[]){written, next.h, next.c});

  RecurrentLayer whole = {from_input, state->h, state->c, w->hidden, w->hidden_bias, reverse};
  Value out[3] = {loop.state[0], loop.state[1], has_cell ? loop.state[2] : state->c};
  if (is_plain(c, w, &whole))
    for (int i = 0; i < 2 + has_cell; i++)
      out[i] = ir_recurrence_result(out[i], &whole, (RecurrenceResult)i);
  *state = (State){out[RECURRENCE_H], out[RECURRENCE_CELL]};
  return out[RECURRENCE_OUTPUTS];
}

static State initial_state(Call *c) {
  Values hx = arg_tensors(c, "hx");
  bool is_lstm = c->op->variant == LSTM;
  if (hx.count == 1 + is_lstm && ir_present(hx.at[0]) && ir_present(hx.at[is_lstm]))
    return (State){hx.at[0], is_lstm ? hx.at[1] : ir_absent(c->b)};
  invalid(c, "the hidden state must be %s", is_lstm ? "two tensors" : "one tensor");
  return (State){ir_poison(c->b), ir_poison(c->b)};
}

static Value one_step(Call *c) {
  LayerWeights w = {arg_tensor(c, "w_ih"), arg_tensor(c, "w_hh"), arg_tensor(c, "b_ih"),
                    arg_tensor(c, "b_hh"), ir_absent(c->b)};
  Value from_input = step_linear(c, arg_tensor(c, "input"), w.input, w.input_bias);
  State next = step(c, &w, from_input, initial_state(c));
  return results(c, (Value[]){next.h, next.c}, 1 + ir_present(next.c));
}

// `params` has the weights of each direction of each layer in turn, and `hx` their states.
static Value layers(Call *c) {
  Value x = arg_tensor(c, "input"), none = ir_absent(c->b);
  Values params = arg_tensors(c, "params");
  State first = initial_state(c);
  bool has_cell = ir_present(first.c), biased = arg_bool(c, "has_biases");
  bool projects = has_cell && size_eq(ir_dim(first.h, 2), ir_dim(first.c, 2)) == NO;
  int directions = 1 + arg_bool(c, "bidirectional"), each = 2 + 2 * biased + projects;
  int count = params.count / each;
  if (!count || params.count % (each * directions) ||
      count / directions != arg_int(c, "num_layers"))
    return invalid(c, "the number of weights does not fit the number of layers");
  if (ir_rank(x) != 3) return invalid(c, "the input needs 3 dimensions");
  REQUIRE_EQ(c, ir_dim(first.h, 0), count, "each layer and direction needs one hidden state");
  if (arg_bool(c, "batch_first")) x = ir_swap_dims(x, 0, 1);
  REQUIRE_LE(c, 1, ir_dim(x, 0), "the sequence must not be empty");

  Value *hs = NEW_ARRAY(c->b->arena, Value, count), *cs = NEW_ARRAY(c->b->arena, Value, count);
  for (int i = 0; i < count && !failed(c);) {
    if (i)
      x = aten(c, "aten.dropout.default",
               ARGS(as_tensor(x), *arg_named(c, "dropout"), *arg_named(c, "train")));
    Value outputs[2];
    for (int reverse = 0; reverse < directions; reverse++, i++) {
      const Value *p = params.at + i * each;
      LayerWeights w = {p[0], p[1], biased ? p[2] : none, biased ? p[3] : none,
                        projects ? p[each - 1] : none};
      State state = {ir_pick(first.h, 0, size_of(i)),
                     has_cell ? ir_pick(first.c, 0, size_of(i)) : none};
      outputs[reverse] = run_layer(c, &w, x, &state, reverse);
      hs[i] = state.h;
      cs[i] = state.c;
    }
    x = ir_concat(outputs, directions, 2);
  }
  if (failed(c)) return x;
  result(c, arg_bool(c, "batch_first") ? ir_swap_dims(x, 0, 1) : x);
  result(c, ir_stack(hs, count, 0));
  return has_cell ? result(c, ir_stack(cs, count, 0)) : no_result(c);
}

// oneDNN's operators take an input, four weights, and the two parts of the state.
static LayerWeights mkldnn_weights(Call *c) {
  enum { MKLDNN_LSTM = 2 };
  if (arg_int(c, "mode") != MKLDNN_LSTM || arg_list(c, "batch_sizes").count)
    unsupported(c, "a oneDNN layer other than an LSTM over sequences of one length");
  Value none = ir_absent(c->b);
  bool biased = arg_bool(c, "has_biases");
  return (LayerWeights){arg_tensor(c, "1"), arg_tensor(c, "2"), biased ? arg_tensor(c, "3") : none,
                        biased ? arg_tensor(c, "4") : none, none};
}

// One direction of one LSTM layer. Its input is time-major whatever `batch_first` says.
static Value mkldnn_layer(Call *c) {
  LayerWeights w = mkldnn_weights(c);
  Value x = arg_tensor(c, "input"), h = arg_tensor(c, "hx_"), cell = arg_tensor(c, "cx_");
  Shape shape = SHAPE(ir_dim(x, 1), arg_size(c, "hidden_size"));
  State state = {ir_reshape(h, shape), ir_reshape(cell, shape)};
  Value y = run_layer(c, &w, x, &state, arg_bool(c, "reverse"));
  Value workspace = ir_full(c->b, HLOW_UINT8, SHAPE(size_of(0)), 0);
  return results(c, VALUES(y, ir_reshape(state.h, ir_shape(h)), ir_reshape(state.c, ir_shape(cell)),
                           workspace));
}

// ---- The cells that autograd uses on an accelerator. A workspace holds what a gradient needs.

static Value with_bias(Call *c, const char *gates, const char *bias) {
  Value sums = arg_tensor(c, gates);
  if (ir_rank(sums) != 2) return invalid(c, "'%s' must be a matrix", gates);
  return arg_given(c, bias) ? ir_add(sums, arg_tensor(c, bias)) : sums;
}

static Value bias_gradient(Call *c, Value gates) {
  return arg_bool(c, "has_bias") ? ir_reduce(gates, AXES(0), &SUM) : ir_absent(c->b);
}

static Value gradient_or_zeros(Call *c, const char *name, Value model) {
  return arg_given(c, name) ? ir_reshape(widen(arg_tensor(c, name)), ir_shape(model))
                            : ir_full_like(model, 0);
}

// The gradient before an activation, given that after it and its result y.
static Value before_sigmoid(Value grad, Value y) { return ir_mul(grad, ir_mul(y, one_minus(y))); }
static Value before_tanh(Value grad, Value y) { return ir_mul(grad, one_minus(ir_square(y))); }

static Value fused_lstm_cell(Call *c) {
  Value cell = arg_tensor(c, "cx");
  Value sums = ir_add(with_bias(c, "input_gates", "input_bias"),
                      with_bias(c, "hidden_gates", "hidden_bias"));
  REQUIRE_EQ(c, ir_dim(sums, 1), size_mul(ir_dim(cell, -1), 4), "an LSTM has four gates");
  LstmGates gates = activated(sums, ir_dim(cell, -1));
  State next = lstm_step(gates, cell);
  return results(c,
                 VALUES(next.h, next.c, ir_concat(VALUES(gates.i, gates.f, gates.g, gates.o), 1)));
}

// Takes the gradient of the new state. Gives that of the gates' sums, and leaves the old cell's.
static Value lstm_step_backward(LstmGates gates, Value old_cell, Value new_cell, State *grad) {
  Value squashed = ir_tanh(new_cell);
  Value dc = ir_add(grad->c, before_tanh(ir_mul(grad->h, gates.o), squashed));
  grad->c = ir_mul(dc, gates.f);
  return ir_concat(VALUES(before_sigmoid(ir_mul(dc, gates.g), gates.i),
                          before_sigmoid(ir_mul(dc, old_cell), gates.f),
                          before_tanh(ir_mul(dc, gates.i), gates.g),
                          before_sigmoid(ir_mul(grad->h, squashed), gates.o)),
                   1);
}

static Value fused_lstm_cell_backward(Call *c) {
  Value cell = arg_tensor(c, "cx");
  State grad = {gradient_or_zeros(c, "grad_hy", cell), gradient_or_zeros(c, "grad_cy", cell)};
  Value sums = lstm_step_backward(lstm_gates(arg_tensor(c, "workspace"), ir_dim(cell, 1)), cell,
                                  arg_tensor(c, "cy"), &grad);
  return results(c, VALUES(sums, grad.c, bias_gradient(c, sums)));
}

static Value fused_gru_cell(Call *c) {
  Value h = arg_tensor(c, "hx"), from_hidden = with_bias(c, "hidden_gates", "hidden_bias");
  Size width = ir_dim(h, -1);
  REQUIRE_EQ(c, ir_dim(from_hidden, 1), size_mul(width, 3), "a GRU has three gates");
  GruGates gates = gru_gates(with_bias(c, "input_gates", "input_bias"), from_hidden, width);
  Value workspace = ir_concat(VALUES(gates.r, gates.z, gates.n, h, gate(from_hidden, 2, width)), 1);
  return results(c, VALUES(gru_step(gates, h), workspace));
}

static Value fused_gru_cell_backward(Call *c) {
  Value grad = arg_tensor(c, "grad_hy"), saved = arg_tensor(c, "workspace");
  Size width = ir_dim(grad, 1);
  Value r = gate(saved, 0, width), z = gate(saved, 1, width), n = gate(saved, 2, width);
  Value dz = before_sigmoid(ir_mul(grad, ir_sub(gate(saved, 3, width), n)), z);
  Value dn = before_tanh(ir_mul(grad, one_minus(z)), n);
  Value dr = before_sigmoid(ir_mul(dn, gate(saved, 4, width)), r);
  Value from_input = ir_concat(VALUES(dr, dz, dn), 1);
  Value from_hidden = ir_concat(VALUES(dr, dz, ir_mul(dn, r)), 1);
  return results(c, VALUES(from_input, from_hidden, ir_mul(grad, z), bias_gradient(c, from_input),
                           bias_gradient(c, from_hidden)));
}

// ---- The gradient of oneDNN's layer, over tensors in the order in which it visits the steps

static Value in_order(Call *c, Value x) {
  return arg_bool(c, "reverse") ? ir_reverse(x, AXES(0)) : x;
}

// The cell before each step, and after the last.
static Value all_cells(Value sums, Value first) {
  Size steps = ir_dim(sums, 0);
  Value blank = ir_broadcast(first, shape_insert(ir_shape(first), 0, size_add(steps, 1)));
  Loop loop = ir_for(steps, &blank, 1);
  State next = lstm_step(activated(ir_take(sums, 0, loop.index), ir_dim(first, 1)),
                         ir_take(loop.state[0], 0, loop.index));
  Value cells =
      ir_dynamic_update_dim(loop.state[0], ir_unsqueeze(next.c, 0), 0, ir_offset(loop.index, 1));
  ir_end_for(&loop, &cells);
  return loop.state[0];
}

// Takes the gradient of the last state. Gives that of all sums, and leaves the first state's.
static Value back_through_time(Value sums, Value cells, Value hidden, Value dy, State *grad) {
  Size steps = ir_dim(sums, 0);
  Loop loop = ir_for(steps, VALUES(ir_full_like(sums, 0), grad->h, grad->c));
  Value t = ir_sub(ir_size(sums.b, HLOW_INT64, size_sub(steps, 1)), loop.index);
  State now = {ir_add(loop.state[1], ir_take(dy, 0, t)), loop.state[2]};
  Value row = lstm_step_backward(activated(ir_take(sums, 0, t), ir_dim(cells, 2)),
                                 ir_take(cells, 0, t), ir_take(cells, 0, ir_offset(t, 1)), &now);
  ir_end_for(&loop, (Value[]){ir_dynamic_update_dim(loop.state[0], ir_unsqueeze(row, 0), 0, t),
                              ir_matmul(row, hidden), now.c});
  *grad = (State){loop.state[1], loop.state[2]};
  return loop.state[0];
}

// The workspace is empty, so the gates are computed again from the outputs. Gradients are float32.
static Value mkldnn_layer_backward(Call *c) {
  c->dtype = c->compute;
  LayerWeights w = mkldnn_weights(c);
  Value x = in_order(c, arg_tensor(c, "input")), y = in_order(c, arg_tensor(c, "output"));
  Value h = arg_tensor(c, "5"), cell = arg_tensor(c, "6");
  Shape shape = SHAPE(ir_dim(y, 1), ir_dim(y, 2));
  Value hs = ir_concat(VALUES(ir_unsqueeze(ir_reshape(h, shape), 0), y), 0);
  hs = ir_narrow(hs, 0, size_of(0), ir_dim(y, 0));
  Value sums =
      ir_add(step_linear(c, x, w.input, w.input_bias), step_linear(c, hs, w.hidden, w.hidden_bias));
  Value first = ir_reshape(cell, shape), dy = in_order(c, gradient_or_zeros(c, "grad_output", y));
  State grad = {gradient_or_zeros(c, "grad_hy", first), gradient_or_zeros(c, "grad_cy", first)};
  Value ds = back_through_time(sums, all_cells(sums, first), w.hidden, dy, &grad);
  DotDims all_steps = {.lhs_contract = AXES(0, 1), .rhs_contract = AXES(0, 1)};
  Value bias = ir_reduce(ds, AXES(0, 1), &SUM);
  return results(c, VALUES(in_order(c, ir_matmul(ds, w.input)), ir_dot(ds, x, all_steps),
                           ir_dot(ds, hs, all_steps), bias, bias, ir_reshape(grad.h, ir_shape(h)),
                           ir_reshape(grad.c, ir_shape(cell))));
}

const Op recurrent_ops[] = {
    {"aten.rnn_tanh.input", layers, .accepts = INEXACT, .variant = RNN_TANH},
    {"aten.rnn_relu.input", layers, .accepts = FLOATS, .variant = RNN_RELU},
    {"aten.lstm.input", layers, .accepts = INEXACT, .variant = LSTM},
    {"aten.gru.input", layers, .accepts = INEXACT, .variant = GRU},
    {"aten.rnn_tanh_cell.default", one_step, .accepts = INEXACT, .variant = RNN_TANH},
    {"aten.rnn_relu_cell.default", one_step, .accepts = FLOATS, .variant = RNN_RELU},
    {"aten.lstm_cell.default", one_step, .accepts = INEXACT, .variant = LSTM},
    {"aten.gru_cell.default", one_step, .accepts = INEXACT, .variant = GRU},
    {"aten.mkldnn_rnn_layer.default", mkldnn_layer, .accepts = FLOATS, .variant = LSTM},
    {"aten.mkldnn_rnn_layer_backward.default", mkldnn_layer_backward, PROMOTE_FIRST, FLOATS,
     "input weight1 weight2 weight3 weight4 hx_ cx_tmp output"},
    {"aten._thnn_fused_lstm_cell.default", fused_lstm_cell, PROMOTE_SAME, FLOATS},
    {"aten._thnn_fused_lstm_cell_backward_impl.default", fused_lstm_cell_backward, PROMOTE_SAME,
     FLOATS},
    {"aten._thnn_fused_gru_cell.default", fused_gru_cell, PROMOTE_SAME, FLOATS},
    {"aten._thnn_fused_gru_cell_backward.default", fused_gru_cell_backward, PROMOTE_SAME, FLOATS},
    {0},
};
