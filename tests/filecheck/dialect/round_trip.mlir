// RUN: pfx-opt %s --print-locations > %t.first
// RUN: pfx-opt - --print-locations < %t.first > %t.second
// RUN: diff %t.first %t.second
// RUN: filecheck %s < %t.second

// CHECK: module attributes {paddle.version = 1

// CHECK-LABEL: @floats(
// CHECK-NEXT: paddle.constant [inf, -inf, nan, -0.0, 0.0, 123456789.0, 1.0e-30]
// CHECK-NEXT: paddle.full {shape = [2], value = -0.0, dtype = float64}
func.func @floats() -> (tensor<7xf32>, tensor<2xf64>) {
  %0 = paddle.constant [inf, -inf, nan, -0.0, 0.0, 123456789.0, 1.0e-30] : tensor<7xf32>
  %1 = paddle.full {shape = [2], value = -0.0, dtype = float64} : tensor<2xf64>
  func.return %0, %1 : tensor<7xf32>, tensor<2xf64>
}

// CHECK-LABEL: @integers(
// CHECK-NEXT: paddle.constant [9007199254740993, -9223372036854775808]
func.func @integers() -> tensor<2xi64> {
  %0 = paddle.constant [9007199254740993, -9223372036854775808] : tensor<2xi64>
  func.return %0 : tensor<2xi64>
}

// CHECK-LABEL: @defaults_are_left_out(
// CHECK-NEXT: paddle.conv2d %x, %w {strides = [2, 2]} : tensor<?x8x?x?xf32>
func.func @defaults_are_left_out(%x: tensor<?x3x?x?xf32>, %w: tensor<8x3x3x3xf32>) -> tensor<?x8x?x?xf32> {
  %0 = paddle.conv2d %x, %w {groups = 1, strides = [2, 2], data_format = "NCHW"} : tensor<?x8x?x?xf32>
  func.return %0 : tensor<?x8x?x?xf32>
}

// CHECK-LABEL: @sizes(
// CHECK: %[[ROWS:.*]] = tensor.dim %x
// CHECK: %[[TOTAL:.*]] = arith.muli %[[ROWS]]
// CHECK-NEXT: paddle.reshape %x {shape = [%[[TOTAL]], 2]} : tensor<?x2xf32>
func.func @sizes(%x: tensor<?x6xf32>) -> tensor<?x2xf32> {
  %zero = arith.constant 0 : index
  %three = arith.constant 3 : index
  %rows = tensor.dim %x, %zero : tensor<?x6xf32>
  %total = arith.muli %three, %rows : index
  %0 = paddle.reshape %x {shape = [%total, 2]} : tensor<?x2xf32>
  func.return %0 : tensor<?x2xf32>
}

// CHECK-LABEL: @state(
// CHECK-SAME: {paddle.updates = "count \22a\22"}
// CHECK-NEXT: paddle.parameter "count \22a\22" : tensor<f32> loc("model.py":3:5)
// CHECK-NEXT: paddle.generic "erfinv", [%{{.*}}] {effects = true} : tensor<f32> loc("net.head"("model.py":4:9))
func.func @state() -> (tensor<f32> {paddle.updates = "count \"a\""}) {
  %0 = paddle.parameter "count \"a\"" : tensor<f32> loc("model.py":3:5)
  %1 = paddle.generic "erfinv", [%0] {effects = true} : tensor<f32> loc("net.head"("model.py":4:9))
  func.return %1 : tensor<f32>
}
