// The inner loops for x86-64 with AVX2 and FMA. isa.h says what each one does.
#pragma once

#include "cpu/isa.h"

void avx2_combine(const Strip *strip);
void avx2_dots(const float *x, const float *vectors, int64_t stride, int64_t count,
               const Target *out);
void avx2_pack(const float *source, int64_t k_stride, int64_t column_stride, int64_t count,
               int64_t columns, float *panel);
float avx2_exponentiate(const float *x, float scale, const float *bias, int64_t count, float *out);
void avx2_scale(float *x, float factor, int64_t count);
void avx2_normalize(const RowNorm *norm, const float *x, float *out);
void avx2_rotate(const float *x, const float *cos, const float *sin, int64_t half, float *out);
void avx2_winograd_input(const float *const *pixels, int64_t channels, float *out, int64_t stride);
bool avx2_winograd_output(const float *points, int64_t stride, const Target *out, int64_t height,
                          int64_t width, int64_t line_stride);
