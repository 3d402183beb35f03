// RUN: pfx-opt %s --fc-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @with_relu(
// CHECK-NEXT: paddle.fc %x, %w, %b {in_num_col_dims = 2, activation_type = "relu"} : tensor<?x5x20xf32>
// CHECK-NEXT: func.return
func.func @with_relu(
    %x: tensor<?x5x12xf32>, %w: tensor<12x20xf32>, %b: tensor<20xf32>
) -> tensor<?x5x20xf32> {
  %0 = paddle.matmul %x, %w : tensor<?x5x20xf32>
  %1 = paddle.add %0, %b : tensor<?x5x20xf32>
  %2 = paddle.relu %1 : tensor<?x5x20xf32>
  func.return %2 : tensor<?x5x20xf32>
}

// CHECK-LABEL: @bias_first_and_dropout_between(
// CHECK-NEXT: paddle.fc %x, %w, %b : tensor<4x8xf32>
// CHECK-NEXT: func.return
func.func @bias_first_and_dropout_between(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> tensor<4x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %1 = paddle.dropout %0 {is_test = true} : tensor<4x8xf32>
  %2 = paddle.add %b, %1 : tensor<4x8xf32>
  func.return %2 : tensor<4x8xf32>
}

// CHECK-LABEL: @bias_as_a_row(
// CHECK-NEXT: %[[B:.*]] = paddle.reshape %b {shape = [8]}
// CHECK-NEXT: paddle.fc %x, %w, %[[B]] :
// CHECK-NEXT: func.return
func.func @bias_as_a_row(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<1x8xf32>
) -> tensor<4x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %1 = paddle.add %0, %b : tensor<4x8xf32>
  func.return %1 : tensor<4x8xf32>
}

// The relu stays outside.
// CHECK-LABEL: @sum_used_elsewhere(
// CHECK-NEXT: %[[FC:.*]] = paddle.fc %x, %w, %b : 
// CHECK-NEXT: paddle.relu %[[FC]]
func.func @sum_used_elsewhere(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %1 = paddle.add %0, %b : tensor<4x8xf32>
  // expected-remark @+1 {{a result of paddle.add is used elsewhere}}
  %2 = paddle.relu %1 : tensor<4x8xf32>
  func.return %1, %2 : tensor<4x8xf32>, tensor<4x8xf32>
}

// CHECK-LABEL: @product_used_elsewhere(
// CHECK-NOT: paddle.fc
func.func @product_used_elsewhere(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  // expected-remark @+1 {{a result of paddle.matmul is used elsewhere}}
  %1 = paddle.add %0, %b : tensor<4x8xf32>
  func.return %0, %1 : tensor<4x8xf32>, tensor<4x8xf32>
}

// CHECK-LABEL: @transposed_weight(
// CHECK-NOT: paddle.fc
func.func @transposed_weight(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> tensor<4x8xf32> {
  %0 = paddle.matmul %x, %w {transpose_y = true} : tensor<4x8xf32>
  // expected-remark @+1 {{paddle.matmul has transpose_y = True, not False}}
  %1 = paddle.add %0, %b : tensor<4x8xf32>
  func.return %1 : tensor<4x8xf32>
}

// CHECK-LABEL: @bias_along_rows(
// CHECK-NOT: paddle.fc
func.func @bias_along_rows(
    %x: tensor<8x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8x1xf32>
) -> tensor<8x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<8x8xf32>
  // expected-remark @+1 {{the bias is not one value for each column}}
  %1 = paddle.add %0, %b : tensor<8x8xf32>
  func.return %1 : tensor<8x8xf32>
}

// CHECK-LABEL: @bias_adds_an_axis(
// CHECK-NOT: paddle.fc
func.func @bias_adds_an_axis(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<1x1x8xf32>
) -> tensor<1x4x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  // expected-remark @+1 {{the bias is not one value for each column}}
  %1 = paddle.add %0, %b : tensor<1x4x8xf32>
  func.return %1 : tensor<1x4x8xf32>
}

// CHECK-LABEL: @batched_weight(
// CHECK-NOT: paddle.fc
func.func @batched_weight(
    %x: tensor<2x4x8xf32>, %w: tensor<2x8x8xf32>, %b: tensor<8xf32>
) -> tensor<2x4x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<2x4x8xf32>
  // expected-remark @+1 {{the weight is not a matrix}}
  %1 = paddle.add %0, %b : tensor<2x4x8xf32>
  func.return %1 : tensor<2x4x8xf32>
}

// CHECK-LABEL: @training_dropout_between(
// CHECK-NOT: paddle.fc
func.func @training_dropout_between(
    %x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>
) -> tensor<4x8xf32> {
  %0 = paddle.matmul %x, %w : tensor<4x8xf32>
  %1 = paddle.dropout %0 : tensor<4x8xf32>
  %2 = paddle.add %1, %b : tensor<4x8xf32>
  func.return %2 : tensor<4x8xf32>
}
