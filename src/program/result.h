// hlow_result: what a call gives back on the host.
#pragma once

#include "pjrt/runtime.h"

// Takes over `buffer`, even on failure. A number comes from a buffer of rank 0.
Status *result_from_buffer(Buffer *buffer, hlow_kind kind, const hlow_tensor *type,
                           hlow_result **out);
Status *result_copy(const hlow_datum *datum, hlow_result **out);
