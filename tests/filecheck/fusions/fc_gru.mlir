// RUN: pfx-opt %s --fc-gru-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @plain(
// CHECK-NEXT: paddle.fusion_gru %x, %offsets, none, %w, %u, %b {is_reverse = true}
// CHECK-NEXT: func.return
func.func @plain(
    %x: tensor<9x6xf32>, %offsets: tensor<4xi64>, %w: tensor<6x12xf32>, %u: tensor<4x12xf32>,
    %b: tensor<1x12xf32>
) -> tensor<9x4xf32> {
  %0 = paddle.matmul %x, %w : tensor<9x12xf32>
  %1 = paddle.gru %0, %offsets, none, %u, %b {is_reverse = true} : tensor<9x4xf32>
  func.return %1 : tensor<9x4xf32>
}

// CHECK-LABEL: @two_biases(
// CHECK-NEXT: %[[B:.*]] = paddle.add %b, %b
// CHECK-NEXT: paddle.fusion_gru %x, %offsets, none, %w, %u, %[[B]]
func.func @two_biases(
    %x: tensor<9x6xf32>, %offsets: tensor<4xi64>, %w: tensor<6x12xf32>, %u: tensor<4x12xf32>,
    %b: tensor<1x12xf32>
) -> tensor<9x4xf32> {
  %0 = paddle.matmul %x, %w : tensor<9x12xf32>
  %1 = paddle.add %0, %b : tensor<9x12xf32>
  %2 = paddle.gru %1, %offsets, none, %u, %b : tensor<9x4xf32>
  func.return %2 : tensor<9x4xf32>
}

// CHECK-LABEL: @projection_used_elsewhere(
// CHECK-NOT: paddle.fusion
func.func @projection_used_elsewhere(
    %x: tensor<9x6xf32>, %offsets: tensor<4xi64>, %w: tensor<6x12xf32>, %u: tensor<4x12xf32>,
    %b: tensor<1x12xf32>
) -> (tensor<9x12xf32>, tensor<9x4xf32>) {
  %0 = paddle.matmul %x, %w : tensor<9x12xf32>
  // expected-remark @+1 {{used elsewhere}}
  %1 = paddle.gru %0, %offsets, none, %u : tensor<9x4xf32>
  func.return %0, %1 : tensor<9x12xf32>, tensor<9x4xf32>
}
