"""Rank sentences by how well they answer a question, with a compiled MiniLM.

python examples/search_sentences.py [QUESTION]
"""

import sys

import paddle
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import paddlefx
from published import MINILM, minilm

SENTENCES = [
    "The central bank raised interest rates again.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "The goalkeeper saved a penalty in the last minute.",
    "A compiler turns source code into machine code.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
encoder = paddlefx.compile(minilm(), full_graph=True)


@paddle.no_grad()
def embed(sentences):
    """Pads to the longest sentence, so the shape differs from call to call."""
    rows = [[token for token in tokenizer.encode(text).ids if token] for text in sentences]
    length = max(map(len, rows))
    return encoder(paddle.to_tensor([row + [0] * (length - len(row)) for row in rows]))


question = " ".join(sys.argv[1:]) or "How do I bake bread?"
similarities = (embed(SENTENCES) @ embed([question])[0]).tolist()
print(question)
for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
    print(f"{similarity:6.2f}  {sentence}")
