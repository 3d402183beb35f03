builtin.module attributes {paddle.version = 1 : i64, paddle.weights = "35b752a6"} {
  func.func @main(%image: tensor<?x2x6x6xf32> {paddle.sizes = #paddle.literal<["s0", none, none, none]>}, %ids: tensor<?x?xi64> {paddle.sizes = #paddle.literal<["s0", none]>}) -> (tensor<?x3xf32>, tensor<?xi64>) attributes {paddle.returns = #paddle.literal<["dict", ["probabilities", 0], ["label", 1]]>, paddle.assumes = #paddle.literal<["dim(0, 0) - 1 >= 0", "dim(1, 0) - 1 >= 0", "dim(1, 1) - 1 >= 0", "dim(1, 0) - dim(0, 0) == 0"]>} {
    %0 = paddle.parameter "conv.weight" : tensor<4x2x3x3xf32> loc("conv"("classifier.py":19:0))
    %1 = paddle.parameter "conv.bias" : tensor<4xf32> loc("conv"("classifier.py":19:0))
    %2 = paddle.conv2d %image, %0 {paddings = [1, 1]} : tensor<?x4x6x6xf32> loc("conv"("classifier.py":19:0))
    %3 = paddle.reshape %1 {shape = [1, -1, 1, 1]} : tensor<1x4x1x1xf32> loc("conv"("classifier.py":19:0))
    %4 = paddle.add %2, %3 : tensor<?x4x6x6xf32> loc("conv"("classifier.py":19:0))
    %5 = paddle.parameter "norm._mean" : tensor<4xf32> loc("norm"("classifier.py":19:0))
    %6 = paddle.parameter "norm._variance" : tensor<4xf32> loc("norm"("classifier.py":19:0))
    %7 = paddle.parameter "norm.weight" : tensor<4xf32> loc("norm"("classifier.py":19:0))
    %8 = paddle.parameter "norm.bias" : tensor<4xf32> loc("norm"("classifier.py":19:0))
    %9 = paddle.batch_norm %4, %5, %6, %7, %8 {use_global_stats = true} : tensor<?x4x6x6xf32> loc("norm"("classifier.py":19:0))
    %10 = paddle.relu %9 : tensor<?x4x6x6xf32> loc("classifier.py":19:0)
    %11 = paddle.pool2d %10 {kernel_size = [2, 2], strides = [2, 2]} : tensor<?x4x3x3xf32> loc("classifier.py":19:0)
    %12 = arith.constant 0 : index
    %13 = tensor.dim %image, %12 : tensor<?x2x6x6xf32>
    %14 = paddle.reshape %11 {shape = [%13, 4, -1]} : tensor<?x4x9xf32> loc("classifier.py":20:0)
    %15 = paddle.mean %14 {axis = [-1]} : tensor<?x4xf32> loc("classifier.py":20:0)
    %16 = paddle.parameter "words.weight" : tensor<7x4xf32> loc("classifier.py":20:0)
    %17 = paddle.embedding %ids, %16 : tensor<?x?x4xf32> loc("words"("classifier.py":21:0))
    %18 = paddle.sum %17 {axis = [1]} : tensor<?x4xf32> loc("classifier.py":21:0)
    %19 = paddle.concat [%15, %18] {axis = 1} : tensor<?x8xf32> loc("classifier.py":21:0)
    %20 = paddle.parameter "mix.weight" : tensor<8xf32> loc("classifier.py":21:0)
    %21 = paddle.parameter "mix.bias" : tensor<8xf32> loc("classifier.py":21:0)
    %22 = paddle.layer_norm %19, %20, %21 : tensor<?x8xf32> loc("mix"("classifier.py":21:0))
    %23 = paddle.gelu %22 : tensor<?x8xf32> loc("classifier.py":22:0)
    %24 = paddle.parameter "head.weight" : tensor<8x3xf32> loc("classifier.py":22:0)
    %25 = paddle.parameter "head.bias" : tensor<3xf32> loc("classifier.py":22:0)
    %26 = paddle.matmul %23, %24 : tensor<?x3xf32> loc("head"("classifier.py":22:0))
    %27 = paddle.add %26, %25 : tensor<?x3xf32> loc("head"("classifier.py":22:0))
    %28 = paddle.scale %27 {scale = 0.5} : tensor<?x3xf32> loc("classifier.py":22:0)
    %29 = paddle.softmax %28 : tensor<?x3xf32> loc("classifier.py":23:0)
    %30 = paddle.argmax %28 {axis = -1} : tensor<?xi64> loc("classifier.py":23:0)
    func.return %29, %30 : tensor<?x3xf32>, tensor<?xi64>
  }
}
