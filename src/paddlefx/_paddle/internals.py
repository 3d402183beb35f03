"""The private parts of Paddle that the adapter calls."""

import paddle

is_grad_enabled = paddle.base.core._has_grad
version_of = paddle.Tensor._inplace_version
