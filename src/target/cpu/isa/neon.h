// What loops/vector.h asks for, in NEON.
#pragma once

#include <arm_neon.h>

#include "target/cpu/loops/vector.h"

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
INLINE Vector at_least(Vector x, Vector low) { return vmaxq_f32(x, low); }
INLINE Vector at_most(Vector x, Vector high) { return vminq_f32(x, high); }
INLINE Vector choose(Bits which, Vector a, Vector b) { return vbslq_f32(vcltzq_s32(which), a, b); }

INLINE Vector load_first(const float *from, int64_t count) {
  return (Vector){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0};
}

INLINE void store_first(float *to, Vector x, int64_t count) {
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
}

INLINE Vector load_bfloat16(const void *from) {
  return (Vector)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
}

INLINE Vector load_float16(const void *from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE Vector load_int8(const void *from) {
  uint32_t bytes;
  memcpy(&bytes, from, sizeof bytes);
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes)))));
}

INLINE float sum_of_lanes(Vector x) { return vaddvq_f32(x); }
INLINE float largest_lane(Vector x) { return vmaxvq_f32(x); }

INLINE Vector load_quads(const float *from, int64_t stride) {
  (void)stride;
  return load(from);
}

INLINE Vector zip_low(Vector a, Vector b) { return vzip1q_f32(a, b); }
INLINE Vector zip_high(Vector a, Vector b) { return vzip2q_f32(a, b); }
