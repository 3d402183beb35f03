// RUN: pfx-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  // expected-error @+1 {{contract sizes 3 and 2}}
  %0 = paddle.matmul %x, %x : tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// -----

func.func @f(%x: tensor<2x3xf32>, %y: tensor<4xf32>) -> tensor<2x3xf32> {
  // expected-error @+1 {{do not broadcast}}
  %0 = paddle.add %x, %y : tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// -----

func.func @f(%x: tensor<2xf32>, %y: tensor<2xf64>) -> tensor<2xf32> {
  // expected-error @+1 {{operands mix float32 and float64}}
  %0 = paddle.add %x, %y : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  // expected-error @+1 {{gives tensor<2x3xf32>, not tensor<3x2xf32>}}
  %0 = paddle.relu %x : tensor<3x2xf32>
  func.return %0 : tensor<3x2xf32>
}

// -----

func.func @f(%x: tensor<1x3x8x8xf32>, %w: tensor<4x2x1x1xf32>) -> tensor<1x4x8x8xf32> {
  // expected-error @+1 {{the input has 3 channels, but the filter takes 2}}
  %0 = paddle.conv2d %x, %w : tensor<1x4x8x8xf32>
  func.return %0 : tensor<1x4x8x8xf32>
}

// -----

func.func @f(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-error @+1 {{has no attribute 'typo'}}
  %0 = paddle.matmul %x, %x {typo = 1} : tensor<2x2xf32>
  func.return %0 : tensor<2x2xf32>
}

// -----

func.func @f(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-error @+1 {{'activation_type' must be}}
  %0 = paddle.fc %x, %x {activation_type = "gelu"} : tensor<2x2xf32>
  func.return %0 : tensor<2x2xf32>
}

// -----

func.func @f(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-error @+1 {{'bias' must have rank 1}}
  %0 = paddle.fc %x, %x, %x : tensor<2x2xf32>
  func.return %0 : tensor<2x2xf32>
}

// -----

func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{paddle.add needs 'y'}}
  %0 = paddle.add %x : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{paddle.nonsense}}
  %0 = paddle.nonsense %x : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{used before assignment}}
  %0 = paddle.exp %1 : tensor<2xf32>
  %1 = paddle.exp %x : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// -----

func.func @f() -> tensor<3xf32> {
  // expected-error @+1 {{2 values do not fill}}
  %0 = paddle.constant [1.0, 2.0] : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// -----

// expected-error @+1 {{this file has format 99}}
builtin.module attributes {paddle.version = 99} {}
