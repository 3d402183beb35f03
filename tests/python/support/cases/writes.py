"""Ways to write to a tensor. Each gives it the value `new`, an array of its shape and dtype."""

import ctypes
import os
import threading

import numpy as np
import paddle

WRITES = {}


def route(write):
    WRITES[write.__name__] = paddle.no_grad()(write)
    return write


def changed_rows(tensor, new):
    differs = (tensor.numpy() != new).reshape(len(new), -1).any(1)
    return np.flatnonzero(differs).tolist()


def memory_of(tensor):
    return np.from_dlpack(tensor.detach())


@route
def set_value(tensor, new):
    tensor.set_value(new)


@route
def set_value_on_an_alias(tensor, new):
    tensor.detach().set_value(new)


@route
def copy_(tensor, new):
    tensor.copy_(paddle.to_tensor(new), True)


@route
def assign_an_array(tensor, new):
    paddle.assign(new, tensor)


@route
def assign_a_tensor(tensor, new):
    paddle.assign(paddle.to_tensor(new), tensor)


@route
def dense_tensor(tensor, new):
    tensor.get_tensor().set(new, paddle.CPUPlace())


@route
def data(tensor, new):
    tensor.data = paddle.to_tensor(new)


@route
def shared_buffer(tensor, new):
    paddle.to_tensor(new)._share_buffer_to(tensor)


@route
def numpy_memory(tensor, new):
    paddle.from_dlpack(new.copy())._share_underline_tensor_to(tensor)


@route
def add_(tensor, new):
    tensor.add_(paddle.to_tensor(new - tensor.numpy()))


@route
def index(tensor, new):
    for row in changed_rows(tensor, new):
        tensor[row] = paddle.to_tensor(new[row])


@route
def initializer_on_a_view(tensor, new):
    for row in changed_rows(tensor, new):
        paddle.nn.initializer.Assign(new[row : row + 1])(tensor[row : row + 1])


@route
def out(tensor, new):
    paddle.clip(paddle.to_tensor(new), -1e9, 1e9, out=tensor)


@route
def optimizer_kernel(tensor, new):
    step = paddle.to_tensor(tensor.numpy() - new)
    paddle._C_ops.sgd_(tensor, paddle.to_tensor(1.0), step, None, False)


@route
def numpy_view(tensor, new):
    memory = memory_of(tensor)
    differs = memory != new
    memory[differs] = new[differs]


@route
def dlpack(tensor, new):
    paddle.from_dlpack(paddle.utils.dlpack.to_dlpack(tensor.detach())).set_value(new)


@route
def pointer(tensor, new):
    ctypes.memmove(tensor.data_ptr(), new.tobytes(), new.nbytes)


@route
def another_thread(tensor, new):
    thread = threading.Thread(target=numpy_view, args=(tensor, new))
    thread.start()
    thread.join()


@route
def system_call(tensor, new):
    memory, values = memory_of(tensor).reshape(-1), new.reshape(-1)
    reading, writing = os.pipe()
    for place in np.flatnonzero(memory != values):
        os.write(writing, values[place].tobytes())
        os.readv(reading, [memory[place : place + 1]])
    os.close(reading)
    os.close(writing)
