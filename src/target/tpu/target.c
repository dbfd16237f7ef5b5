// Google's TPUs, through libtpu.
#include "target/target.h"
#include "passes/passes.h"

static const Platform PLATFORM = {.name = "tpu",
                                  .client_name = "tpu",
                                  .file = "libtpu/libtpu.so",
                                  .package = "libtpu",
                                  .runs_ahead = true};

const Target TPU_TARGET = {&PLATFORM, .float_sums = true, .narrow_products = true,
                           .takes_numerics = true, .rewrite = pass_attention_in_blocks};
