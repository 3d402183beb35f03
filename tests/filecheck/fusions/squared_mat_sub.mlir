// RUN: pfx-opt %s --squared-mat-sub-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @three_ways_to_square(
// CHECK-NEXT: paddle.fusion_squared_mat_sub %x, %y {scalar = 0.5}
// CHECK-NEXT: func.return
func.func @three_ways_to_square(%x: tensor<5x8xf32>, %y: tensor<8x6xf32>) -> tensor<5x6xf32> {
  %0 = paddle.matmul %x, %y : tensor<5x6xf32>
  %1 = paddle.square %0 : tensor<5x6xf32>
  %2 = paddle.pow %x {y = 2} : tensor<5x8xf32>
  %3 = paddle.multiply %y, %y : tensor<8x6xf32>
  %4 = paddle.matmul %2, %3 : tensor<5x6xf32>
  %5 = paddle.subtract %1, %4 : tensor<5x6xf32>
  %6 = paddle.scale %5 {scale = 0.5} : tensor<5x6xf32>
  func.return %6 : tensor<5x6xf32>
}

// CHECK-LABEL: @scale_with_a_bias(
// CHECK-NEXT: paddle.fusion_squared_mat_sub %x, %y :
// CHECK-NEXT: paddle.scale
func.func @scale_with_a_bias(%x: tensor<5x8xf32>, %y: tensor<8x6xf32>) -> tensor<5x6xf32> {
  %0 = paddle.matmul %x, %y : tensor<5x6xf32>
  %1 = paddle.square %0 : tensor<5x6xf32>
  %2 = paddle.pow %x {y = 2} : tensor<5x8xf32>
  %3 = paddle.multiply %y, %y : tensor<8x6xf32>
  %4 = paddle.matmul %2, %3 : tensor<5x6xf32>
  %5 = paddle.subtract %1, %4 : tensor<5x6xf32>
  // expected-remark @+1 {{has bias = 1.0, not 0}}
  %6 = paddle.scale %5 {scale = 0.5, bias = 1.0} : tensor<5x6xf32>
  func.return %6 : tensor<5x6xf32>
}

// CHECK-LABEL: @other_way_round(
// CHECK-NOT: paddle.fusion
func.func @other_way_round(%x: tensor<5x8xf32>, %y: tensor<8x6xf32>) -> tensor<5x6xf32> {
  %0 = paddle.matmul %x, %y : tensor<5x6xf32>
  %1 = paddle.square %0 : tensor<5x6xf32>
  %2 = paddle.pow %x {y = 2} : tensor<5x8xf32>
  %3 = paddle.multiply %y, %y : tensor<8x6xf32>
  %4 = paddle.matmul %2, %3 : tensor<5x6xf32>
  %5 = paddle.subtract %4, %1 : tensor<5x6xf32>
  func.return %5 : tensor<5x6xf32>
}

// CHECK-LABEL: @other_operand(
// CHECK-NOT: paddle.fusion
func.func @other_operand(
    %x: tensor<5x8xf32>, %y: tensor<8x6xf32>, %z: tensor<5x8xf32>
) -> tensor<5x6xf32> {
  %0 = paddle.matmul %x, %y : tensor<5x6xf32>
  %1 = paddle.square %0 : tensor<5x6xf32>
  %2 = paddle.pow %z {y = 2} : tensor<5x8xf32>
  %3 = paddle.multiply %y, %y : tensor<8x6xf32>
  %4 = paddle.matmul %2, %3 : tensor<5x6xf32>
  %5 = paddle.subtract %1, %4 : tensor<5x6xf32>
  func.return %5 : tensor<5x6xf32>
}
