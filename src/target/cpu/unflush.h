// Keeps denormals in the CPU plugin's code, which would flush them to zero.
#pragma once

#include "pjrt/platform.h"

// Call it before the plugin has started a thread.
bool unflush(const PluginLibrary *plugin);
