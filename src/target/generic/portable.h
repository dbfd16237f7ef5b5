// Text for a compiler that hlow knows nothing of.
#pragma once

#include "ir/module.h"

void make_portable(Module *module);
