"""Published ResNet-18 and MiniLM weights from the Hugging Face Hub, in Paddle layers."""

import paddle
from huggingface_hub import hf_hub_download
from paddle import nn
from safetensors.numpy import load_file

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_NAMES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer.": "encoder.layers.",
    "attention.self.query": "self_attn.q_proj",
    "attention.self.key": "self_attn.k_proj",
    "attention.self.value": "self_attn.v_proj",
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "linear1",
    "output.dense": "linear2",
    "output.LayerNorm": "norm2",
}


class SentenceEncoder(nn.Layer):
    """Token ids, padded with 0, to one unit vector for each sentence."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30522, 384)
        self.positions = nn.Embedding(512, 384)
        self.segments = nn.Embedding(2, 384)
        self.norm = nn.LayerNorm(384, 1e-12)
        block = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", layer_norm_eps=1e-12)
        self.encoder = nn.TransformerEncoder(block, 6)

    def forward(self, ids):
        keep = (ids > 0).astype("float32")
        x = self.words(ids) + self.positions(paddle.arange(ids.shape[1]))
        x = self.norm(x + self.segments(paddle.zeros_like(ids)))
        x = self.encoder(x, (1 - keep)[:, None, None, :] * -1e9)
        return nn.functional.normalize((x * keep[:, :, None]).sum(1))


def with_weights(layer, repository, names):
    state = {}
    for key, array in load_file(hf_hub_download(repository, "model.safetensors")).items():
        is_linear = array.ndim == 2 and not key.startswith("embeddings")
        for theirs, ours in names.items():
            key = key.replace(theirs, ours)
        state[key] = array.T if is_linear else array
    layer.set_state_dict({key: state[key] for key in layer.state_dict()})
    layer.eval()
    return layer


def resnet18():
    names = {"running_mean": "_mean", "running_var": "_variance"}
    return with_weights(paddle.vision.models.resnet18(), "timm/resnet18.a1_in1k", names)


def minilm():
    return with_weights(SentenceEncoder(), MINILM, MINILM_NAMES)
