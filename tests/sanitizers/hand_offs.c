// Tells ThreadSanitizer how the plugin orders its threads, which it cannot see, as the plugin is
// not instrumented. The linker sends the calls that these wrap here.
#include <sanitizer/tsan_interface.h>

#include "pjrt/ffi.h"
#include "pjrt/runtime.h"
#include "target/cpu/call.h"

// A kernel comes after the start of its execution and the kernels before it, and an execution ends
// after its kernels. What overlaps in time stays unordered.
static char started, finished;

Status *__real_execution_launch(Execution *execution);
Status *__real_execution_await(Execution *execution);
bool __real_ffi_answer_metadata(const FfiCallFrame *frame);
bool __real_call_run(Pool pool, const KernelParameters *p, const void *const *in, void *out);

Status *__wrap_execution_launch(Execution *execution) {
  __tsan_release(&started);
  return __real_execution_launch(execution);
}

Status *__wrap_execution_await(Execution *execution) {
  Status *status = __real_execution_await(execution);
  __tsan_acquire(&finished);
  return status;
}

// Every handler calls this before it reads an operand.
bool __wrap_ffi_answer_metadata(const FfiCallFrame *frame) {
  __tsan_acquire(&started);
  __tsan_acquire(&finished);
  return __real_ffi_answer_metadata(frame);
}

// A test's own handler calls this too.
void handler_ends(void) { __tsan_release(&finished); }

bool __wrap_call_run(Pool pool, const KernelParameters *p, const void *const *in, void *out) {
  bool done = __real_call_run(pool, p, in, out);
  handler_ends();
  return done;
}
