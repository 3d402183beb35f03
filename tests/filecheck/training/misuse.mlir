// RUN: not pfx-opt %s --split-forward-backward 2>&1 | filecheck %s --check-prefix=SPLIT
// RUN: not pfx-opt %s --autodiff 2>&1 | filecheck %s --check-prefix=NAME
// RUN: not pfx-opt %s --auto-mixed-precision 2>&1 | filecheck %s --check-prefix=LEVEL

// SPLIT: error: @main has no backward pass: run --autodiff first
// NAME: error: paddle.stop_gradient names 'y': no input or parameter
// LEVEL: error: paddle.amp_level must be O1 or O2, not 'O3'
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32>
    attributes {paddle.stop_gradient = #paddle.literal<["y"]>, paddle.amp_level = "O3"} {
  %0 = paddle.exp %x : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
