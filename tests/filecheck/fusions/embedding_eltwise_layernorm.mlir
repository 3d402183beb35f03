// RUN: pfx-opt %s --embedding-eltwise-layernorm-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @three_tables(
// CHECK-NEXT: paddle.fused_embedding_eltwise_layernorm [%ids, %ids, %places], [%t, %t, %t], %b, %g :
// CHECK-NEXT: func.return
func.func @three_tables(
    %ids: tensor<2x5xi64>, %places: tensor<5xi64>, %t: tensor<30x8xf32>, %g: tensor<8xf32>,
    %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.embedding %ids, %t : tensor<2x5x8xf32>
  %1 = paddle.embedding %places, %t : tensor<5x8xf32>
  %2 = paddle.add %0, %1 : tensor<2x5x8xf32>
  %3 = paddle.embedding %ids, %t : tensor<2x5x8xf32>
  %4 = paddle.add %3, %2 : tensor<2x5x8xf32>
  %5 = paddle.layer_norm %4, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %5 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @padding_index(
// CHECK: %[[ZEROED:.*]] = paddle.where
// CHECK-NEXT: paddle.fused_embedding_eltwise_layernorm [%ids, %places], [%[[ZEROED]], %t]
func.func @padding_index(
    %ids: tensor<2x5xi64>, %places: tensor<5xi64>, %t: tensor<30x8xf32>, %g: tensor<8xf32>,
    %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.embedding %ids, %t {padding_idx = 3} : tensor<2x5x8xf32>
  %1 = paddle.embedding %places, %t : tensor<5x8xf32>
  %2 = paddle.add %0, %1 : tensor<2x5x8xf32>
  %3 = paddle.layer_norm %2, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %3 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @other_term(
// CHECK-NOT: paddle.fused
func.func @other_term(
    %ids: tensor<2x5xi64>, %places: tensor<5xi64>, %t: tensor<30x8xf32>, %g: tensor<8xf32>,
    %b: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %0 = paddle.embedding %ids, %t : tensor<2x5x8xf32>
  %1 = paddle.embedding %places, %t : tensor<5x8xf32>
  %2 = paddle.add %0, %1 : tensor<2x5x8xf32>
  %3 = paddle.add %2, %b : tensor<2x5x8xf32>
  %4 = paddle.layer_norm %3, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %4 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @embedding_used_elsewhere(
// CHECK-NOT: paddle.fused
func.func @embedding_used_elsewhere(
    %ids: tensor<2x5xi64>, %places: tensor<5xi64>, %t: tensor<30x8xf32>, %g: tensor<8xf32>,
    %b: tensor<8xf32>
) -> (tensor<2x5x8xf32>, tensor<2x5x8xf32>) {
  %0 = paddle.embedding %ids, %t : tensor<2x5x8xf32>
  %1 = paddle.embedding %places, %t : tensor<5x8xf32>
  %2 = paddle.add %0, %1 : tensor<2x5x8xf32>
  // expected-remark @+1 {{paddle.embedding is used elsewhere}}
  %3 = paddle.layer_norm %2, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  func.return %0, %3 : tensor<2x5x8xf32>, tensor<2x5x8xf32>
}
