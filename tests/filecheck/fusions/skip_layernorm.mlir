// RUN: pfx-opt %s --skip-layernorm-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @plain(
// CHECK-NEXT: paddle.skip_layernorm %x, %y, %g, %b {epsilon = 0.001}
// CHECK-NEXT: func.return
func.func @plain(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.add %x, %y : tensor<2x5x8xf32>
  %1 = paddle.layer_norm %0, %g, %b {epsilon = 0.001, begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %1 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @two_axes(
// CHECK-NOT: paddle.skip
func.func @two_axes(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.add %x, %y : tensor<2x5x8xf32>
  // expected-remark @+1 {{more than the last axis}}
  %1 = paddle.layer_norm %0 {begin_norm_axis = 1} : tensor<2x5x8xf32>
  func.return %1 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @broadcast(
// CHECK-NOT: paddle.skip
func.func @broadcast(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.add %x, %b : tensor<2x5x8xf32>
  // expected-remark @+1 {{an addend broadcasts}}
  %1 = paddle.layer_norm %0, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %1 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @sum_used_elsewhere(
// CHECK-NOT: paddle.skip
func.func @sum_used_elsewhere(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x5x8xf32>) {
  %0 = paddle.add %x, %y : tensor<2x5x8xf32>
  // expected-remark @+1 {{used elsewhere}}
  %1 = paddle.layer_norm %0, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %0, %1 : tensor<2x5x8xf32>, tensor<2x5x8xf32>
}
