// RUN: pfx-opt %s --conv-bn-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @norm(
// CHECK: paddle.rsqrt
// CHECK: %[[W:.*]] = paddle.multiply {{.*}} : tensor<4x4x1x1xf32>
// CHECK: %[[CONV:.*]] = paddle.conv2d %x, %[[W]] {strides = [2, 2]}
// CHECK: paddle.add %[[CONV]]
// CHECK-NEXT: func.return
func.func @norm(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x2x2xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w {strides = [2, 2]} : tensor<2x4x2x2xf32>
  %1 = paddle.batch_norm %0, %v, %v, %v, %v : tensor<2x4x2x2xf32>
  func.return %1 : tensor<2x4x2x2xf32>
}

// CHECK-LABEL: @bias_norm_scale_and_shift(
// CHECK: %[[CONV:.*]] = paddle.conv2d %x, {{.*}}
// CHECK-NOT: tensor<2x4x4x4xf32>
// CHECK: paddle.add %[[CONV]]
// CHECK-NEXT: func.return
func.func @bias_norm_scale_and_shift(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %c = paddle.parameter "c" : tensor<4x1x1xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  %1 = paddle.add %0, %c : tensor<2x4x4x4xf32>
  %2 = paddle.batch_norm %1, %v, %v : tensor<2x4x4x4xf32>
  %3 = paddle.multiply %c, %2 : tensor<2x4x4x4xf32>
  %4 = paddle.scale %3 {scale = 2.0, bias = 1.0} : tensor<2x4x4x4xf32>
  %5 = paddle.subtract %4, %c : tensor<2x4x4x4xf32>
  func.return %5 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @transposed_in_groups(
// CHECK-NOT: paddle.batch_norm
func.func @transposed_in_groups(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %f = paddle.parameter "f" : tensor<4x2x1x1xf32>
  %0 = paddle.conv2d_transpose %x, %f {groups = 2} : tensor<2x4x4x4xf32>
  %1 = paddle.batch_norm %0, %v, %v : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @branches(
// CHECK-NOT: paddle.batch_norm
// CHECK: %[[CONV:.*]] = paddle.conv2d %x, {{.*}} {paddings = [1, 1]} : tensor<2x4x4x4xf32>
// CHECK-NOT: paddle.conv2d
// CHECK: paddle.add %[[CONV]]
// CHECK-NEXT: func.return
func.func @branches(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %f = paddle.parameter "f" : tensor<4x4x3x3xf32>
  %0 = paddle.batch_norm %x, %v, %v : tensor<2x4x4x4xf32>
  %1 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  %2 = paddle.add %0, %1 : tensor<2x4x4x4xf32>
  %3 = paddle.conv2d %x, %f {paddings = [1, 1]} : tensor<2x4x4x4xf32>
  %4 = paddle.add %2, %3 : tensor<2x4x4x4xf32>
  func.return %4 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @branches_that_cross(
// CHECK-COUNT-2: paddle.conv2d
func.func @branches_that_cross(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %row = paddle.parameter "row" : tensor<4x4x1x3xf32>
  %column = paddle.parameter "column" : tensor<4x4x3x1xf32>
  %0 = paddle.conv2d %x, %row {paddings = [0, 1]} : tensor<2x4x4x4xf32>
  %1 = paddle.conv2d %x, %column {paddings = [1, 0]} : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{neither branch's window holds the other's}}
  %2 = paddle.add %0, %1 : tensor<2x4x4x4xf32>
  func.return %2 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @training(
// CHECK: paddle.batch_norm
func.func @training(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{the norm uses the batch's own statistics}}
  %1, %2, %3 = paddle.batch_norm %0, %v, %v {is_test = false} : tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @norm_over_another_axis(
// CHECK: paddle.batch_norm
func.func @norm_over_another_axis(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{the norm is over another axis}}
  %1 = paddle.batch_norm %0, %v, %v {data_format = "NHWC"} : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @factor_along_the_width(
// CHECK: %[[CONV:.*]] = paddle.conv2d
// CHECK-NEXT: paddle.multiply %[[CONV]]
func.func @factor_along_the_width(%x: tensor<2x4x4x4xf32>) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{not one value for each channel}}
  %1 = paddle.multiply %0, %v : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @factor_from_an_input(
// CHECK: %[[CONV:.*]] = paddle.conv2d
// CHECK-NEXT: paddle.multiply %[[CONV]]
func.func @factor_from_an_input(
    %x: tensor<2x4x4x4xf32>, %gate: tensor<4x1x1xf32>
) -> tensor<2x4x4x4xf32> {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  %1 = paddle.multiply %0, %gate : tensor<2x4x4x4xf32>
  func.return %1 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @convolution_used_elsewhere(
// CHECK-NOT: paddle.rsqrt
// CHECK: paddle.batch_norm
func.func @convolution_used_elsewhere(
    %x: tensor<2x4x4x4xf32>
) -> (tensor<2x4x4x4xf32>, tensor<2x4x4x4xf32>) {
  %w = paddle.parameter "w" : tensor<4x4x1x1xf32>
  %v = paddle.parameter "v" : tensor<4xf32>
  %0 = paddle.conv2d %x, %w : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{paddle.conv2d is used elsewhere}}
  %1 = paddle.batch_norm %0, %v, %v : tensor<2x4x4x4xf32>
  func.return %0, %1 : tensor<2x4x4x4xf32>, tensor<2x4x4x4xf32>
}
