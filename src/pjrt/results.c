// Holds an executable's results against the types that they will be read as.
#include "pjrt/engine.h"

Status *results_check(const PJRT_Api *api, PJRT_Executable *executable, const hlow_tensor *types,
                      int count) {
  PJRT_ARGS(Executable_OutputElementTypes, elements, .executable = executable);
  TRY(PJRT_CALL(api, Executable_OutputElementTypes, elements));
  PJRT_ARGS(Executable_OutputDimensions, shapes, .executable = executable);
  TRY(PJRT_CALL(api, Executable_OutputDimensions, shapes));
  if (elements.num_output_types != (size_t)count)
    return status_new(HLOW_INVALID, "the module has %zu results, but its signature has %d",
                      elements.num_output_types, count);
  const int64_t *dim = shapes.dims;
  for (int i = 0; i < count; i++) {
    bool same = elements.output_types[i] == element_types[types[i].dtype] &&
                shapes.dim_sizes[i] == (size_t)types[i].rank;
    for (int d = 0; same && d < types[i].rank; d++) same = *dim++ == types[i].shape[d];
    if (!same)
      return status_new(HLOW_INVALID, "the module's result %d is not what its signature says", i);
  }
  return NULL;
}
