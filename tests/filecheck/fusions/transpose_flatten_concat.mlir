// RUN: pfx-opt %s --transpose-flatten-concat-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @flatten_or_reshape(
// CHECK-NEXT: paddle.fusion_transpose_flatten_concat [%x, %y] {trans_axis = [0, 2, 3, 1]}
// CHECK-NEXT: func.return
func.func @flatten_or_reshape(
    %x: tensor<?x4x3x3xf32>, %y: tensor<?x2x2x2xf32>
) -> tensor<?x44xf32> {
  %0 = paddle.transpose %x {perm = [0, 2, 3, 1]} : tensor<?x3x3x4xf32>
  %1 = paddle.flatten %0 {start_axis = 1} : tensor<?x36xf32>
  %2 = paddle.transpose %y {perm = [0, 2, 3, 1]} : tensor<?x2x2x2xf32>
  %3 = paddle.reshape %2 {shape = [0, 8]} : tensor<?x8xf32>
  %4 = paddle.concat [%1, %3] {axis = -1} : tensor<?x44xf32>
  func.return %4 : tensor<?x44xf32>
}

// CHECK-LABEL: @other_permutations(
// CHECK-NOT: paddle.fusion
func.func @other_permutations(
    %x: tensor<?x4x3x3xf32>, %y: tensor<?x2x2x2xf32>
) -> tensor<?x44xf32> {
  %0 = paddle.transpose %x {perm = [0, 2, 3, 1]} : tensor<?x3x3x4xf32>
  %1 = paddle.flatten %0 {start_axis = 1} : tensor<?x36xf32>
  %2 = paddle.transpose %y {perm = [0, 3, 2, 1]} : tensor<?x2x2x2xf32>
  %3 = paddle.reshape %2 {shape = [0, 8]} : tensor<?x8xf32>
  // expected-remark @+1 {{permuted differently}}
  %4 = paddle.concat [%1, %3] {axis = -1} : tensor<?x44xf32>
  func.return %4 : tensor<?x44xf32>
}

// CHECK-LABEL: @not_a_matrix(
// CHECK-NOT: paddle.fusion
func.func @not_a_matrix(%x: tensor<2x4x3x3xf32>) -> tensor<2x36x2xf32> {
  %0 = paddle.transpose %x {perm = [0, 2, 3, 1]} : tensor<2x3x3x4xf32>
  %1 = paddle.reshape %0 {shape = [2, 18, 2]} : tensor<2x18x2xf32>
  // expected-remark @+1 {{not folded into matrices}}
  %2 = paddle.concat [%1, %1] {axis = 1} : tensor<2x36x2xf32>
  func.return %2 : tensor<2x36x2xf32>
}
