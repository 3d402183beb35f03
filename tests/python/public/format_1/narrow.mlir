builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "b73090e4"} {
  func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> attributes {paddle.assumes = #paddle.literal<["dim(0, 0) - 1 >= 0"]>} {
    %0 = paddle.cast %x {dtype = bfloat16} : tensor<?x2xbf16> loc("make.py":51:0)
    %1 = paddle.cast %0 {dtype = float32} : tensor<?x2xf32> loc("make.py":51:0)
    %2 = paddle.parameter "table" : tensor<2x2xbf16> loc("make.py":51:0)
    %3 = paddle.cast %2 {dtype = float32} : tensor<2x2xf32> loc("make.py":51:0)
    %4 = paddle.matmul %1, %3 : tensor<?x2xf32> loc("make.py":51:0)
    func.return %4 : tensor<?x2xf32>
  }
}
