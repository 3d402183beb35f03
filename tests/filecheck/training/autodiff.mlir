// RUN: pfx-opt %s --autodiff --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: @linear(
// CHECK-SAME: %grad_out0: tensor<2x3xf32> {paddle.gradient_of = 0
// CHECK-SAME: paddle.gradients = #paddle.literal<["x", "weight", "bias"]>
// CHECK: %[[W:.*]] = paddle.parameter "weight"
// CHECK: %[[Y:.*]] = paddle.add
// CHECK-NEXT: %[[DB:.*]] = paddle.sum %grad_out0 {axis = [0]}
// CHECK-NEXT: %[[DX:.*]] = paddle.matmul %grad_out0, %[[W]] {transpose_y = true}
// CHECK-NEXT: %[[DW:.*]] = paddle.matmul %x, %grad_out0 {transpose_x = true}
// CHECK-NEXT: func.return %[[Y]], %[[DX]], %[[DW]], %[[DB]]
func.func @linear(%x: tensor<2x4xf32>) -> tensor<2x3xf32> {
  %w = paddle.parameter "weight" : tensor<4x3xf32>
  %b = paddle.parameter "bias" : tensor<3xf32>
  %0 = paddle.matmul %x, %w : tensor<2x3xf32>
  %1 = paddle.add %0, %b : tensor<2x3xf32>
  func.return %1 : tensor<2x3xf32>
}

// -----

// Nobody asked for the gradient of %x, none reaches %idle, and the second output has none.
// CHECK-LABEL: @pruned(
// CHECK-SAME: %grad_out0
// CHECK-NOT: %grad_out1
// CHECK-SAME: paddle.gradients = #paddle.literal<["y"]>
// CHECK: paddle.multiply %grad_out0, %x
// CHECK-NEXT: func.return
func.func @pruned(%x: tensor<3xf32>, %y: tensor<3xf32>, %idle: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>)
    attributes {paddle.stop_gradient = #paddle.literal<["x"]>} {
  %0 = paddle.multiply %x, %y : tensor<3xf32>
  %1 = paddle.detach %idle : tensor<3xf32>
  func.return %0, %1 : tensor<3xf32>, tensor<3xf32>
}

// -----

// CHECK-LABEL: @fused(
// CHECK-NOT: paddle.fc
// CHECK: paddle.relu
// CHECK: paddle.greater_than
func.func @fused(%x: tensor<2x4xf32>, %w: tensor<4x3xf32>) -> tensor<2x3xf32> {
  %0 = paddle.fc %x, %w {activation_type = "relu"} : tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// -----

// Either size may turn out to be 1, so each gradient sums over however many copies there are.
// CHECK-LABEL: @unknown_sizes(
// CHECK: paddle.reshape %grad_out0
// CHECK-NEXT: paddle.sum
// CHECK: paddle.reshape %grad_out0
// CHECK-NEXT: paddle.sum
func.func @unknown_sizes(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = paddle.add %x, %y : tensor<?xf32>
  func.return %0 : tensor<?xf32>
}

// -----

// CHECK-LABEL: @left_to_paddle(
// CHECK: paddle.kernel_grad "generic", ["lgamma", [%x], false], [0], [%grad_out0]
func.func @left_to_paddle(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = paddle.generic "lgamma", [%x] : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// -----

func.func @random(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{no graph can give the gradient of poisson: it has effects}}
  %0 = paddle.generic "poisson", [%x] {effects = true} : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
