// RUN: pfx-opt %s --repeated-fc-relu-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @three_layers(
// CHECK-NEXT: paddle.fusion_repeated_fc_relu %x, [%w, %w, %w], [%b, %b, %b] :
// CHECK-NEXT: func.return
func.func @three_layers(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> tensor<4x8xf32> {
  %p0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %s0 = paddle.add %p0, %b : tensor<4x8xf32>
  %r0 = paddle.relu %s0 : tensor<4x8xf32>
  %r1 = paddle.fc %r0, %w, %b {activation_type = "relu"} : tensor<4x8xf32>
  %p2 = paddle.matmul %r1, %w : tensor<4x8xf32>
  %s2 = paddle.add %p2, %b : tensor<4x8xf32>
  %r2 = paddle.relu %s2 : tensor<4x8xf32>
  func.return %r2 : tensor<4x8xf32>
}

// CHECK-LABEL: @ends_where_a_layer_is_read(
// CHECK: %[[FIRST:.*]] = paddle.relu
// CHECK-NEXT: paddle.fusion_repeated_fc_relu %[[FIRST]], [%w, %w], [%b, %b] :
func.func @ends_where_a_layer_is_read(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %p0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %s0 = paddle.add %p0, %b : tensor<4x8xf32>
  %r0 = paddle.relu %s0 : tensor<4x8xf32>
  %p1 = paddle.matmul %r0, %w : tensor<4x8xf32>
  %s1 = paddle.add %p1, %b : tensor<4x8xf32>
  %r1 = paddle.relu %s1 : tensor<4x8xf32>
  %p2 = paddle.matmul %r1, %w : tensor<4x8xf32>
  %s2 = paddle.add %p2, %b : tensor<4x8xf32>
  %r2 = paddle.relu %s2 : tensor<4x8xf32>
  func.return %r0, %r2 : tensor<4x8xf32>, tensor<4x8xf32>
}

// CHECK-LABEL: @one_layer(
// CHECK-NOT: paddle.fusion
func.func @one_layer(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> tensor<4x8xf32> {
  %p0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %s0 = paddle.add %p0, %b : tensor<4x8xf32>
  %r0 = paddle.relu %s0 : tensor<4x8xf32>
  func.return %r0 : tensor<4x8xf32>
}

// CHECK-LABEL: @hidden_layer_used_elsewhere(
// CHECK-NOT: paddle.fusion
func.func @hidden_layer_used_elsewhere(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %p0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %s0 = paddle.add %p0, %b : tensor<4x8xf32>
  %r0 = paddle.relu %s0 : tensor<4x8xf32>
  %p1 = paddle.matmul %r0, %w : tensor<4x8xf32>
  %s1 = paddle.add %p1, %b : tensor<4x8xf32>
  // expected-remark @+1 {{used elsewhere}}
  %r1 = paddle.relu %s1 : tensor<4x8xf32>
  func.return %r0, %r1 : tensor<4x8xf32>, tensor<4x8xf32>
}
