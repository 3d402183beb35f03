// RUN: pfx-opt %s --seqpool-concat-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @plain(
// CHECK-NEXT: paddle.fusion_seqpool_concat [%x, %y], [%offsets, %offsets] {pooltype = "SQRT"}
// CHECK-NEXT: func.return
func.func @plain(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>
) -> tensor<3x12xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SQRT"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SQRT"} : tensor<3x6xf32>
  %2 = paddle.concat [%0, %1] {axis = 1} : tensor<3x12xf32>
  func.return %2 : tensor<3x12xf32>
}

// CHECK-LABEL: @mixed(
// CHECK-NOT: paddle.fusion
func.func @mixed(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>
) -> tensor<3x12xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SQRT"} : tensor<3x6xf32>
  // expected-remark @+1 {{pooled differently}}
  %2 = paddle.concat [%0, %1] {axis = 1} : tensor<3x12xf32>
  func.return %2 : tensor<3x12xf32>
}

// CHECK-LABEL: @largest(
// CHECK-NOT: paddle.fusion
func.func @largest(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>
) -> tensor<3x12xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "MAX"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "MAX"} : tensor<3x6xf32>
  // expected-remark @+1 {{no MAX pooling}}
  %2 = paddle.concat [%0, %1] {axis = 1} : tensor<3x12xf32>
  func.return %2 : tensor<3x12xf32>
}

// CHECK-LABEL: @padded_with_ones(
// CHECK-NOT: paddle.fusion
func.func @padded_with_ones(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>
) -> tensor<3x12xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SUM", pad_value = 1.0} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SUM", pad_value = 1.0} : tensor<3x6xf32>
  // expected-remark @+1 {{pad_value = 1.0}}
  %2 = paddle.concat [%0, %1] {axis = 1} : tensor<3x12xf32>
  func.return %2 : tensor<3x12xf32>
}

// CHECK-LABEL: @along_rows(
// CHECK-NOT: paddle.fusion
func.func @along_rows(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>
) -> tensor<6x6xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  // expected-remark @+1 {{not of columns}}
  %2 = paddle.concat [%0, %1] : tensor<6x6xf32>
  func.return %2 : tensor<6x6xf32>
}
