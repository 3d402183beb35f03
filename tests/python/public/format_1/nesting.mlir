builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "3b6e2e05"} {
  func.func @main(%x: tensor<?x2xf32>) -> (tensor<?x2xf32>, tensor<?xi64>, tensor<f32>) attributes {paddle.returns = #paddle.literal<["dict", ["pair", ["tuple", 0, ["list", 1, ["value", none]]]], ["name", ["value", "net"]], ["mean", 2]]>, paddle.assumes = #paddle.literal<["dim(0, 0) - 1 >= 0"]>} {
    %0 = paddle.parameter "weight" : tensor<2x2xf32> loc(unknown)
    %1 = paddle.parameter "bias" : tensor<2xf32> loc(unknown)
    %2 = paddle.matmul %x, %0 : tensor<?x2xf32> loc("make.py":41:0)
    %3 = paddle.add %2, %1 : tensor<?x2xf32> loc("make.py":41:0)
    %4 = paddle.argmax %3 {axis = -1} : tensor<?xi64> loc("make.py":42:0)
    %5 = paddle.mean %3 : tensor<f32> loc("make.py":42:0)
    func.return %3, %4, %5 : tensor<?x2xf32>, tensor<?xi64>, tensor<f32>
  }
}
