"""Writes the folders `1.8_*`. Run it with Python 3.7 and paddlepaddle 1.8.5.

Each model has one input `x`, and a result for each of its cases.
"""

from pathlib import Path

import numpy as np
from paddle import fluid
from paddle.fluid import layers as L
from paddle.fluid.proto.framework_pb2 import ProgramDesc

LIMITS = np.array([30, 30, 1], "float32")


def sizes(*values):
    return [L.fill_constant([1], "int32", value) for value in values]


def matrix(x):
    return L.reshape(L.reduce_mean(x, [3]), [-1, 10])


def labels(x):
    return L.unsqueeze(L.argmin(matrix(x), 1), [1])


def boxes(x):
    corners = L.sigmoid(L.reshape(x, [0, -1, 2])[:, :12])
    return L.concat([corners, corners + 0.5], 2)


def scores(x):
    return L.sigmoid(L.reshape(x, [0, 4, -1])[:, :, :12])


def proposals(x):
    anchors, variances = L.anchor_generator(x, [8.0], [1.0], stride=[4.0, 4.0])
    image = L.fill_constant_batch_size_like(x, [-1, 1], "float32", 40)
    info = L.concat([image, image, image / 40], 1)
    return L.generate_proposals(L.sigmoid(x[:, :1]), x, info, anchors, variances, 20, 5)[:2]


def pyramid(x):
    """The second stage of a Faster R-CNN with an FPN."""
    found, chances = proposals(x)
    best = L.collect_fpn_proposals([found, found * 0.5], [chances, chances * 0.9], 2, 3, 12)
    limits = L.fill_constant_batch_size_like(x, [-1, 3], "float32", 1) * L.assign(LIMITS)
    levels, order = L.distribute_fpn_proposals(L.box_clip(best, limits), 2, 3, 3, 8)
    return L.gather(L.concat([L.roi_align(x, level, 2, 2, 0.25) for level in levels]), order)


def recogniser(x):
    """The head of a CRNN."""
    columns = L.im2sequence(x, [10, 1], 1)
    states = L.dynamic_gru(L.fc(columns, 6), 2, is_reverse=True, candidate_activation="relu")
    return L.ctc_greedy_decoder(L.softmax(L.fc(states, 5)), 4)


def tagger(x):
    emission = L.fc(L.dynamic_gru(L.fc(x, 9), 3), 3)
    L.create_parameter([5, 3], "float32", name="transition")
    return L.crf_decoding(emission, fluid.ParamAttr("transition"))


IMAGES = {
    "nearest": lambda x: L.resize_nearest(x, scale=2.0),
    "nearest_uneven": lambda x: L.resize_nearest(x, scale=1.25, align_corners=False),
    "nearest_by_tensor": lambda x: L.resize_nearest(x, L.shape(x)[2:] * 2, align_corners=False),
    "bilinear": lambda x: L.resize_bilinear(x, [7, 9]),
    "bilinear_inexact": lambda x: L.resize_bilinear(
        x, scale=0.7, align_corners=False, align_mode=0
    ),
    "bilinear_by_list": lambda x: L.resize_bilinear(x, sizes(5, 6), data_format="NHWC"),
    "lrn": lambda x: L.lrn(x, 3, alpha=0.1),
    "flatten": lambda x: L.flatten(x, 2),
    "crop": lambda x: L.crop(x, [-1, 2, 3, 4], [0, 1, 2, 3]),
    "expand": lambda x: L.expand(x, [1, *sizes(2), 1, 1]),
    "entropy": lambda x: L.cross_entropy(L.softmax(matrix(x)), labels(x), ignore_index=2),
    "soft_entropy": lambda x: L.cross_entropy(L.softmax(x), L.sigmoid(x), soft_label=True),
    "reduce_whole": lambda x: [f(x) for f in (L.reduce_sum, L.reduce_mean, L.reduce_max)],
    "top_k": lambda x: L.topk(x, 2),
    "unique": lambda x: L.unique(L.argmin(matrix(x), 1)),
    "round": lambda x: L.round(x * 3),
    "block": lambda x: L.batch_norm(L.conv2d(x, 2, 3, act="relu"), act="leaky_relu"),
    "bias_on_axis": lambda x: L.elementwise_mul(x, L.reduce_mean(x, [2, 3]), axis=0),
    "embedding": lambda x: L.embedding(labels(x), [10, 3], padding_idx=1),
    "large_constant": lambda x: labels(x) + L.fill_constant([1], "int64", 2**40 + 1),
    "patches": lambda x: L.sequence_pool(L.im2sequence(x, [3, 2], [2, 3], [1, 0, 0, 1]), "max"),
    "new_offsets": lambda x: L.sequence_pool(L.lod_reset(x[:2], target_lod=[0, 2]), "sum"),
}
DETECTOR = {
    "nms": lambda x: L.multiclass_nms(boxes(x), scores(x), 0.5, 10, 6),
    "nms_of_nothing": lambda x: L.multiclass_nms(boxes(x), scores(x), 2.0, 10, 6),
    "proposals": proposals,
    "regions": lambda x: L.roi_pool(x, proposals(x)[0], 2, 2, 0.25),
    "pyramid": pyramid,
    "recogniser": recogniser,
}
SEQUENCES = {
    "lstm": lambda x: L.dynamic_lstm(L.fc(x, 12), 12),
    "lstm_reversed": lambda x: L.sequence_last_step(
        L.dynamic_lstm(L.fc(x, 8), 8, use_peepholes=False, is_reverse=True)[0]
    ),
    "tagger": tagger,
    "softmax": lambda x: L.sequence_softmax(L.fc(x, 1)),
    "row_conv": lambda x: L.row_conv(L.tanh(x), 2),
    "lent_offsets": lambda x: L.sequence_pool(L.lod_reset(L.reverse(x, 0), x), "average"),
    "text_cnn": lambda x: L.sequence_pool(L.sequence_conv(x, 3, act="tanh"), "max"),
}


def save(folder, cases, shape, lod_level=0):
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        x = fluid.data("x", shape, lod_level=lod_level)
        results = L.utils.flatten([case(x) for case in cases.values()])
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    random = np.random.RandomState(0)
    for weight in main.all_parameters():
        values = random.uniform(0.1 if "batch_norm" in weight.name else -1, 1, weight.shape)
        tensor = fluid.global_scope().find_var(weight.name).get_tensor()
        tensor.set(values.astype("float32"), fluid.CPUPlace())
    fluid.io.save_inference_model(str(folder), ["x"], results, executor, main, None, "__params__")
    saved = folder / "__model__"
    program = ProgramDesc.FromString(saved.read_bytes())
    for attribute in (each for op in program.blocks[0].ops for each in op.attrs):
        if attribute.name == "op_callstack":  # it holds this machine's paths
            attribute.ClearField("strings")
    saved.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    here = Path(__file__).parent
    save(here / "1.8_images", IMAGES, [None, 4, 10, None])
    save(here / "1.8_detector", DETECTOR, [None, 4, 10, 20])
    save(here / "1.8_sequences", SEQUENCES, [None, 4], lod_level=1)
