// RUN: pfx-opt %s --cse --dce --verify-diagnostics | filecheck %s

// CHECK-LABEL: @equal(
// CHECK-NEXT: paddle.exp
// CHECK-NEXT: %[[R:.*]] = paddle.relu
// CHECK-NEXT: func.return %[[R]], %[[R]]
func.func @equal(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = paddle.exp %x : tensor<2x3xf32>
  %1 = paddle.exp %x : tensor<2x3xf32>
  %2 = paddle.relu %0 : tensor<2x3xf32>
  %3 = paddle.relu %1 : tensor<2x3xf32>
  func.return %2, %3 : tensor<2x3xf32>, tensor<2x3xf32>
}

// CHECK-LABEL: @zeros_of_either_sign(
// CHECK-NEXT: paddle.scale
// CHECK-NEXT: paddle.scale
func.func @zeros_of_either_sign(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = paddle.scale %x {scale = 0.0} : tensor<2x3xf32>
  %1 = paddle.scale %x {scale = -0.0} : tensor<2x3xf32>
  func.return %0, %1 : tensor<2x3xf32>, tensor<2x3xf32>
}

// Even the unused one advances the generator.
// CHECK-LABEL: @random_draws(
// CHECK-COUNT-3: paddle.dropout
func.func @random_draws(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = paddle.dropout %x : tensor<2x3xf32>
  %1 = paddle.dropout %x : tensor<2x3xf32>
  %unused = paddle.dropout %x : tensor<2x3xf32>
  func.return %0, %1 : tensor<2x3xf32>, tensor<2x3xf32>
}

// CHECK-LABEL: @unused(
// CHECK-NEXT: func.return %x
func.func @unused(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %w = paddle.parameter "w" : tensor<2x3xf32>
  %0 = paddle.add %x, %w : tensor<2x3xf32>
  %1 = paddle.generic "erfinv", [%0] : tensor<2x3xf32>
  func.return %x : tensor<2x3xf32>
}
