// RUN: pfx-opt %s --bn-add-act-fuse --verify-diagnostics | filecheck %s

// What reads the new mean moves below the fused op.
// CHECK-LABEL: @statistics_read_early(
// CHECK-NEXT: %[[OUT:.*]], %[[MEAN:.*]], %[[VARIANCE:.*]] = paddle.fused_bn_add_activation %x, %z, %v, %v, %v, %v {momentum = 0.5}
// CHECK-NEXT: %[[EARLY:.*]] = paddle.exp %[[MEAN]]
// CHECK-NEXT: func.return %[[OUT]], %[[EARLY]], %[[VARIANCE]]
func.func @statistics_read_early(
    %x: tensor<2x4x4x4xf32>, %z: tensor<2x4x4x4xf32>, %v: tensor<4xf32>
) -> (tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0, %mean, %variance = paddle.batch_norm %x, %v, %v, %v, %v {is_test = false, momentum = 0.5, data_format = "NHWC"} : tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>
  %early = paddle.exp %mean : tensor<4xf32>
  %1 = paddle.add %z, %0 : tensor<2x4x4x4xf32>
  %2 = paddle.relu %1 : tensor<2x4x4x4xf32>
  func.return %2, %early, %variance : tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @addend_needs_the_statistics(
// CHECK-NOT: paddle.fused
func.func @addend_needs_the_statistics(
    %x: tensor<2x4x4x4xf32>, %z: tensor<2x4x4x4xf32>, %v: tensor<4xf32>
) -> tensor<2x4x4x4xf32> {
  %0, %mean, %variance = paddle.batch_norm %x, %v, %v, %v, %v {is_test = false, momentum = 0.5, data_format = "NHWC"} : tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>
  %shifted = paddle.add %z, %mean : tensor<2x4x4x4xf32>
  %1 = paddle.add %0, %shifted : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{a result is needed before the fused op could run}}
  %2 = paddle.relu %1 : tensor<2x4x4x4xf32>
  func.return %2 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @channels_first(
// CHECK-NOT: paddle.fused
func.func @channels_first(
    %x: tensor<2x4x4x4xf32>, %z: tensor<2x4x4x4xf32>, %v: tensor<4xf32>
) -> tensor<2x4x4x4xf32> {
  %0, %mean, %variance = paddle.batch_norm %x, %v, %v, %v, %v {is_test = false} : tensor<2x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>
  %1 = paddle.add %0, %z : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{data_format = 'NCHW'}}
  %2 = paddle.relu %1 : tensor<2x4x4x4xf32>
  func.return %2 : tensor<2x4x4x4xf32>
}

// CHECK-LABEL: @inference(
// CHECK-NOT: paddle.fused
func.func @inference(
    %x: tensor<2x4x4x4xf32>, %z: tensor<2x4x4x4xf32>, %v: tensor<4xf32>
) -> tensor<2x4x4x4xf32> {
  %0 = paddle.batch_norm %x, %v, %v, %v, %v {data_format = "NHWC"} : tensor<2x4x4x4xf32>
  %1 = paddle.add %0, %z : tensor<2x4x4x4xf32>
  // expected-remark @+1 {{the norm is not training}}
  %2 = paddle.relu %1 : tensor<2x4x4x4xf32>
  func.return %2 : tensor<2x4x4x4xf32>
}
