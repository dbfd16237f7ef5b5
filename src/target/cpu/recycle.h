// Keeps the large blocks that the CPU plugin frees, for its next call.
#pragma once

#include "pjrt/platform.h"

// None of the plugin's code may be running. It is left as it is under HLOW_CPU_RECYCLE=0, and
// wherever the change would not be safe.
bool recycle_for(const PluginLibrary *plugin);
// Gives the blocks that are waiting back to malloc. It is not for the child of a fork().
void recycle_release(void);
int64_t recycle_idle_bytes(void);
