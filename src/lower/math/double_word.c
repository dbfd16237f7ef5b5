// Double-word arithmetic, from Knuth's and Dekker's error-free transformations.
#include "lower/math/double_word.h"

#include "lower/math/elementary.h"

DoubleWord two_sum(Value a, Value b) {
  Value sum = ir_add(a, b), b_taken = ir_sub(sum, a), a_taken = ir_sub(sum, b_taken);
  return (DoubleWord){sum, ir_add(ir_sub(a, a_taken), ir_sub(b, b_taken))};
}

// The first 12 of 24 bits. Veltkamp's splitting would not survive a fused multiply-add.
static Value leading_half(Value x) {
  Value bits = ir_bitcast(x, HLOW_INT32);
  return ir_bitcast(ir_and(bits, ir_int_like(bits, -(1 << 12))), HLOW_FLOAT32);
}

static DoubleWord plus_small(DoubleWord a, Value small) {
  return two_sum(a.high, ir_add(a.low, small));
}

DoubleWord two_product(Value a, Value b) {
  Value a1 = leading_half(a), a2 = ir_sub(a, a1), b1 = leading_half(b), b2 = ir_sub(b, b1);
  DoubleWord middle = two_sum(ir_mul(a1, b2), ir_mul(a2, b1));
  return plus_small(two_sum(ir_mul(a1, b1), middle.high), ir_add(middle.low, ir_mul(a2, b2)));
}

DoubleWord word_of(Value x) { return (DoubleWord){x, ir_full_like(x, 0)}; }

DoubleWord word_of_size(Builder *b, Size size) {
  Size rest = size_mod(size, 1 << 12);
  return two_sum(ir_size(b, HLOW_FLOAT32, size_sub(size, rest)), ir_size(b, HLOW_FLOAT32, rest));
}

DoubleWord word_add(DoubleWord a, DoubleWord b) {
  return plus_small(two_sum(a.high, b.high), ir_add(a.low, b.low));
}

DoubleWord word_sub(DoubleWord a, DoubleWord b) {
  return word_add(a, (DoubleWord){ir_neg(b.high), ir_neg(b.low)});
}

DoubleWord word_mul(DoubleWord a, DoubleWord b) {
  return plus_small(two_product(a.high, b.high),
                    ir_add(ir_mul(a.high, b.low), ir_mul(a.low, b.high)));
}

// Long division, with two digits.
DoubleWord word_div(DoubleWord a, DoubleWord b) {
  Value first = ir_div(a.high, b.high);
  Value second = ir_div(word_sub(a, word_mul(word_of(first), b)).high, b.high);
  return two_sum(first, zero_unless(ir_is_finite(second), second));
}

// One step of Newton's method.
Value word_sqrt(DoubleWord a) {
  Value root = ir_sqrt(a.high);
  Value step = ir_div(word_sub(a, two_product(root, root)).high, ir_add(root, root));
  return ir_add(root, zero_unless(ir_is_finite(step), step));
}

static void add_words(const Value *a, const Value *b, Value *out, const void *context) {
  (void)context;
  DoubleWord sum = word_add((DoubleWord){a[0], a[1]}, (DoubleWord){b[0], b[1]});
  out[0] = sum.high;
  out[1] = sum.low;
}

DoubleWord word_sum(DoubleWord terms, Axes dims) {
  Value zero = ir_like(terms.high, 0);
  Reducer reducer = {2, (Value[]){zero, zero}, add_words};
  Value sums = ir_reduce_many((Value[]){terms.high, terms.low}, dims, &reducer);
  return (DoubleWord){ir_result(sums, 0), ir_result(sums, 1)};
}
