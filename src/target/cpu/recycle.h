// Keeps the large blocks that the CPU plugin frees, for its next call.
#pragma once

#include <stdint.h>

// `library` is the plugin's handle from dlopen, and none of its code may be running. It is left as
// it is under HLOW_CPU_RECYCLE=0, and wherever the change would not be safe.
void recycle_for(void *library);
// Gives the blocks that are waiting back to malloc. It is not for the child of a fork().
void recycle_release(void);
int64_t recycle_idle_bytes(void);
