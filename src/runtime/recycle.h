// Keeps the large blocks that the CPU plugin frees, for its next call.
#pragma once

// `library` is the plugin's handle from dlopen. HLOW_CPU_RECYCLE=0 leaves it as it is.
void recycle_for(void *library);
// Gives the blocks that are waiting back to malloc.
void recycle_release(void);
