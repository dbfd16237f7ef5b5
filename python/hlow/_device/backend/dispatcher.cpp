// Registers the kernel, and the few others that have to be in C++.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <map>

#include "backend.h"

namespace hlow {

// It is never destroyed, as kernels last only as long as their library.
static torch::Library &library(const std::string &space,
                               torch::Library::Kind kind = torch::Library::IMPL) {
  static std::map<std::pair<std::string, int>, torch::Library *> all;
  torch::Library *&found = all[{space, kind}];
  if (!found) found = new torch::Library(kind, space, std::nullopt, __FILE__, __LINE__);
  return *found;
}

static torch::CppFunction boxed_kernel() {
  return torch::dispatch(c10::DispatchKey::PrivateUse1,
                         torch::CppFunction::makeFromBoxedFunction<kernel>());
}

void call_python(const char *name, torch::jit::Stack args) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(args);
}

static bool is_ordinary(const at::Tensor &tensor) {
  return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.key_set().has(c10::DispatchKey::Python);
}

// PyTorch's own leaves PrivateUse1 out of the dense backends. Module.to() then makes new
// parameters.
static bool can_take_data(const at::Tensor &self, const at::Tensor &from) {
  // What takes the data keeps its own class, and so could not cope with sizes that depend on data.
  if (is_ordinary(from) && from.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
    call_python("hlow::_settle", {from});
  return (is_ordinary(self) && is_ordinary(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

static void set_sizes(const at::Tensor &self, c10::SymIntArrayRef sizes,
                      c10::SymIntArrayRef strides, c10::SymInt offset) {
  // It has the value, which is attached again. With it, PyTorch 2.13 and earlier fail an assertion.
  self.unsafeGetTensorImpl()->extra_meta_.reset();
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, std::move(offset));
}

// What a kernel in Python gives has its class already, and could not be made a Parameter.
static at::Tensor alias(const at::Tensor &self) {
  return at::Tensor(self.unsafeGetTensorImpl()->shallow_copy_and_detach(0, true));
}

void register_operators() {
  library("_").fallback(boxed_kernel());
  library("aten").impl("alias", torch::dispatch(c10::DispatchKey::PrivateUse1, TORCH_FN(alias)));
  for (auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1})
    library("aten").impl("_has_compatible_shallow_copy_type",
                         torch::dispatch(key, TORCH_FN(can_take_data)));
  library("hlow", torch::Library::FRAGMENT)
      .def("_set_sizes(Tensor self, SymInt[] sizes, SymInt[] strides, SymInt offset) -> ()",
           set_sizes);
}

// c10d has kernels of its own for the device, and replacing them is meant.
void claim_operator(const char *name) {
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning &) override {}
  } silence;
  c10::WarningUtils::WarningHandlerGuard guard(&silence);
  library({name, std::strchr(name, ':')}).impl(name, boxed_kernel());
}

static void decompose(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

void keep_decomposing(const char *name) {
  library("aten").impl(name,
                       torch::dispatch(c10::DispatchKey::AutogradPrivateUse1,
                                       torch::CppFunction::makeFromBoxedFunction<decompose>()));
}

}  // namespace hlow
