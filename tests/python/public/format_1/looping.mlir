builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "9861c6a3"} {
  func.func @then1(%0: tensor<?x2xf32>) -> tensor<?x2xf32> {
    %1 = paddle.scale %0 {scale = 2.0} : tensor<?x2xf32> loc("model.json":16:0)
    func.return %1 : tensor<?x2xf32>
  }
  func.func @else2(%0: tensor<?x2xf32>) -> tensor<?x2xf32> {
    %1 = paddle.scale %0 {scale = 3.0} : tensor<?x2xf32> loc("model.json":19:0)
    %2 = paddle.scale %1 {scale = -1.0, bias = 1.0} : tensor<?x2xf32> loc("model.json":21:0)
    func.return %2 : tensor<?x2xf32>
  }
  func.func @loop0(%0: tensor<?x2xf32>) -> (tensor<i1>, tensor<?x2xf32>) {
    %1 = paddle.mean %0 : tensor<f32> loc("model.json":11:0)
    %2 = paddle.full {shape = [], value = 0.0} : tensor<f32> loc("model.json":12:0)
    %3 = paddle.greater_than %1, %2 : tensor<i1> loc("model.json":13:0)
    %4 = paddle.if %3, @then1, @else2, [%0] : tensor<?x2xf32> loc("model.json":14:0)
    %5 = paddle.abs %4 : tensor<?x2xf32> loc("model.json":23:0)
    %6 = paddle.sum %5 : tensor<f32> loc("model.json":25:0)
    %7 = paddle.full {shape = [], value = 100.0} : tensor<f32> loc("model.json":26:0)
    %8 = paddle.less_than %6, %7 : tensor<i1> loc("model.json":27:0)
    func.return %8, %4 : tensor<i1>, tensor<?x2xf32>
  }
  func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> attributes {paddle.outputs = #paddle.literal<["fetch_name_0"]>} {
    %0 = paddle.parameter "looping_0.w_0" : tensor<2x2xf32> loc("model.json":1:0)
    %1 = paddle.matmul %x, %0 : tensor<?x2xf32> loc("model.json":3:0)
    %2 = paddle.abs %1 : tensor<?x2xf32> loc("model.json":4:0)
    %3 = paddle.sum %2 : tensor<f32> loc("model.json":6:0)
    %4 = paddle.full {shape = [], value = 100.0} : tensor<f32> loc("model.json":7:0)
    %5 = paddle.less_than %3, %4 : tensor<i1> loc("model.json":8:0)
    %6 = paddle.while %5, @loop0, [%1], [] : tensor<?x2xf32> loc("model.json":9:0)
    func.return %6 : tensor<?x2xf32>
  }
}
