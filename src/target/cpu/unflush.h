// Keeps denormals in the CPU plugin's code, which would flush them to zero.
#pragma once

// `library` is the plugin's handle from dlopen. Call it before the plugin has started a thread.
void unflush(void *library);
