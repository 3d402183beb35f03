// RUN: pfx-opt %s --seqpool-cvm-concat-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @plain(
// CHECK-NEXT: paddle.fusion_seqpool_cvm_concat [%x, %y], [%offsets, %offsets], %clicks :
// CHECK-NEXT: func.return
func.func @plain(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>, %clicks: tensor<3x2xf32>
) -> tensor<3x12xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %2 = paddle.cvm %0, %clicks : tensor<3x6xf32>
  %3 = paddle.cvm %1, %clicks : tensor<3x6xf32>
  %4 = paddle.concat [%2, %3] {axis = 1} : tensor<3x12xf32>
  func.return %4 : tensor<3x12xf32>
}

// CHECK-LABEL: @counts_dropped(
// CHECK-NOT: paddle.fusion
func.func @counts_dropped(
    %x: tensor<9x6xf32>, %y: tensor<9x6xf32>, %offsets: tensor<4xi64>, %clicks: tensor<3x2xf32>
) -> tensor<3x10xf32> {
  %0 = paddle.sequence_pool %x, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %1 = paddle.sequence_pool %y, %offsets {pooltype = "SUM"} : tensor<3x6xf32>
  %2 = paddle.cvm %0, %clicks {use_cvm = false} : tensor<3x4xf32>
  %3 = paddle.cvm %1, %clicks : tensor<3x6xf32>
  // expected-remark @+1 {{use_cvm = False}}
  %4 = paddle.concat [%2, %3] {axis = 1} : tensor<3x10xf32>
  func.return %4 : tensor<3x10xf32>
}
