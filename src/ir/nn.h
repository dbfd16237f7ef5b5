// The large operations of neural networks, as composites. Operands are float32 or float64, and
// stand in a node in the order of the function's arguments; optional ones may be absent.
#pragma once

#include "ir/ops.h"

extern const Composite GELU, GELU_TANH, SOFTMAX, LAYER_NORM, RMS_NORM, RESAMPLE, RECURRENCE;

Value ir_erf(Value x);
Value ir_erfc(Value x);
Value ir_erfcx(Value x);  // exp(x^2) erfc(x), as plain operations.
Value ir_gelu(Value x);
Value ir_gelu_tanh(Value x);

// With `safe`, a row that is all minus infinity gives zeros and not NaN.
// Attributes: dimension, safe.
Value ir_softmax(Value x, int dim, bool safe);

// Over the last `dims` dimensions, whose shape the optional `weight` and `bias` have. `epsilon` is
// a scalar. Attribute: dims.
Value ir_layer_norm(Value x, Value weight, Value bias, Value epsilon, int dims);
Value ir_rms_norm(Value x, Value weight, Value epsilon, int dims);
bool ir_is_norm(Value x);

// x itself, but computed in full before anything that uses it.
Value ir_rounded(Value x);
bool ir_is_rounded(Value x);  // Whether that made it.

// Along `dim`, output i is the sum over k of weight[i, k] * x[index[i, k]], where an index of -1
// leaves its term out. `index` is int32 and otherwise in range, and x may also hold integers.
// Attribute: dimension.
Value ir_resample(Value x, int dim, Value index, Value weight);

// One direction of an LSTM, or without `cell` of a GRU, with the gates in PyTorch's order.
typedef struct {
  Value from_input;  // [steps, batch, gates * width]: the inputs' projections.
  Value h, cell;     // [batch, width], before the first step.
  Value weights;     // [gates * width, width]
  Value bias;        // Optional.
  bool reverse;
} RecurrentLayer;

typedef enum { RECURRENCE_OUTPUTS, RECURRENCE_H, RECURRENCE_CELL } RecurrenceResult;

// `computed` itself, with a note that it is that result. Attributes: which, reverse.
Value ir_recurrence_result(Value computed, const RecurrentLayer *recurrence,
                           RecurrenceResult which);
RecurrentLayer ir_recurrence_of(Value result);
