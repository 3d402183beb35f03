// RUN: pfx-opt %s --conv-elementwise-add-act-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @bias_residual_relu(
// CHECK-NEXT: %[[B:.*]] = paddle.reshape %b
// CHECK-NEXT: paddle.conv2d_fusion %x, %w, %[[B]], %x :
// CHECK-NEXT: func.return
func.func @bias_residual_relu(
    %x: tensor<2x4x4x4xf32>, %w: tensor<4x4x1x1xf32>, %b: tensor<4x1x1xf32>
) -> tensor<2x4x4x4xf32> {
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  %1 = paddle.add %0, %b : tensor<2x4x4x4xf32>
  %2 = paddle.add %x, %1 : tensor<2x4x4x4xf32>
  %3 = paddle.relu %2 : tensor<2x4x4x4xf32>
  func.return %3 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @channels_last(
// CHECK-NEXT: %[[W:.*]] = paddle.transpose %w {perm = [0, 2, 3, 1]}
// CHECK-NEXT: paddle.conv2d_fusion %x, %[[W]], %b {data_format = "NHWC", activation = "identity"}
func.func @channels_last(
    %x: tensor<2x4x4x4xf32>, %w: tensor<4x4x1x1xf32>, %b: tensor<4xf32>
) -> tensor<2x4x4x4xf32> {
  %0 = paddle.conv2d %x, %w {data_format = "NHWC"} : tensor<2x4x4x4xf32>
  %1 = paddle.add %0, %b : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @addend_along_the_width(
// CHECK-NOT: paddle.conv2d_fusion
func.func @addend_along_the_width(
    %x: tensor<2x4x4x4xf32>, %w: tensor<4x4x1x1xf32>, %b: tensor<4xf32>
) -> tensor<2x4x4x4xf32> {
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{the bias is not one value for each channel}}
  %1 = paddle.add %0, %b : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @convolution_used_elsewhere(
// CHECK-NOT: paddle.conv2d_fusion
func.func @convolution_used_elsewhere(
    %x: tensor<2x4x4x4xf32>, %w: tensor<4x4x1x1xf32>, %b: tensor<4x1x1xf32>
) -> (tensor<2x4x4x4xf32>, tensor<2x4x4x4xf32>) {
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{used elsewhere}}
  %1 = paddle.add %0, %b : tensor<2x4x4x4xf32>
  func.return %0, %1 : tensor<2x4x4x4xf32>, tensor<2x4x4x4xf32>
}
