// The short-time Fourier transform and its inverse.
#include "lower/ops/fft.h"

typedef struct {
  Size points, hop, window_length;
  Value window;  // Centred among zeros, to fill a frame.
} Framing;

static Framing framing(Call *c, DType real) {
  Framing f = {arg_size(c, "n_fft"), .window = arg_tensor(c, "window")};
  f.hop = arg_given(c, "hop_length") ? arg_size(c, "hop_length") : size_div(f.points, 4);
  f.window_length = arg_given(c, "win_length") ? arg_size(c, "win_length") : f.points;
  REQUIRE_LE(c, 1, f.hop, "'hop_length' must be positive");
  REQUIRE_LE(c, 1, f.window_length, "'win_length' must be positive");
  REQUIRE_LE(c, f.window_length, f.points, "'win_length' must not exceed 'n_fft'");
  if (!ir_present(f.window)) f.window = ir_full(c->b, real, SHAPE(f.window_length), 1);
  if (shape_eq(ir_shape(f.window), SHAPE(f.window_length)) == NO)
    invalid(c, "the window must be a vector of 'win_length' elements");
  Size spare = size_sub(f.points, f.window_length);
  f.window =
      ir_pad_dim(f.window, ir_like(f.window, 0), 0, size_div(spare, 2), size_ceil_div(spare, 2));
  return f;
}

// Element [i, k] is where point k of frame i lies in the signal.
static Value positions(Call *c, const Framing *f, Size frames) {
  Value starts = ir_mul(ir_range(c->b, HLOW_INT64, frames), ir_size(c->b, HLOW_INT64, f->hop));
  return ir_add(ir_unsqueeze(starts, 1), ir_range(c->b, HLOW_INT64, f->points));
}

static Value windowed(Call *c, const Framing *f, Value frames) {
  return aten(c, "aten.mul.Tensor", ARGS(as_tensor(frames), as_tensor(f->window)));
}

static Value pad_ends(Call *c, Value x, Size amount) {
  const char *mode = arg_given(c, "pad_mode") ? arg_string(c, "pad_mode") : "constant";
  Arg batch = as_tensor(ir_unsqueeze(x, 0));
  return ir_squeeze(
      aten(c, "aten.pad.default", ARGS(batch, as_shape(c, SHAPE(amount, amount)), as_string(mode))),
      0);
}

// X[w, i] = sum over k of window[k] x[i hop + k] exp(-2 pi j w k / n_fft)
static Value stft(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) != 1 && ir_rank(x) != 2) return invalid(c, "the signal needs 1 or 2 dimensions");
  int time = ir_rank(x) - 1;
  Framing f = framing(c, dtype_real(ir_dtype(x)));
  if (arg_bool(c, "center"))
    x = pad_ends(c, x, size_div(f.points, 2));
  else if (arg_bool(c, "align_to_window"))
    x = pad_ends(c, x, size_div(size_sub(f.points, f.window_length), 2));
  REQUIRE_LE(c, f.points, ir_dim(x, time), "'n_fft' must not exceed the length of the signal");
  Size count = size_add(size_div(size_sub(ir_dim(x, time), f.points), f.hop), 1);
  Value frames = windowed(c, &f, ir_take(x, time, positions(c, &f, count)));

  bool is_complex = ir_dtype_in(frames, COMPLEXES);
  bool onesided = arg_given(c, "onesided") ? arg_bool(c, "onesided") : !is_complex;
  if (dtype_widened(ir_dtype(frames)) != ir_dtype(frames))
    return invalid(c, "PyTorch does not transform %s; convert it to float32", ir_type_text(x));
  if (onesided && is_complex) return invalid(c, "a complex signal has no one-sided transform");
  if (!is_complex && !arg_given(c, "return_complex"))
    return invalid(c, "a real signal needs 'return_complex'");
  FftScale scale = arg_bool(c, "normalized") ? BY_ROOT_N : BY_ONE;
  if (failed(c)) return x;
  Value y = onesided ? fft_from_real(frames, AXES(time + 1), scale)
                     : fft_complex(frames, AXES(time + 1), true, scale);
  y = ir_swap_dims(y, -1, -2);
  if (!arg_given(c, "return_complex") || arg_bool(c, "return_complex")) return y;
  return ir_stack(VALUES(ir_real(y), ir_imag(y)), ir_rank(y));
}

// From [frames, points, ...] to [length, ...].
static Value overlap_add(Call *c, const Framing *f, Value frames, Size length) {
  Shape shape = shape_with(shape_drop(ir_shape(frames), AXES(0)), 0, length);
  Value where = positions(c, f, ir_dim(frames, 0));
  return ir_scatter(ir_full(c->b, ir_dtype(frames), shape, 0), AXES(0), &where, frames, ir_add);
}

// Each frame of `spectrum`, which is [..., frames, frequencies], back in time.
static Value frames_of(Call *c, const Framing *f, Value spectrum) {
  Size bins = ir_dim(spectrum, -1);
  bool onesided = arg_given(c, "onesided") ? arg_bool(c, "onesided") : !size_is(bins, f->points);
  REQUIRE_EQ(c, bins, onesided ? size_add(size_div(f->points, 2), 1) : f->points,
             "the number of frequencies does not fit 'n_fft'");
  Axes last = AXES(ir_rank(spectrum) - 1);
  FftScale scale = arg_bool(c, "normalized") ? BY_ROOT_N : BY_N;
  bool to_complex = arg_bool(c, "return_complex");
  if (to_complex ? onesided : ir_dtype_in(f->window, COMPLEXES))
    invalid(c, "a complex signal needs both sides of the spectrum, and 'return_complex'");
  if (failed(c)) return spectrum;
  return to_complex ? fft_complex(spectrum, last, false, scale)
                    : fft_to_real(spectrum, last, f->points, scale);
}

// The overlapping windowed frames, divided by the overlapping squares of the window.
static Value istft(Call *c) {
  Value x = arg_tensor(c, "self");
  if ((ir_rank(x) != 2 && ir_rank(x) != 3) || ir_is_empty(x))
    return invalid(c, "the spectrum needs 2 or 3 dimensions, none of them empty");
  Framing f = framing(c, dtype_real(ir_dtype(x)));
  REQUIRE_LE(c, f.hop, f.window_length, "'hop_length' must not exceed 'win_length'");
  Value frames = windowed(c, &f, frames_of(c, &f, ir_swap_dims(x, -1, -2)));

  Size count = ir_dim(x, -1), covered = size_add(f.points, size_mul(f.hop, size_sub(count, 1)));
  Size start = arg_bool(c, "center") ? size_div(f.points, 2) : size_of(0);
  Size length =
      arg_given(c, "length") ? arg_size(c, "length") : size_sub(covered, size_mul(start, 2));
  REQUIRE_LE(c, 1, length, "the signal would be empty");
  Size kept = size_min(length, size_sub(covered, start));

  Value y = overlap_add(c, &f, ir_rank(x) == 3 ? ir_move_dim(frames, 0, 2) : frames, covered);
  y = ir_narrow(ir_move_dim(y, 0, -1), ir_rank(y) - 1, start, kept);
  Value squares = ir_broadcast(ir_square(f.window), SHAPE(count, f.points));
  Value envelope =
      cast(ir_narrow(overlap_add(c, &f, squares, covered), 0, start, kept), ir_dtype(y));
  Value weight = ir_abs(envelope);
  check(c, ir_not(ir_lt(weight, ir_like(weight, 1e-11))),
        "the overlapping windows add up to zero, so the transform has no inverse");
  return ir_pad_dim(ir_div(y, envelope), ir_like(y, 0), ir_rank(y) - 1, size_of(0),
                    size_sub(length, kept));
}

const Op stft_ops[] = {
    {"aten.stft.default aten.stft.center", stft, .accepts = INEXACT},
    {"aten.istft.default", istft, .accepts = COMPLEXES},
    {0},
};
