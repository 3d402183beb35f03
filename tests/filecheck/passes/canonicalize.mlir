// RUN: pfx-opt %s --canonicalize --verify-diagnostics | filecheck %s

// CHECK-LABEL: @identities(
// CHECK-NEXT: func.return %x
func.func @identities(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = paddle.assign %x : tensor<2x3xf32>
  %1 = paddle.cast %0 {dtype = float32} : tensor<2x3xf32>
  %2 = paddle.dropout %1 {is_test = true} : tensor<2x3xf32>
  %3 = paddle.expand %2 {shape = [2, 3]} : tensor<2x3xf32>
  %4 = paddle.concat [%3] : tensor<2x3xf32>
  %one = paddle.full {shape = [], value = 1.0} : tensor<f32>
  %5 = paddle.multiply %one, %4 : tensor<2x3xf32>
  func.return %5 : tensor<2x3xf32>
}

// CHECK-LABEL: @reshapes(
// CHECK-NEXT: func.return %x
func.func @reshapes(%x: tensor<?x3x4xf32>) -> tensor<?x3x4xf32> {
  %0 = paddle.flatten %x {start_axis = 1} : tensor<?x12xf32>
  %1 = paddle.unsqueeze %0 {axis = [1]} : tensor<?x1x12xf32>
  %2 = paddle.reshape %1 {shape = [0, 3, 4]} : tensor<?x3x4xf32>
  func.return %2 : tensor<?x3x4xf32>
}

// CHECK-LABEL: @transposes(
// CHECK-NEXT: %[[T:.*]] = paddle.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT: func.return %[[T]], %x
func.func @transposes(%x: tensor<2x3x4xf32>) -> (tensor<3x4x2xf32>, tensor<2x3x4xf32>) {
  %0 = paddle.transpose %x {perm = [1, 0, 2]} : tensor<3x2x4xf32>
  %1 = paddle.transpose %0 {perm = [0, 2, 1]} : tensor<3x4x2xf32>
  %2 = paddle.transpose %1 {perm = [2, 0, 1]} : tensor<2x3x4xf32>
  func.return %1, %2 : tensor<3x4x2xf32>, tensor<2x3x4xf32>
}

// CHECK-LABEL: @casts(
// CHECK-NEXT: paddle.cast %x {dtype = float16}
// CHECK-NEXT: %[[BACK:.*]] = paddle.cast
// CHECK-NEXT: func.return %x, %[[BACK]]
func.func @casts(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = paddle.cast %x {dtype = float64} : tensor<2x3xf64>
  %1 = paddle.cast %0 {dtype = float32} : tensor<2x3xf32>
  %2 = paddle.cast %x {dtype = float16} : tensor<2x3xf16>
  %3 = paddle.cast %2 {dtype = float32} : tensor<2x3xf32>
  func.return %1, %3 : tensor<2x3xf32>, tensor<2x3xf32>
}

// CHECK-LABEL: @only_the_shape_is_read(
// CHECK-NEXT: paddle.full {shape = [2, 3], value = 2.0}
// CHECK-NEXT: func.return
func.func @only_the_shape_is_read(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = paddle.exp %x : tensor<2x3xf32>
  %1 = paddle.full_like %0 {value = 2.0} : tensor<2x3xf32>
  func.return %1 : tensor<2x3xf32>
}

// -0.0 + 0.0 is 0.0, and infinity times 0 is NaN.
// CHECK-LABEL: @not_exact(
// CHECK-NEXT: paddle.full
// CHECK-NEXT: paddle.add
// CHECK-NEXT: paddle.multiply
// CHECK-NEXT: paddle.subtract
// CHECK-NEXT: paddle.scale
// CHECK-NEXT: paddle.dropout
// CHECK-NEXT: paddle.detach
func.func @not_exact(
    %x: tensor<2x3xf32>
) -> (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) {
  %zero = paddle.full {shape = [], value = 0.0} : tensor<f32>
  %0 = paddle.add %x, %zero : tensor<2x3xf32>
  %1 = paddle.multiply %x, %zero : tensor<2x3xf32>
  %2 = paddle.subtract %x, %x : tensor<2x3xf32>
  %3 = paddle.scale %x : tensor<2x3xf32>
  %4 = paddle.dropout %x {is_test = true, mode = "downgrade_in_infer"} : tensor<2x3xf32>
  %5 = paddle.detach %x : tensor<2x3xf32>
  func.return %0, %1, %2, %3, %4, %5 : tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>
}
