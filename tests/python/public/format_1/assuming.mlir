builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "3b6e2e05"} {
  func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> attributes {paddle.assumes = #paddle.literal<["dim(0, 0) - 1 >= 0", "dim(0, 0) - 3 >= 0"]>} {
    %0 = paddle.parameter "weight" : tensor<2x2xf32> loc(unknown)
    %1 = paddle.parameter "bias" : tensor<2xf32> loc(unknown)
    %2 = paddle.matmul %x, %0 : tensor<?x2xf32> loc("make.py":18:0)
    %3 = paddle.add %2, %1 : tensor<?x2xf32> loc("make.py":18:0)
    %4 = paddle.scale %3 {scale = 2.0} : tensor<?x2xf32> loc("make.py":18:0)
    func.return %4 : tensor<?x2xf32>
  }
}
