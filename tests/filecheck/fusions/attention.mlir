// RUN: pfx-opt %s --attention-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @norm_last(
// CHECK-NOT: paddle.softmax
// CHECK: paddle.fused_attention %x, %g, %b, %{{.*}}, %{{.*}}, %mask, %w, %b :
// CHECK-NEXT: func.return
func.func @norm_last(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>,
    %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %q = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out = paddle.fc %joined, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %sum = paddle.add %x, %out : tensor<2x5x8xf32>
  %y = paddle.layer_norm %sum, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @norm_first(
// CHECK: paddle.fused_attention %x, %g, %b, %{{.*}}, %{{.*}}, %mask, %w, %b {pre_layer_norm = true}
// CHECK-NEXT: func.return
func.func @norm_first(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>,
    %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out = paddle.fc %joined, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %y = paddle.add %out, %x : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @residual_from_the_norm(
// CHECK-NOT: paddle.fused
func.func @residual_from_the_norm(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>,
    %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v = paddle.fc %n, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out = paddle.fc %joined, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %y = paddle.add %out, %n : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}
