// RUN: pfx-opt %s --preln-residual-bias-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @sum_is_kept(
// CHECK-NEXT: %[[OUT:.*]], %[[SUM:.*]] = paddle.fused_bias_dropout_residual_layer_norm %x, %y, %b, %g, %b :
// CHECK-NEXT: func.return %[[OUT]], %[[SUM]]
func.func @sum_is_kept(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x5x8xf32>) {
  %0 = paddle.add %x, %b : tensor<2x5x8xf32>
  %1 = paddle.dropout %0 {is_test = true} : tensor<2x5x8xf32>
  %2 = paddle.add %y, %1 : tensor<2x5x8xf32>
  %3 = paddle.layer_norm %2, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %3, %2 : tensor<2x5x8xf32>, tensor<2x5x8xf32>
}

// CHECK-LABEL: @plain_skip_connection(
// CHECK-NEXT: %[[OUT:.*]], %{{.*}} = paddle.fused_bias_dropout_residual_layer_norm %x, %y,
// CHECK-NEXT: func.return %[[OUT]] :
func.func @plain_skip_connection(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.add %x, %y : tensor<2x5x8xf32>
  %1 = paddle.layer_norm %0, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %1 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @random_op_reads_the_sum_first(
// CHECK-NOT: paddle.fused
func.func @random_op_reads_the_sum_first(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x5x8xf32>) {
  %0 = paddle.add %x, %y : tensor<2x5x8xf32>
  %1 = paddle.dropout %0 : tensor<2x5x8xf32>
  // expected-remark @+1 {{needed before the fused op could run}}
  %2 = paddle.layer_norm %0, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %1, %2 : tensor<2x5x8xf32>, tensor<2x5x8xf32>
}
