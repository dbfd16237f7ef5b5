// Plain StableHLO, with no assumptions about the compiler that takes it.
#include "target/target.h"

static const Platform PLATFORM = {.name = "generic"};

const Target GENERIC_TARGET = {&PLATFORM};
