// RUN: pfx-opt %s --const-fold --verify-diagnostics | filecheck %s

// CHECK-LABEL: @constants(
// CHECK-NEXT: %[[C:.*]] = paddle.constant [1.0, inf, 0.25]
// CHECK-NEXT: paddle.add %x, %[[C]]
func.func @constants(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = paddle.constant [1.0, -2.0, 4.0] : tensor<3xf32>
  %1 = paddle.relu %0 : tensor<3xf32>
  %2 = paddle.reciprocal %1 : tensor<3xf32>
  %3 = paddle.add %x, %2 : tensor<3xf32>
  func.return %3 : tensor<3xf32>
}

// CHECK-LABEL: @uniform_result(
// CHECK-NEXT: paddle.full {shape = [20, 20], value = 9.0}
// CHECK-NEXT: func.return
func.func @uniform_result() -> tensor<20x20xf32> {
  %0 = paddle.full {shape = [20, 20], value = 3.0} : tensor<20x20xf32>
  %1 = paddle.square %0 : tensor<20x20xf32>
  func.return %1 : tensor<20x20xf32>
}

// CHECK-LABEL: @large_result(
// CHECK-NEXT: paddle.parameter "constant.folded" : tensor<100xi64>
// CHECK-NEXT: func.return
func.func @large_result() -> tensor<100xi64> {
  %0 = paddle.arange {start = 0, end = 100} : tensor<100xi64>
  func.return %0 : tensor<100xi64>
}

// CHECK-LABEL: @no_inflating(
// CHECK-NEXT: paddle.constant [1.0, 4.0]
// CHECK-NEXT: paddle.expand
func.func @no_inflating() -> tensor<100000x2xf32> {
  %0 = paddle.constant [1.0, 2.0] : tensor<2xf32>
  %1 = paddle.square %0 : tensor<2xf32>
  %2 = paddle.expand %1 {shape = [100000, 2]} : tensor<100000x2xf32>
  func.return %2 : tensor<100000x2xf32>
}

// CHECK-LABEL: @large_on_the_way(
// CHECK-NEXT: paddle.constant [5000.0]
// CHECK-NEXT: func.return
func.func @large_on_the_way() -> tensor<f32> {
  %0 = paddle.full {shape = [100, 100], value = 0.5} : tensor<100x100xf32>
  %1 = paddle.sum %0 : tensor<f32>
  func.return %1 : tensor<f32>
}

// CHECK-LABEL: @parameter_without_a_value(
// CHECK-NEXT: paddle.parameter "w"
// CHECK-NEXT: paddle.exp
func.func @parameter_without_a_value() -> tensor<3xf32> {
  %w = paddle.parameter "w" : tensor<3xf32>
  %0 = paddle.exp %w : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// CHECK-LABEL: @random_and_generic(
// CHECK-NEXT: paddle.constant
// CHECK-NEXT: paddle.dropout
// CHECK-NEXT: paddle.generic
func.func @random_and_generic() -> (tensor<2xf32>, tensor<2xf32>) {
  %c = paddle.constant [0.5, 0.25] : tensor<2xf32>
  %0 = paddle.dropout %c : tensor<2xf32>
  %1 = paddle.generic "erfinv", [%c] : tensor<2xf32>
  func.return %0, %1 : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @symbolic_size(
// CHECK-NEXT: paddle.full
// CHECK-NEXT: paddle.exp
func.func @symbolic_size(%n: index) -> tensor<f32> {
  %0 = paddle.full {shape = [], value = %n} : tensor<f32>
  %1 = paddle.exp %0 : tensor<f32>
  func.return %1 : tensor<f32>
}

// CHECK-LABEL: @fails_when_it_runs(
// CHECK: paddle.embedding
func.func @fails_when_it_runs() -> tensor<1x1xf32> {
  %table = paddle.constant [1.0, 2.0] : tensor<2x1xf32>
  %ids = paddle.constant [7] : tensor<1xi64>
  %0 = paddle.embedding %ids, %table : tensor<1x1xf32>
  func.return %0 : tensor<1x1xf32>
}
