module @hlow {
  func.func public @main(%arg0: tensor<5x3xf32> {jax.arg_info = "table.weight"} loc("table.weight"), %arg1: tensor<i64> {jax.arg_info = "calls"} loc("calls"), %arg2: tensor<?xi64> {jax.arg_info = "tokens"} loc("tokens")) -> (tensor<?x5xf32> {jax.result_info = "logits"}, tensor<?xi64> {jax.result_info = "rest.1"}, tensor<i64> {jax.result_info = "calls"}) {
    %0 = stablehlo.constant dense<1> : tensor<i64>
    %1 = stablehlo.add %arg1, %0 : tensor<i64> loc("add_"("tests/saved/make_version.py":26:0))
    %2 = stablehlo.constant dense<2> : tensor<i64>
    %3 = stablehlo.remainder %1, %2 : tensor<i64> loc("remainder"("tests/saved/make_version.py":28:0))
    %4 = stablehlo.constant dense<0> : tensor<i64>
    %5 = stablehlo.compare NE, %3, %4, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1> loc("remainder"("tests/saved/make_version.py":28:0))
    %6 = stablehlo.compare LT, %3, %4, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1> loc("remainder"("tests/saved/make_version.py":28:0))
    %7 = stablehlo.constant dense<false> : tensor<i1>
    %8 = stablehlo.compare NE, %6, %7, UNSIGNED : (tensor<i1>, tensor<i1>) -> tensor<i1> loc("remainder"("tests/saved/make_version.py":28:0))
    %9 = stablehlo.and %5, %8 : tensor<i1> loc("remainder"("tests/saved/make_version.py":28:0))
    %10 = stablehlo.add %3, %2 : tensor<i64> loc("remainder"("tests/saved/make_version.py":28:0))
    %11 = stablehlo.select %9, %10, %3 : (tensor<i1>, tensor<i64>, tensor<i64>) -> tensor<i64> loc("remainder"("tests/saved/make_version.py":28:0))
    %12 = stablehlo.compare EQ, %11, %4, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1> loc("eq"("tests/saved/make_version.py":28:0))
    %13 = stablehlo.get_dimension_size %arg2, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %14 = stablehlo.convert %13 : (tensor<i32>) -> tensor<i64>
    %15 = stablehlo.reshape %14 : (tensor<i64>) -> tensor<1xi64> loc("table/embedding"("tests/saved/make_version.py":27:0))
    %16 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<i64>) -> tensor<1xi64> loc("table/embedding"("tests/saved/make_version.py":27:0))
    %17 = stablehlo.concatenate %15, %16, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64> loc("table/embedding"("tests/saved/make_version.py":27:0))
    %18 = stablehlo.dynamic_reshape %arg2, %17 : (tensor<?xi64>, tensor<2xi64>) -> tensor<?x1xi64> loc("table/embedding"("tests/saved/make_version.py":27:0))
    %19 = "stablehlo.gather"(%arg0, %18) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}> : (tensor<5x3xf32>, tensor<?x1xi64>) -> tensor<?x3xf32> loc("table/embedding"("tests/saved/make_version.py":27:0))
    %20 = stablehlo.dot_general %19, %arg0, batching_dims = [] x [], contracting_dims = [1] x [1], precision = [HIGHEST, HIGHEST] : (tensor<?x3xf32>, tensor<5x3xf32>) -> tensor<?x5xf32> loc("head/linear"("tests/saved/make_version.py":27:0))
    %21 = stablehlo.constant dense<2.0e+00> : tensor<f32>
    %22 = stablehlo.constant dense<5> : tensor<i64>
    %23 = stablehlo.broadcast_in_dim %22, dims = [] : (tensor<i64>) -> tensor<1xi64> loc("mul"("tests/saved/make_version.py":27:0))
    %24 = stablehlo.concatenate %15, %23, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64> loc("mul"("tests/saved/make_version.py":27:0))
    %25 = stablehlo.dynamic_broadcast_in_dim %21, %24, dims = [] : (tensor<f32>, tensor<2xi64>) -> tensor<?x5xf32> loc("mul"("tests/saved/make_version.py":27:0))
    %26 = stablehlo.multiply %20, %25 : tensor<?x5xf32> loc("mul"("tests/saved/make_version.py":27:0))
    %27 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %28 = stablehlo.dynamic_broadcast_in_dim %27, %24, dims = [] : (tensor<f32>, tensor<2xi64>) -> tensor<?x5xf32> loc("add"("tests/saved/make_version.py":28:0))
    %29 = stablehlo.constant dense<5.0e-01> : tensor<f32>
    %30 = stablehlo.dynamic_broadcast_in_dim %29, %24, dims = [] : (tensor<f32>, tensor<2xi64>) -> tensor<?x5xf32> loc("add"("tests/saved/make_version.py":28:0))
    %31 = "stablehlo.if"(%12) ({
      %32 = stablehlo.negate %26 : tensor<?x5xf32> loc("neg"("tests/saved/make_version.py":28:0))
      stablehlo.return %32 : tensor<?x5xf32>
    }, {
      %33 = stablehlo.compare EQ, %26, %26, FLOAT : (tensor<?x5xf32>, tensor<?x5xf32>) -> tensor<?x5xi1> loc("add"("tests/saved/make_version.py":28:0))
      %34 = stablehlo.select %33, %26, %28 : (tensor<?x5xi1>, tensor<?x5xf32>, tensor<?x5xf32>) -> tensor<?x5xf32> loc("add"("tests/saved/make_version.py":28:0))
      %35 = stablehlo.add %34, %30 : tensor<?x5xf32> loc("add"("tests/saved/make_version.py":28:0))
      stablehlo.return %35 : tensor<?x5xf32>
    }) : (tensor<i1>) -> tensor<?x5xf32> loc("cond"("tests/saved/make_version.py":28:0))
    %36 = stablehlo.concatenate %arg2, %arg2, dim = 0 : (tensor<?xi64>, tensor<?xi64>) -> tensor<?xi64> loc("cat"("tests/saved/make_version.py":29:0))
    %37 = stablehlo.constant dense<3> : tensor<i64>
    %38 = stablehlo.multiply %2, %14 : tensor<i64> loc("clamp"("tests/saved/make_version.py":29:0))
    %39 = stablehlo.reshape %38 : (tensor<i64>) -> tensor<1xi64> loc("clamp"("tests/saved/make_version.py":29:0))
    %40 = stablehlo.dynamic_broadcast_in_dim %37, %39, dims = [] : (tensor<i64>, tensor<1xi64>) -> tensor<?xi64> loc("clamp"("tests/saved/make_version.py":29:0))
    %41 = stablehlo.minimum %36, %40 : tensor<?xi64> loc("clamp"("tests/saved/make_version.py":29:0))
    return %31, %41, %1 : tensor<?x5xf32>, tensor<?xi64>, tensor<i64>
  }
}
