// Linux lets a process use Intel's AMX once it has asked, and from then on it needs larger signal
// stacks. This is a header so that the kernels build on their own.
#pragma once

#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline bool os_request_amx(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}
