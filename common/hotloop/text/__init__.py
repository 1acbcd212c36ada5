"""Language modelling: text and its tokens, attention, sampling, and pretrained weights."""

from hotloop.text.attention import Cache, causal_attention
from hotloop.text.corpus import PADDING, Corpus, Data
from hotloop.text.llama import load_pretrained
from hotloop.text.ngrams import NGRAM_ROWS, ngram_rows
from hotloop.text.optimizers import in_parts, rate_schedule
from hotloop.text.sampling import generate
from hotloop.text.settings import TextSettings
from hotloop.text.throughput import Throughput

__all__ = [
    "NGRAM_ROWS",
    "PADDING",
    "Cache",
    "Corpus",
    "Data",
    "TextSettings",
    "Throughput",
    "causal_attention",
    "generate",
    "in_parts",
    "load_pretrained",
    "ngram_rows",
    "rate_schedule",
]
