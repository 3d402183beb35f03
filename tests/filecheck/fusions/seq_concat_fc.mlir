// RUN: pfx-opt %s --seq-concat-fc-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @with_tanh(
// CHECK-NEXT: paddle.fusion_seqexpand_concat_fc [%x, %context], %offsets, %w, %b {fc_activation = "tanh"}
// CHECK-NEXT: func.return
func.func @with_tanh(
    %x: tensor<9x6xf32>, %context: tensor<3x4xf32>, %offsets: tensor<4xi64>,
    %w: tensor<10x5xf32>, %b: tensor<5xf32>
) -> tensor<9x5xf32> {
  %0 = paddle.sequence_expand %context, %x, %offsets : tensor<9x4xf32>
  %1 = paddle.concat [%x, %0] {axis = 1} : tensor<9x10xf32>
  %2 = paddle.matmul %1, %w : tensor<9x5xf32>
  %3 = paddle.add %2, %b : tensor<9x5xf32>
  %4 = paddle.tanh %3 : tensor<9x5xf32>
  func.return %4 : tensor<9x5xf32>
}

// CHECK-LABEL: @context_first(
// CHECK-NOT: paddle.fusion
func.func @context_first(
    %x: tensor<9x6xf32>, %context: tensor<3x4xf32>, %offsets: tensor<4xi64>,
    %w: tensor<10x5xf32>, %b: tensor<5xf32>
) -> tensor<9x5xf32> {
  %0 = paddle.sequence_expand %context, %x, %offsets : tensor<9x4xf32>
  %1 = paddle.concat [%0, %x] {axis = 1} : tensor<9x10xf32>
  %2 = paddle.matmul %1, %w : tensor<9x5xf32>
  %3 = paddle.add %2, %b : tensor<9x5xf32>
  func.return %3 : tensor<9x5xf32>
}

// CHECK-LABEL: @concat_used_elsewhere(
// CHECK-NOT: paddle.fusion
func.func @concat_used_elsewhere(
    %x: tensor<9x6xf32>, %context: tensor<3x4xf32>, %offsets: tensor<4xi64>,
    %w: tensor<10x5xf32>, %b: tensor<5xf32>
) -> (tensor<9x10xf32>, tensor<9x5xf32>) {
  %0 = paddle.sequence_expand %context, %x, %offsets : tensor<9x4xf32>
  %1 = paddle.concat [%x, %0] {axis = 1} : tensor<9x10xf32>
  %2 = paddle.matmul %1, %w : tensor<9x5xf32>
  // expected-remark @+1 {{paddle.concat is used elsewhere}}
  %3 = paddle.add %2, %b : tensor<9x5xf32>
  func.return %1, %3 : tensor<9x10xf32>, tensor<9x5xf32>
}
