// RUN: pfx-opt %s --multi-transformer-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @two_layers(
// CHECK-NOT: paddle.triu
// CHECK: paddle.fused_multi_transformer %x, [%g, %g], [%b, %b],
// CHECK-NEXT: func.return
func.func @two_layers(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %all = paddle.full {shape = [5, 5], value = -inf} : tensor<5x5xf32>
  %mask = paddle.triu %all {diagonal = 1} : tensor<5x5xf32>
  %n1 = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q1 = paddle.fc %n1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs1 = paddle.reshape %q1 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh1 = paddle.transpose %qs1 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k1 = paddle.fc %n1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks1 = paddle.reshape %k1 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh1 = paddle.transpose %ks1 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v1 = paddle.fc %n1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs1 = paddle.reshape %v1 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh1 = paddle.transpose %vs1 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled1 = paddle.scale %qh1 {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores1 = paddle.matmul %scaled1, %kh1 {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked1 = paddle.add %scores1, %mask : tensor<2x2x5x5xf32>
  %weights1 = paddle.softmax %masked1 : tensor<2x2x5x5xf32>
  %heads1 = paddle.matmul %weights1, %vh1 : tensor<2x2x5x4xf32>
  %rows1 = paddle.transpose %heads1 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined1 = paddle.reshape %rows1 {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out1 = paddle.fc %joined1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %mid1 = paddle.add %x, %out1 : tensor<2x5x8xf32>
  %m1 = paddle.layer_norm %mid1, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up1 = paddle.fc %m1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden1 = paddle.gelu %up1 : tensor<2x5x8xf32>
  %down1 = paddle.fc %hidden1, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %y1 = paddle.add %mid1, %down1 : tensor<2x5x8xf32>
  %n2 = paddle.layer_norm %y1, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q2 = paddle.fc %n2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs2 = paddle.reshape %q2 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh2 = paddle.transpose %qs2 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k2 = paddle.fc %n2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks2 = paddle.reshape %k2 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh2 = paddle.transpose %ks2 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v2 = paddle.fc %n2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs2 = paddle.reshape %v2 {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh2 = paddle.transpose %vs2 {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled2 = paddle.scale %qh2 {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores2 = paddle.matmul %scaled2, %kh2 {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked2 = paddle.add %scores2, %mask : tensor<2x2x5x5xf32>
  %weights2 = paddle.softmax %masked2 : tensor<2x2x5x5xf32>
  %heads2 = paddle.matmul %weights2, %vh2 : tensor<2x2x5x4xf32>
  %rows2 = paddle.transpose %heads2 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined2 = paddle.reshape %rows2 {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out2 = paddle.fc %joined2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %mid2 = paddle.add %y1, %out2 : tensor<2x5x8xf32>
  %m2 = paddle.layer_norm %mid2, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up2 = paddle.fc %m2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden2 = paddle.gelu %up2 : tensor<2x5x8xf32>
  %down2 = paddle.fc %hidden2, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %y2 = paddle.add %mid2, %down2 : tensor<2x5x8xf32>
  func.return %y2 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @sees_one_ahead(
// CHECK-NOT: paddle.fused
func.func @sees_one_ahead(
    %x: tensor<2x5x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %all = paddle.full {shape = [5, 5], value = -inf} : tensor<5x5xf32>
  %mask = paddle.triu %all {diagonal = 2} : tensor<5x5xf32>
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
  %mid = paddle.add %x, %out : tensor<2x5x8xf32>
  %m = paddle.layer_norm %mid, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up = paddle.fc %m, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up : tensor<2x5x8xf32>
  %down = paddle.fc %hidden, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  // expected-remark @+1 {{the mask is not known to be causal}}
  %y = paddle.add %mid, %down : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}
