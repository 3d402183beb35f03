// RUN: pfx-opt %s --feedforward-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @norm_first(
// CHECK-NEXT: paddle.fused_feedforward %x, %w, %b, %w, %b, %g, %b {pre_layer_norm = true, act_method = "gelu"}
// CHECK-NEXT: func.return
func.func @norm_first(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up : tensor<2x5x8xf32>
  %down = paddle.fc %hidden, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %y = paddle.add %x, %down : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @norm_last(
// CHECK-NEXT: paddle.fused_feedforward %x, %w, %b, %w, %b, %g, %b :
// CHECK-NEXT: func.return
func.func @norm_last(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %up = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden = paddle.relu %up : tensor<2x5x8xf32>
  %down = paddle.fc %hidden, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %sum = paddle.add %down, %x : tensor<2x5x8xf32>
  %y = paddle.layer_norm %sum, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @approximate_gelu(
// CHECK-NOT: paddle.fused
func.func @approximate_gelu(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up {approximate = true} : tensor<2x5x8xf32>
  %down = paddle.fc %hidden, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  // expected-remark @+1 {{approximate = True}}
  %y = paddle.add %x, %down : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @norm_used_elsewhere(
// CHECK-NOT: paddle.fused
func.func @norm_used_elsewhere(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x5x8xf32>) {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up : tensor<2x5x8xf32>
  %down = paddle.fc %hidden, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  // expected-remark @+1 {{paddle.layer_norm is used elsewhere}}
  %y = paddle.add %x, %down : tensor<2x5x8xf32>
  func.return %n, %y : tensor<2x5x8xf32>, tensor<2x5x8xf32>
}
