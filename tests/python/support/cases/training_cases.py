"""Training scenarios: gradients, optimizers and tensor hooks.

Each case applies ``wrap`` to a function or layer, calls it, and returns what it observed.
The observation must be the same whether ``wrap`` is the identity or the compiler.
"""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn


def may_break(case):
    """The others are compiled with `full_graph=True`."""
    case.may_break = True
    return case


def rand(*shape):
    return paddle.to_tensor(np.random.standard_normal(shape).astype("float32"))


def leaf(*shape):
    x = rand(*shape)
    x.stop_gradient = False
    return x


def snapshot(tensor):
    return None if tensor is None else tensor.numpy().copy()


def randomized(layer):
    """Give every bias, affine weight and statistic a non-trivial value."""
    for name, tensor in layer.state_dict().items():
        if name.endswith("_variance"):
            tensor.set_value(rand(*tensor.shape).abs() + 0.5)
        elif tensor.ndim == 1:
            tensor.set_value(rand(*tensor.shape))
    return layer


def mlp():
    return randomized(nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)))


def conv_net():
    layers = nn.Conv2D(2, 3, 3, padding=1), nn.BatchNorm2D(3, momentum=0.7), nn.ReLU()
    return randomized(nn.Sequential(*layers, nn.MaxPool2D(2), nn.Flatten(), nn.Linear(12, 2)))


def gradients(layer):
    return {name: snapshot(parameter.grad) for name, parameter in layer.named_parameters()}


def state(layer):
    return {name: snapshot(tensor) for name, tensor in layer.state_dict().items()}


def fit(compiled, optimizer, shape, steps=4):
    losses = []
    for _ in range(steps):
        loss = F.mse_loss(compiled(rand(*shape)), rand(shape[0], 2))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(snapshot(loss))
    return losses


def case_input_and_parameter_gradients(wrap):
    """A transformer layer gives gradients to its input and all its parameters."""
    model = randomized(nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, activation="gelu"))
    x = leaf(2, 3, 8)
    output = wrap(model)(x)
    output.backward(rand(2, 3, 8))
    return output, x.grad, gradients(model)


def case_gradients_at_ties_and_broadcasts(wrap):
    """Gradients at kinks, at ties and across broadcast axes follow the eager rules."""

    def fn(x, y):
        kinks = F.relu(x) + 2 * x.abs() + 4 * x.clip(0.0, 1.0) + 8 * paddle.maximum(x, y)
        return kinks.sum() + x.max() * 16

    x = paddle.to_tensor([[0.0, 1.0, -1.0], [1.0, 0.0, 0.5]], stop_gradient=False)
    y = paddle.to_tensor([0.0, 1.0, 2.0], stop_gradient=False)
    wrap(fn)(x, y).backward()
    return x.grad, y.grad


def case_sgd_steps(wrap):
    """Several SGD steps on a convolutional network reach the same weights."""
    model = conv_net()
    optimizer = paddle.optimizer.SGD(0.02, parameters=model.parameters())
    return fit(wrap(model), optimizer, (4, 2, 4, 4)), state(model)


def case_adam_steps(wrap):
    """Several Adam steps with gradient clipping reach the same weights."""
    model = mlp()
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters(), grad_clip=clip)
    return fit(wrap(model), optimizer, (6, 3)), state(model)


def case_running_statistics(wrap):
    """Running statistics move exactly once per call, also when the output is dropped."""
    model = conv_net()

    def fn(x, other):
        model(other)
        return model(x)

    compiled, history = wrap(fn), []
    for _ in range(3):
        compiled(rand(3, 2, 4, 4), rand(3, 2, 4, 4) + 2)
        history.append(state(model[1]))
    return history


def case_gradients_in_eval_mode(wrap):
    """Eval mode still gives gradients to the convolution and to the norm."""
    model, x = conv_net(), leaf(2, 2, 4, 4)
    model.eval()
    wrap(model)(x).square().mean().backward()
    return x.grad, gradients(model), state(model[1])


def case_shared_weights(wrap):
    """A layer used twice and an embedding tied to the output sum their gradients."""

    class Tied(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(5, 3)
            self.mix = nn.Linear(3, 3)

        def forward(self, ids):
            hidden = self.mix(self.mix(self.embed(ids)).tanh())
            return paddle.matmul(hidden, self.embed.weight, transpose_y=True)

    model, ids = randomized(Tied()), paddle.to_tensor([1, 4, 1, 0])
    F.cross_entropy(wrap(model)(ids), ids).backward()
    return gradients(model)


def case_unused_outputs(wrap):
    """What feeds only an unused output gets no gradient, rather than zeros or NaN."""

    def fn(x, y, idle):
        return x * 2, (x * 0).sqrt() + y

    x, y, idle = leaf(3), leaf(3), leaf(3)
    used, _ = wrap(fn)(x, y, idle)
    used.sum().backward()
    return x.grad, y.grad, idle.grad


def case_detach(wrap):
    """detach cuts one path only, and outputs report whether they need gradients."""

    def fn(x, plain):
        y = x * 3
        grid = paddle.meshgrid(plain, plain)[0]
        return y * y.detach(), y.detach(), plain + 1, grid, x.argmax()

    x = leaf(3)
    outputs = wrap(fn)(x, rand(3))
    outputs[0].sum().backward()
    return [output.stop_gradient for output in outputs], x.grad


def case_stop_gradient_set_inside(wrap):
    """Setting stop_gradient on an intermediate affects its later uses."""

    def fn(x):
        y = x * 2
        y.stop_gradient = True
        return y * x

    x = leaf(3)
    wrap(fn)(x).sum().backward()
    return x.grad


def case_setitem_gradients(wrap):
    """Overwriting part of an intermediate routes gradients to the old and new values."""

    def fn(x, gate):
        y = x + 1
        y[1] = x[0] * gate
        y[:, 0] = 0.0
        return y * y

    x, gate = leaf(3, 3), leaf(3)
    wrap(fn)(x, gate).sum().backward()
    return x.grad, gate.grad


def case_two_forwards_one_backward(wrap):
    """Each pending forward keeps its own saved activations."""
    model = mlp()
    compiled, a, b = wrap(model), leaf(2, 3), leaf(2, 3)
    first, second = compiled(a), compiled(b)
    (second.square().sum() * 3 + first.sum()).backward()
    return a.grad, b.grad, gradients(model)


def case_gradient_accumulation(wrap):
    """Gradients add up across backward calls until they are cleared."""
    model = mlp()
    compiled, history = wrap(model), []
    for step in range(4):
        compiled(rand(2, 3)).square().mean().backward()
        history.append(gradients(model))
        if step == 2:
            model.clear_gradients()
    return history


def case_retain_graph(wrap):
    """A retained graph can be walked again, from the same output or another."""

    def fn(x):
        hidden = x.tanh() * x
        return hidden.sum(), hidden.exp().mean()

    x = leaf(4)
    first, second = wrap(fn)(x)
    history = []
    for loss in (first, second, first):
        loss.backward(retain_graph=True)
        history.append(snapshot(x.grad))
    return history


def case_paddle_grad(wrap):
    """paddle.grad returns the requested gradients and leaves .grad untouched."""
    model, x = mlp(), leaf(2, 3)
    found = paddle.grad(wrap(model)(x), [x, model[0].weight], grad_outputs=rand(2, 2))
    return found, x.grad, gradients(model)


def case_double_grad(wrap):
    """A gradient taken through the compiled function can be differentiated again."""

    def fn(x, weight):
        return paddle.matmul(x, weight).tanh()

    x, weight = leaf(2, 3), leaf(3, 2)
    (slope,) = paddle.grad(wrap(fn)(x, weight).sum(), x, create_graph=True)
    (slope.square().sum() + x.sum()).backward()
    return slope, x.grad, weight.grad


@may_break
def case_py_layer_inside(wrap):
    """A PyLayer keeps its custom backward, which here is not the true derivative."""

    class Rounded(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensor()
            return grad * x.cos()

    def fn(x):
        return Rounded.apply(x * 3) * x

    x = leaf(5)
    output = wrap(fn)(x)
    output.sum().backward()
    return output, x.grad


def case_hook_on_input(wrap):
    """A hook on an input covers uses before its registration and uses outside."""

    def fn(x):
        early = x * x
        x.register_hook(lambda grad: grad * 10)
        return early + x

    compiled, found = wrap(fn), []
    for _ in range(2):
        x = leaf(3)
        (compiled(x) + x.sin()).sum().backward()
        found.append(x.grad)
    return found


def case_hook_on_intermediate(wrap):
    """A hook inside a fusable chain sees the summed gradient of all uses."""

    def fn(x, weight, bias):
        product = paddle.matmul(x, weight)
        product.register_hook(lambda grad: grad.clip(-0.5, 0.5))
        return F.relu(product + bias) + product * 0.3

    x, weight, bias = leaf(4, 3), leaf(3, 2), leaf(2)
    wrap(fn)(x, weight, bias).sum().backward()
    return x.grad, weight.grad, bias.grad


def case_hook_on_parameter_in_init(wrap):
    """A hook registered at construction runs once per backward on the total gradient."""
    seen = []

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 3)
            self.fc.weight.register_hook(self.damp)

        def damp(self, grad):
            seen.append(snapshot(grad))
            return grad.tanh()

        def forward(self, x):
            return self.fc(self.fc(x))

    model = randomized(Net())
    compiled = wrap(model)
    for _ in range(2):
        compiled(rand(2, 3)).sum().backward()
    return seen, gradients(model)


def case_hook_on_parameter_in_forward(wrap):
    """A hook registered by forward piles up, one more on each call."""

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 2)

        def forward(self, x):
            self.fc.weight.register_hook(lambda grad: grad * 2)
            return self.fc(x)

    model, x = randomized(Net()), rand(2, 3)
    compiled, history = wrap(model), []
    for _ in range(3):
        compiled(x).sum().backward()
        history.append(gradients(model))
        model.clear_gradients()
    return history


def case_hook_in_nested_function(wrap):
    """A hook registered by an inner function captures a tensor from its own call."""

    def fn(x, mask):
        hidden = x.exp()

        def attach():
            hidden.register_hook(lambda grad: grad * mask)

        attach()
        return hidden * x

    compiled, a, b = wrap(fn), leaf(3), leaf(3)
    (compiled(a, rand(3)) + compiled(b, rand(3))).sum().backward()
    return a.grad, b.grad


def case_hooks_run_in_order(wrap):
    """Hooks chain in registration order, and run during backward only."""
    order = []

    def shift(grad):
        order.append("shift")
        return grad + 1

    def triple(grad):
        order.append("triple")
        return grad * 3

    def fn(x):
        first = x * 2
        first.register_hook(shift)
        first.register_hook(triple)
        second = first.sin()
        second.register_hook(triple)
        return second.sum()

    x = leaf(3)
    loss = wrap(fn)(x)
    order.append("backward")
    loss.backward()
    return order, x.grad


def case_hook_returning_none(wrap):
    """A hook that only watches gets a real tensor and leaves the gradient alone."""
    seen = []

    def watch(grad):
        seen.append((isinstance(grad, paddle.Tensor), grad.abs().max().item()))

    def fn(x):
        hidden = x * 2
        hidden.register_hook(watch)
        return hidden.square()

    compiled, x = wrap(fn), leaf(3)
    for scale in (1.0, 5.0):
        (compiled(x) * scale).sum().backward()
    return seen, x.grad


@may_break
def case_hook_removed(wrap):
    """A hook can be removed inside the function, or later through its returned handle."""

    def fn(x):
        hidden = x * 2
        hidden.register_hook(lambda grad: grad * 100).remove()
        handle = hidden.register_hook(lambda grad: grad * 7)
        return hidden.square().sum(), handle

    compiled, found = wrap(fn), []
    for remove in (False, True, False):
        x = leaf(3)
        loss, handle = compiled(x)
        removed = handle.remove() if remove else None
        loss.backward()
        found.append((removed, x.grad))
    return found


def eighths(*shape):
    """A leaf of small multiples of 1/8, whose products and short sums are exact in bfloat16."""
    values = np.random.randint(-4, 5, shape).astype("float32") / 8
    return paddle.to_tensor(values, stop_gradient=False)


def case_auto_cast_around_the_call(wrap):
    """auto_cast around the call does what it does in eager, which on a CPU is nothing."""

    def fn(x, weight):
        return F.relu(paddle.matmul(x, weight))

    compiled, found = wrap(fn), []
    for enable in (False, True, False):
        x, weight = eighths(2, 4), eighths(4, 3)
        with paddle.amp.auto_cast(enable=enable, dtype="bfloat16"):
            output = compiled(x, weight)
        output.astype("float32").sum().backward()
        found.append((str(output.dtype), output.astype("float32"), x.grad, weight.grad))
    return found


@may_break
def case_auto_cast_inside(wrap):
    """auto_cast entered inside the function gives the eager dtypes and gradients."""

    def fn(x, weight):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            low = paddle.matmul(x, weight)
        return low, paddle.matmul(x, weight)

    x, weight = eighths(2, 4), eighths(4, 3)
    low, full = wrap(fn)(x, weight)
    (low.astype("float32") + full).sum().backward()
    return str(low.dtype), low.astype("float32"), full, x.grad, weight.grad
