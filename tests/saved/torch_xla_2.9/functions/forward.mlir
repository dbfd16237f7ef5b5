module @IrToHlo.121 attributes {mhlo.cross_program_prefetches = [], mhlo.input_output_alias = [], mhlo.is_dynamic = false, mhlo.use_auto_spmd_partitioning = false} {
  func.func @main(%arg0: tensor<3xf32>, %arg1: tensor<3xf32>, %arg2: tensor<3x4xf32>, %arg3: tensor<2xi64>, %arg4: tensor<6x4xf32>, %arg5: tensor<2xf32>, %arg6: tensor<2xf32>, %arg7: tensor<2xf32>, %arg8: tensor<2xf32>, %arg9: tensor<2xf32>, %arg10: tensor<2x1x3x3xf32>, %arg11: tensor<2x1x4x4xf32>) -> (tensor<2x3xf32>, tensor<2xi64>) {
    %cst = stablehlo.constant dense<3.000000e+00> : tensor<2x3xf32>
    %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<2x4xf32>
    %cst_1 = stablehlo.constant dense<0.707106769> : tensor<2x4xf32>
    %cst_2 = stablehlo.constant dense<5.000000e-01> : tensor<2x4xf32>
    %cst_3 = stablehlo.constant dense<1.250000e-01> : tensor<2x4xf32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<2x2x4x4xf32>
    %cst_5 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %cst_6 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.convolution(%arg11, %arg10) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<2x1x4x4xf32>, tensor<2x1x3x3xf32>) -> tensor<2x2x4x4xf32>
    %1 = stablehlo.broadcast_in_dim %arg9, dims = [1] : (tensor<2xf32>) -> tensor<2x2x4x4xf32>
    %2 = stablehlo.add %0, %1 : tensor<2x2x4x4xf32>
    %3 = "stablehlo.batch_norm_inference"(%2, %arg8, %arg7, %arg6, %arg5) <{epsilon = 9.99999974E-6 : f32, feature_index = 1 : i64}> : (tensor<2x2x4x4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2x4x4xf32>
    %4 = stablehlo.maximum %3, %cst_4 : tensor<2x2x4x4xf32>
    %5 = stablehlo.reduce(%4 init: %cst_6) applies stablehlo.add across dimensions = [1, 2] : (tensor<2x2x4x4xf32>, tensor<f32>) -> tensor<2x4xf32>
    %6 = stablehlo.multiply %5, %cst_3 : tensor<2x4xf32>
    %7 = stablehlo.convert %arg3 : (tensor<2xi64>) -> tensor<2xui32>
    %8 = "stablehlo.gather"(%arg4, %7) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 4>}> : (tensor<6x4xf32>, tensor<2xui32>) -> tensor<2x4xf32>
    %9 = stablehlo.add %6, %8 : tensor<2x4xf32>
    %10 = stablehlo.multiply %9, %cst_2 : tensor<2x4xf32>
    %11 = stablehlo.multiply %9, %cst_1 : tensor<2x4xf32>
    %12 = stablehlo.custom_call @mhlo.erf(%11) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %13 = stablehlo.add %12, %cst_0 : tensor<2x4xf32>
    %14 = stablehlo.multiply %10, %13 : tensor<2x4xf32>
    %15 = stablehlo.transpose %arg2, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[4,3]{0,1}"} : (tensor<3x4xf32>) -> tensor<4x3xf32>
    %16 = stablehlo.dot_general %14, %15, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
    %17 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
    %18 = stablehlo.add %16, %17 : tensor<2x3xf32>
    %19 = stablehlo.multiply %18, %cst : tensor<2x3xf32>
    %20 = stablehlo.broadcast_in_dim %arg0, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
    %21 = stablehlo.add %19, %20 : tensor<2x3xf32>
    %22 = stablehlo.reduce(%21 init: %cst_5) applies stablehlo.maximum across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    %23 = stablehlo.broadcast_in_dim %22, dims = [0] : (tensor<2xf32>) -> tensor<2x3xf32>
    %24 = stablehlo.subtract %21, %23 : tensor<2x3xf32>
    %25 = stablehlo.exponential %24 : tensor<2x3xf32>
    %26 = stablehlo.reduce(%25 init: %cst_6) applies stablehlo.add across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0] : (tensor<2xf32>) -> tensor<2x3xf32>
    %28 = stablehlo.divide %25, %27 : tensor<2x3xf32>
    %29 = stablehlo.iota dim = 0 : tensor<3xi32>
    %30 = stablehlo.broadcast_in_dim %29, dims = [1] : (tensor<3xi32>) -> tensor<2x3xi32>
    %31:2 = stablehlo.reduce(%21 init: %cst_5), (%30 init: %c) across dimensions = [1] : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
     reducer(%arg12: tensor<f32>, %arg14: tensor<f32>) (%arg13: tensor<i32>, %arg15: tensor<i32>)  {
      %33 = stablehlo.compare  GE, %arg12, %arg14 : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %34 = stablehlo.select %33, %arg12, %arg14 : tensor<i1>, tensor<f32>
      %35 = stablehlo.compare  EQ, %arg12, %arg14 : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %36 = stablehlo.minimum %arg13, %arg15 : tensor<i32>
      %37 = stablehlo.select %33, %arg13, %arg15 : tensor<i1>, tensor<i32>
      %38 = stablehlo.select %35, %36, %37 : tensor<i1>, tensor<i32>
      stablehlo.return %34, %38 : tensor<f32>, tensor<i32>
    }
    %32 = stablehlo.convert %31#1 : (tensor<2xi32>) -> tensor<2xi64>
    return %28, %32 : tensor<2x3xf32>, tensor<2xi64>
  }
}
