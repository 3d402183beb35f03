// RUN: pfx-opt %s --fc-elementwise-layernorm-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @with_relu(
// CHECK-NEXT: paddle.fused_fc_elementwise_layernorm %x, %w, %y, %b, %g, %b {x_num_col_dims = 2, activation_type = "relu"}
// CHECK-NEXT: func.return
func.func @with_relu(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>,
    %w: tensor<8x8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<2x5x8xf32>
  %1 = paddle.add %0, %b : tensor<2x5x8xf32>
  %2 = paddle.relu %1 : tensor<2x5x8xf32>
  %3 = paddle.add %y, %2 : tensor<2x5x8xf32>
  %4 = paddle.layer_norm %3, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %4 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @after_fc_fuse(
// CHECK-NEXT: paddle.fused_fc_elementwise_layernorm %x, %w, %y, %b, %g, %b {x_num_col_dims = 2}
// CHECK-NEXT: func.return
func.func @after_fc_fuse(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>,
    %w: tensor<8x8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %1 = paddle.add %0, %y : tensor<2x5x8xf32>
  %2 = paddle.layer_norm %1, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %2 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @only_a_bias(
// CHECK-NOT: paddle.fused
func.func @only_a_bias(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>,
    %w: tensor<8x8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<2x5x8xf32>
  %1 = paddle.add %0, %b : tensor<2x5x8xf32>
  // expected-remark @+1 {{the addend broadcasts}}
  %2 = paddle.layer_norm %1, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %2 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @with_gelu(
// CHECK-NOT: paddle.fused
func.func @with_gelu(
    %x: tensor<2x5x8xf32>, %y: tensor<2x5x8xf32>, %g: tensor<8xf32>, %b: tensor<8xf32>,
    %w: tensor<8x8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<2x5x8xf32>
  %1 = paddle.add %0, %b : tensor<2x5x8xf32>
  %2 = paddle.gelu %1 : tensor<2x5x8xf32>
  %3 = paddle.add %y, %2 : tensor<2x5x8xf32>
  %4 = paddle.layer_norm %3, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %4 : tensor<2x5x8xf32>
}
