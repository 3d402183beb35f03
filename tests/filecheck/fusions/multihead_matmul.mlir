// RUN: pfx-opt %s --multihead-matmul-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @self_attention(
// CHECK-NOT: paddle.softmax
// CHECK: paddle.multihead_matmul %x, %{{.*}}, %{{.*}}, %mask {alpha = 0.5, head_number = 2}
// CHECK-NEXT: func.return
func.func @self_attention(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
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
  func.return %joined : tensor<2x5x8xf32>
}

// CHECK-LABEL: @weights_returned(
// CHECK-NOT: paddle.multihead
func.func @weights_returned(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x2x5x5xf32>) {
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
  // expected-remark @+1 {{paddle.softmax is used elsewhere}}
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  func.return %joined, %weights : tensor<2x5x8xf32>, tensor<2x2x5x5xf32>
}

// CHECK-LABEL: @cross_attention(
// CHECK-NOT: paddle.multihead
func.func @cross_attention(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>,
    %memory: tensor<2x5x8xf32>
) -> tensor<2x5x8xf32> {
  %q = paddle.fc %x, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k = paddle.fc %memory, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v = paddle.fc %memory, %w, %b {in_num_col_dims = 2} : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  func.return %joined : tensor<2x5x8xf32>
}
