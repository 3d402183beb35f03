"""A compiled layer in Paddle's own training tools."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

from cases.training_cases import conv_net, fit, rand, state
from harness.training_parity import assert_as_eager


def test_model_fit_evaluate_and_save(tmp_path):
    def scenario(wrap):
        network = conv_net()
        model = paddle.Model(wrap(network))
        optimizer = paddle.optimizer.Momentum(0.02, parameters=model.parameters())
        model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
        labels = paddle.to_tensor(np.random.randint(0, 2, (10, 1)))
        data = paddle.io.TensorDataset([rand(10, 2, 4, 4), labels])
        model.fit(data, data, batch_size=4, epochs=2, shuffle=False, verbose=0)
        model.save(str(tmp_path / "fitted"))
        scores = model.evaluate(data, batch_size=5, verbose=0)
        saved = paddle.load(str(tmp_path / "fitted.pdparams"))
        return state(network), saved, float(scores["loss"][0]), float(scores["acc"])

    assert_as_eager(scenario)


def test_training_goes_on_from_a_checkpoint(tmp_path):
    def scenario(wrap):
        fast = wrap(conv_net())
        optimizer = paddle.optimizer.Momentum(0.02, parameters=fast.parameters())
        fit(fast, optimizer, (4, 2, 4, 4), steps=2)
        paddle.save([fast.state_dict(), optimizer.state_dict()], str(tmp_path / "checkpoint"))
        fit(fast, optimizer, (4, 2, 4, 4), steps=2)
        weights, moments = paddle.load(str(tmp_path / "checkpoint"))
        fast.set_state_dict(weights)
        optimizer.set_state_dict(moments)
        return fit(fast, optimizer, (4, 2, 4, 4), steps=2), state(fast)

    assert_as_eager(scenario)


def free_endpoints(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    endpoints = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return endpoints


def test_two_processes_under_data_parallel():
    """Each worker compares its compiled runs with an eager one."""
    master, *endpoints = free_endpoints(3)
    shared = os.environ | {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_MASTER": master,
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "harness.training_worker"],
            cwd=Path(__file__).parents[1] / "support",
            env=shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    first, second = (output.splitlines()[-1] for output in outputs)
    assert first == second


def test_the_example_follows_eagers_loss_curve(capsys):
    results = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "train_digits.py"))
    (expected, _, _), (curve, _, accuracy) = results["eager"], results["compiled"]
    np.testing.assert_allclose(curve, expected, rtol=0.05)
    assert accuracy > 0.9
    assert "test accuracy" in capsys.readouterr().out
