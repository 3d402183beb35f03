// RUN: pfx-opt %s --self-attention-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @packed(
// CHECK-NEXT: paddle.self_dp_attention %x {alpha = 0.25, head_number = 2}
// CHECK-NEXT: func.return
func.func @packed(%x: tensor<2x5x3x2x4xf32>) -> tensor<2x5x2x4xf32> {
  %0 = paddle.transpose %x {perm = [2, 0, 3, 1, 4]} : tensor<3x2x2x5x4xf32>
  %q, %k, %v = paddle.unbind %0 : tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>
  %scores = paddle.matmul %q, %k {transpose_y = true} : tensor<2x2x5x5xf32>
  %scaled = paddle.scale %scores {scale = 0.25} : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %scaled : tensor<2x2x5x5xf32>
  %1 = paddle.matmul %weights, %v : tensor<2x2x5x4xf32>
  %2 = paddle.transpose %1 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  func.return %2 : tensor<2x5x2x4xf32>
}

// CHECK-LABEL: @keys_first(
// CHECK-NOT: paddle.self_dp
func.func @keys_first(%x: tensor<2x5x3x2x4xf32>) -> tensor<2x5x2x4xf32> {
  %0 = paddle.transpose %x {perm = [2, 0, 3, 1, 4]} : tensor<3x2x2x5x4xf32>
  %k, %q, %v = paddle.unbind %0 : tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>
  %scores = paddle.matmul %q, %k {transpose_y = true} : tensor<2x2x5x5xf32>
  %scaled = paddle.scale %scores {scale = 0.25} : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %scaled : tensor<2x2x5x5xf32>
  %1 = paddle.matmul %weights, %v : tensor<2x2x5x4xf32>
  // expected-remark @+1 {{not packed as [B, S, 3, N, H]}}
  %2 = paddle.transpose %1 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  func.return %2 : tensor<2x5x2x4xf32>
}

// CHECK-LABEL: @masked(
// CHECK-NOT: paddle.self_dp
func.func @masked(%x: tensor<2x5x3x2x4xf32>, %mask: tensor<5x5xf32>) -> tensor<2x5x2x4xf32> {
  %0 = paddle.transpose %x {perm = [2, 0, 3, 1, 4]} : tensor<3x2x2x5x4xf32>
  %q, %k, %v = paddle.unbind %0 : tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>
  %scores = paddle.matmul %q, %k {transpose_y = true} : tensor<2x2x5x5xf32>
  %scaled = paddle.scale %scores {scale = 0.25} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scaled, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %1 = paddle.matmul %weights, %v : tensor<2x2x5x4xf32>
  // expected-remark @+1 {{there is a mask}}
  %2 = paddle.transpose %1 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  func.return %2 : tensor<2x5x2x4xf32>
}

// CHECK-LABEL: @softmax_over_queries(
// CHECK-NOT: paddle.self_dp
func.func @softmax_over_queries(%x: tensor<2x5x3x2x4xf32>) -> tensor<2x5x2x4xf32> {
  %0 = paddle.transpose %x {perm = [2, 0, 3, 1, 4]} : tensor<3x2x2x5x4xf32>
  %q, %k, %v = paddle.unbind %0 : tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>, tensor<2x2x5x4xf32>
  %scores = paddle.matmul %q, %k {transpose_y = true} : tensor<2x2x5x5xf32>
  %scaled = paddle.scale %scores {scale = 0.25} : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %scaled {axis = 2} : tensor<2x2x5x5xf32>
  %1 = paddle.matmul %weights, %v : tensor<2x2x5x4xf32>
  // expected-remark @+1 {{the softmax is not over the keys}}
  %2 = paddle.transpose %1 {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  func.return %2 : tensor<2x5x2x4xf32>
}
