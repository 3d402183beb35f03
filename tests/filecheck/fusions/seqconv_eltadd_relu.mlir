// RUN: pfx-opt %s --seqconv-eltadd-relu-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @plain(
// CHECK-NEXT: paddle.fusion_seqconv_eltadd_relu %x, %offsets, %w, %b {context_length = 3, context_start = -1}
// CHECK-NEXT: func.return
func.func @plain(
    %x: tensor<9x6xf32>, %offsets: tensor<4xi64>, %w: tensor<18x5xf32>, %b: tensor<5xf32>
) -> tensor<9x5xf32> {
  %0 = paddle.sequence_conv %x, %offsets, %w {context_length = 3, context_start = -1} : tensor<9x5xf32>
  %1 = paddle.add %b, %0 : tensor<9x5xf32>
  %2 = paddle.relu %1 : tensor<9x5xf32>
  func.return %2 : tensor<9x5xf32>
}

// CHECK-LABEL: @addend_for_each_row(
// CHECK-NOT: paddle.fusion
func.func @addend_for_each_row(
    %x: tensor<9x6xf32>, %offsets: tensor<4xi64>, %w: tensor<18x5xf32>, %b: tensor<9x5xf32>
) -> tensor<9x5xf32> {
  %0 = paddle.sequence_conv %x, %offsets, %w {context_length = 3, context_start = -1} : tensor<9x5xf32>
  %1 = paddle.add %b, %0 : tensor<9x5xf32>
  // expected-remark @+1 {{not one value for each column}}
  %2 = paddle.relu %1 : tensor<9x5xf32>
  func.return %2 : tensor<9x5xf32>
}
