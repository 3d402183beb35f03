builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "21072a76"} {
  func.func @main(%x: tensor<?x2xf32>) -> (tensor<?x2xf32>, tensor<2xf32> {paddle.updates = "total"}) attributes {paddle.assumes = #paddle.literal<["dim(0, 0) - 1 >= 0"]>} {
    %0 = paddle.parameter "total" : tensor<2xf32> loc(unknown)
    %1 = paddle.sum %x {axis = [0]} : tensor<2xf32> loc("make.py":35:0)
    %2 = paddle.add %0, %1 : tensor<2xf32> loc("make.py":35:0)
    %3 = paddle.multiply %x, %2 : tensor<?x2xf32> loc("make.py":36:0)
    func.return %3, %2 : tensor<?x2xf32>, tensor<2xf32>
  }
}
