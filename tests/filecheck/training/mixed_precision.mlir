// RUN: pfx-opt %s --auto-mixed-precision | filecheck %s

// A product goes down, relu follows its operand, and a float32 bias pulls the sum back up.
// CHECK-LABEL: @level_one(
// CHECK: paddle.matmul {{.*}} : tensor<2x3xf16>
// CHECK-NEXT: %[[R:.*]] = paddle.relu {{.*}} : tensor<2x3xf16>
// CHECK-NEXT: paddle.cast %[[R]] {dtype = float32}
// CHECK-NEXT: paddle.add {{.*}} : tensor<2x3xf32>
// CHECK-NEXT: paddle.cast %[[R]] {dtype = float32}
// CHECK-NEXT: paddle.softmax {{.*}} : tensor<2x3xf32>
func.func @level_one(%x: tensor<2x4xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %w = paddle.parameter "weight" : tensor<4x3xf32>
  %b = paddle.parameter "bias" : tensor<3xf32>
  %0 = paddle.matmul %x, %w : tensor<2x3xf32>
  %1 = paddle.relu %0 : tensor<2x3xf32>
  %2 = paddle.add %1, %b : tensor<2x3xf32>
  %3 = paddle.softmax %1 : tensor<2x3xf32>
  func.return %2, %3 : tensor<2x3xf32>, tensor<2x3xf32>
}

// Weights count as half precision, but a norm's stay as they are.
// CHECK-LABEL: @level_two(
// CHECK-SAME: -> tensor<2x3xbf16>
// CHECK: %[[S:.*]] = paddle.parameter "scale"
// CHECK: paddle.add {{.*}} : tensor<2x3xbf16>
// CHECK-NEXT: paddle.layer_norm %{{.*}}, %[[S]] : tensor<2x3xbf16>
// CHECK-NEXT: paddle.softmax {{.*}} : tensor<2x3xbf16>
func.func @level_two(%x: tensor<2x4xf32>) -> tensor<2x3xf32>
    attributes {paddle.amp_level = "O2", paddle.amp_dtype = "bfloat16"} {
  %w = paddle.parameter "weight" : tensor<4x3xf32>
  %b = paddle.parameter "bias" : tensor<3xf32>
  %s = paddle.parameter "scale" : tensor<3xf32>
  %0 = paddle.matmul %x, %w : tensor<2x3xf32>
  %1 = paddle.add %0, %b : tensor<2x3xf32>
  %2 = paddle.layer_norm %1, %s : tensor<2x3xf32>
  %3 = paddle.softmax %2 : tensor<2x3xf32>
  func.return %3 : tensor<2x3xf32>
}

// Only float32 is ever lowered.
// CHECK-LABEL: @doubles(
// CHECK-NOT: paddle.cast
func.func @doubles(%x: tensor<2x2xf64>) -> tensor<2x2xf64> {
  %0 = paddle.matmul %x, %x : tensor<2x2xf64>
  func.return %0 : tensor<2x2xf64>
}
