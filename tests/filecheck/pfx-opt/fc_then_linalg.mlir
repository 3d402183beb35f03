// A hand-written file needs no weights beside it.
// RUN: pfx-opt %s --fc-fuse --const-fold --print-locations | filecheck %s
// RUN: pfx-opt %s --fc-fuse --convert-paddle-to-linalg | filecheck %s --check-prefix=LINALG

// CHECK: %[[W:.*]] = paddle.parameter "w"
// CHECK-NEXT: %[[B:.*]] = paddle.constant [2.0, 4.0] : tensor<2xf32> loc("model.py":2:1)
// CHECK-NEXT: paddle.fc %x, %[[W]], %[[B]] {activation_type = "relu"} : tensor<?x2xf32> loc("head"("model.py":3:1))
// CHECK-NEXT: func.return

// LINALG: func.func @main(%{{.*}}: tensor<?x3xf32>, %{{.*}}: tensor<3x2xf32>)
// LINALG-NOT: paddle.fc
// LINALG: linalg.generic {{.*}}["parallel", "parallel", "reduction"]
// LINALG: arith.mulf
// LINALG-NEXT: arith.addf
func.func @main(%x: tensor<?x3xf32>) -> tensor<?x2xf32> {
  %w = paddle.parameter "w" : tensor<3x2xf32>
  %half = paddle.constant [1.0, 2.0] : tensor<2xf32> loc("model.py":1:1)
  %b = paddle.add %half, %half : tensor<2xf32> loc("model.py":2:1)
  %0 = paddle.matmul %x, %w : tensor<?x2xf32> loc("head"("model.py":3:1))
  %1 = paddle.add %0, %b : tensor<?x2xf32> loc("head"("model.py":4:1))
  %2 = paddle.relu %1 : tensor<?x2xf32> loc("head"("model.py":5:1))
  func.return %2 : tensor<?x2xf32>
}
