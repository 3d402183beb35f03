// RUN: pfx-opt %s --autodiff --decompose --cse --split-forward-backward | pfx-opt | filecheck %s

// Of all the images between the two convolutions, only the first one's result is saved.
// CHECK-LABEL: @block_forward(
// CHECK-SAME: -> (tensor<2x4x6x6xf32>,
// CHECK-SAME: "saved0"
// CHECK: %[[CONV:.*]] = paddle.conv2d %image
// CHECK: func.return {{.*}}%[[CONV]]
// CHECK-LABEL: @block_backward(%image: tensor<2x3x8x8xf32>,
// CHECK-COUNT-1: tensor<2x8x6x6xf32>
// CHECK-NOT: tensor<2x8x6x6xf32>
// CHECK-SAME: %grad_out0: tensor<2x4x6x6xf32>)
// CHECK-SAME: paddle.outputs = #paddle.literal<["grad_first", "grad_scale", "grad_second"]>
// CHECK: paddle.relu
// CHECK: paddle.conv_filter_grad
// CHECK: paddle.conv_filter_grad %image
func.func @block(%image: tensor<2x3x8x8xf32>, %mean: tensor<8xf32>, %variance: tensor<8xf32>) -> tensor<2x4x6x6xf32>
    attributes {paddle.stop_gradient = #paddle.literal<["image"]>} {
  %first = paddle.parameter "first" : tensor<8x3x3x3xf32>
  %scale = paddle.parameter "scale" : tensor<8xf32>
  %second = paddle.parameter "second" : tensor<4x8x1x1xf32>
  %0 = paddle.conv2d %image, %first : tensor<2x8x6x6xf32>
  %1, %m, %v = paddle.batch_norm %0, %mean, %variance, %scale {is_test = false} : tensor<2x8x6x6xf32>, tensor<8xf32>, tensor<8xf32>
  %2 = paddle.relu %1 : tensor<2x8x6x6xf32>
  %3 = paddle.conv2d %2, %second : tensor<2x4x6x6xf32>
  func.return %3 : tensor<2x4x6x6xf32>
}

// The output serves as it is, and the input is of no further use.
// CHECK-LABEL: @output_forward(%x: tensor<3xf32>) -> tensor<3xf32>
// CHECK-LABEL: @output_backward(%out0: tensor<3xf32>, %grad_out0: tensor<3xf32>)
// CHECK-NEXT: paddle.multiply %grad_out0, %out0
func.func @output(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = paddle.exp %x : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// Only a size is needed.
// CHECK-LABEL: @total_backward(%size: index, %grad_out0: tensor<f32>) -> tensor<?xf32>
func.func @total(%x: tensor<?xf32>) -> tensor<f32> {
  %0 = paddle.sum %x : tensor<f32>
  func.return %0 : tensor<f32>
}

// The mask is saved, at a byte an element, and never drawn again.
// CHECK-LABEL: @dropout_forward(%x: tensor<9xf32>) -> (tensor<9xf32>, tensor<9xi1>)
// CHECK-LABEL: @dropout_backward(%saved0: tensor<9xi1>, %grad_out0: tensor<9xf32>)
// CHECK-NOT: dropout
func.func @dropout(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = paddle.dropout %x : tensor<9xf32>
  func.return %0 : tensor<9xf32>
}
