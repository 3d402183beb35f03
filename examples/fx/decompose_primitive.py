"""Keep a function as one node, and decompose it only where that is wanted."""

import paddle

import paddlefx


@paddlefx.wrap
def rms_norm(x):
    return x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)


class Decompose(paddlefx.Transformer):
    def call_function(self, target, args, kwargs):
        if target == rms_norm:
            return target(*args, **kwargs)  # on proxies, so its body is recorded
        return super().call_function(target, args, kwargs)


kept = paddlefx.symbolic_trace(lambda x: rms_norm(x) + x)
decomposed = Decompose(kept).transform()

print(kept.src, decomposed.src, sep="\n")
x = paddle.randn([2, 8])
assert "rsqrt" not in kept.src
assert "rsqrt" in decomposed.src
assert paddle.allclose(decomposed(x), kept(x))
