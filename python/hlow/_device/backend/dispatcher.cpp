// The few kernels that have to be in C++.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "backend.h"

namespace hlow {

// Kernels last as long as their library.
static torch::Library *library(torch::Library::Kind kind, const char *space) {
  return new torch::Library(kind, space, std::nullopt, __FILE__, __LINE__);
}

static torch::Library &aten() {
  static torch::Library *const own = library(torch::Library::IMPL, "aten");
  return *own;
}

static bool is_ordinary(const at::Tensor &tensor) {
  return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.key_set().has(c10::DispatchKey::Python);
}

// PyTorch's own leaves PrivateUse1 out of the dense backends. Module.to() then makes new parameters.
static bool can_take_data(const at::Tensor &self, const at::Tensor &from) {
  return (is_ordinary(self) && is_ordinary(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

static void set_sizes(const at::Tensor &self, c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides,
                      c10::SymInt offset) {
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, std::move(offset));
}

// What a kernel in Python gives has its class already, and could not be made a Parameter.
static at::Tensor alias(const at::Tensor &self) {
  return at::Tensor(self.unsafeGetTensorImpl()->shallow_copy_and_detach(0, true));
}

void register_operators() {
  aten().impl("alias", torch::dispatch(c10::DispatchKey::PrivateUse1, TORCH_FN(alias)));
  for (auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1})
    aten().impl("_has_compatible_shallow_copy_type", torch::dispatch(key, TORCH_FN(can_take_data)));
  library(torch::Library::FRAGMENT, "hlow")
      ->def("_set_sizes(Tensor self, SymInt[] sizes, SymInt[] strides, SymInt offset) -> ()",
            set_sizes);
}

static void decompose(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

void keep_decomposing(const char *name) {
  aten().impl(name, torch::dispatch(c10::DispatchKey::AutogradPrivateUse1,
                                    torch::CppFunction::makeFromBoxedFunction<decompose>()));
}

}  // namespace hlow
