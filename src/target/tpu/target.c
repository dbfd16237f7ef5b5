// Google's TPUs, through libtpu.
#include "target/target.h"

static const Platform PLATFORM = {
    .name = "tpu", .client_name = "tpu", .file = "libtpu/libtpu.so", .package = "libtpu"};

const Target TPU_TARGET = {&PLATFORM, .float_sums = true};
