// RUN: pfx-opt %s --multi-transformer-int8-fuse --verify-diagnostics | filecheck %s

// CHECK-LABEL: @one_layer(
// CHECK-NOT: quantize_linear
// CHECK: paddle.fused_multi_transformer_int8 %x, [%g], [%b],
// CHECK-NEXT: func.return
func.func @one_layer(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xi8>, %range: tensor<1xf32>,
    %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q_steps = paddle.quantize_linear %n, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %q_in = paddle.dequantize_linear %q_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %q_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %q = paddle.matmul %q_in, %q_w : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k_steps = paddle.quantize_linear %n, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %k_in = paddle.dequantize_linear %k_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %k_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %k = paddle.matmul %k_in, %k_w : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v_steps = paddle.quantize_linear %n, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %v_in = paddle.dequantize_linear %v_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %v_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %v = paddle.matmul %v_in, %v_w : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out_steps = paddle.quantize_linear %joined, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %out_in = paddle.dequantize_linear %out_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %out_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %out = paddle.matmul %out_in, %out_w : tensor<2x5x8xf32>
  %mid = paddle.add %x, %out : tensor<2x5x8xf32>
  %m = paddle.layer_norm %mid, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up_steps = paddle.quantize_linear %m, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %up_in = paddle.dequantize_linear %up_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %up_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %up = paddle.matmul %up_in, %up_w : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up : tensor<2x5x8xf32>
  %down_steps = paddle.quantize_linear %hidden, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %down_in = paddle.dequantize_linear %down_steps, %range {quant_axis = -1} : tensor<2x5x8xf32>
  %down_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %down = paddle.matmul %down_in, %down_w : tensor<2x5x8xf32>
  %y = paddle.add %mid, %down : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}

// CHECK-LABEL: @four_bits(
// CHECK-NOT: paddle.fused
func.func @four_bits(
    %x: tensor<2x5x8xf32>, %mask: tensor<2x1x5x5xf32>, %w: tensor<8x8xi8>, %range: tensor<1xf32>,
    %b: tensor<8xf32>, %g: tensor<8xf32>
) -> tensor<2x5x8xf32> {
  %n = paddle.layer_norm %x, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %q_steps = paddle.quantize_linear %n, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %q_in = paddle.dequantize_linear %q_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %q_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %q = paddle.matmul %q_in, %q_w : tensor<2x5x8xf32>
  %qs = paddle.reshape %q {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %qh = paddle.transpose %qs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %k_steps = paddle.quantize_linear %n, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %k_in = paddle.dequantize_linear %k_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %k_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %k = paddle.matmul %k_in, %k_w : tensor<2x5x8xf32>
  %ks = paddle.reshape %k {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %kh = paddle.transpose %ks {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %v_steps = paddle.quantize_linear %n, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %v_in = paddle.dequantize_linear %v_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %v_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %v = paddle.matmul %v_in, %v_w : tensor<2x5x8xf32>
  %vs = paddle.reshape %v {shape = [0, 0, 2, 4]} : tensor<2x5x2x4xf32>
  %vh = paddle.transpose %vs {perm = [0, 2, 1, 3]} : tensor<2x2x5x4xf32>
  %scaled = paddle.scale %qh {scale = 0.5} : tensor<2x2x5x4xf32>
  %scores = paddle.matmul %scaled, %kh {transpose_y = true} : tensor<2x2x5x5xf32>
  %masked = paddle.add %scores, %mask : tensor<2x2x5x5xf32>
  %weights = paddle.softmax %masked : tensor<2x2x5x5xf32>
  %heads = paddle.matmul %weights, %vh : tensor<2x2x5x4xf32>
  %rows = paddle.transpose %heads {perm = [0, 2, 1, 3]} : tensor<2x5x2x4xf32>
  %joined = paddle.reshape %rows {shape = [0, 0, 8]} : tensor<2x5x8xf32>
  %out_steps = paddle.quantize_linear %joined, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %out_in = paddle.dequantize_linear %out_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %out_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %out = paddle.matmul %out_in, %out_w : tensor<2x5x8xf32>
  %mid = paddle.add %x, %out : tensor<2x5x8xf32>
  %m = paddle.layer_norm %mid, %g, %b {begin_norm_axis = 2} : tensor<2x5x8xf32>
  %up_steps = paddle.quantize_linear %m, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %up_in = paddle.dequantize_linear %up_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %up_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %up = paddle.matmul %up_in, %up_w : tensor<2x5x8xf32>
  %hidden = paddle.gelu %up : tensor<2x5x8xf32>
  %down_steps = paddle.quantize_linear %hidden, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %down_in = paddle.dequantize_linear %down_steps, %range {quant_axis = -1, bit_length = 4, qmin = -8, qmax = 7} : tensor<2x5x8xf32>
  %down_w = paddle.dequantize_linear %w, %g {quant_axis = 1} : tensor<8x8xf32>
  %down = paddle.matmul %down_in, %down_w : tensor<2x5x8xf32>
  // expected-remark @+1 {{has bit_length = 4, not 8}}
  %y = paddle.add %mid, %down : tensor<2x5x8xf32>
  func.return %y : tensor<2x5x8xf32>
}
