// Plain StableHLO, with no assumptions about the compiler that takes it.
#include "target/target.h"

static const Platform PLATFORM = {.name = "generic"};

const Target GENERIC_TARGET = {&PLATFORM};

// A plugin that hlow does not know is likely an accelerator's, where int32 products are slow.
const Target UNKNOWN_PLUGIN_TARGET = {&PLATFORM, .float_sums = true};
