"""Small tokenizers, trained on the spot, with the stages of each supported family."""

import json
import random
import re
from functools import partial

from text_corpus import ADDED, SPECIAL, WORDS, varied_strings
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN3_5

CORPUS = varied_strings(random.Random(0), 600)


def pattern(digits):
    contractions = "|".join("'" + ending for ending in ["s", "t", "re", "ve", "m", "ll", "d"])
    letters, symbols = r"[^\r\n\p{L}\p{N}]?\p{L}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    return Regex("|".join([f"(?i:{contractions})", letters, digits, symbols, r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]))


def trained(pre_tokenizer, corpus, **options):
    """Returns a vocabulary and its merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def byte_level(*steps, ignore_merges=False):
    vocab, merges = trained(pre.Sequence(list(steps)), CORPUS, initial_alphabet=pre.ByteLevel.alphabet())
    if ignore_merges:  # words that no merge reaches
        for word, _ in pre.Sequence(list(steps)).pre_tokenize_str(" ".join(WORDS)):
            vocab.setdefault(word, len(vocab))
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def frame(tokenizer, single):
    return processors.TemplateProcessing(single, special_tokens=[(t, tokenizer.token_to_id(t)) for t in SPECIAL])


def split_then_bytes(words):
    return pre.Split(words, "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)


def qwen():
    tokenizer = byte_level(*split_then_bytes(pattern(r"\p{N}")))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def llama3():
    tokenizer = byte_level(*split_then_bytes(pattern(r"\p{N}{1,3}")), ignore_merges=True)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame(tokenizer, "<s> $A")])
    return tokenizer


def llama2(metaspace=None):
    special = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)]
    # Training on whole lines gives tokens that span words, as runs of spaces do in Llama 2.
    lines = pre.Sequence([pre.Metaspace(split=False), pre.Split("\n", "removed"), pre.Split("<", "removed")])
    corpus = [re.sub("[^ -~\né你好世界а-я]", "", text) for text in CORPUS]  # the rest falls back to bytes
    vocab, merges = trained(lines, corpus, special_tokens=special, max_token_length=12)
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if metaspace:
        tokenizer.pre_tokenizer = pre.Metaspace(**metaspace)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps[:3] if metaspace == NO_PREFIX else steps)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = frame(tokenizer, "<s> $A")
    return tokenizer


def gemma():
    """Its Split finds no space, as the normalizer has replaced them."""
    tokenizer = llama2(NO_PREFIX)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    return tokenizer


def qwen3_5():
    tokenizer = byte_level(*split_then_bytes(Regex(QWEN3_5)))
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def prefix_space():
    tokenizer = byte_level(pre.Digits(individual_digits=False), pre.ByteLevel(add_prefix_space=True))
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def with_flags(shape):
    """Adds tokens with each flag, and a post-processor that closes the text too."""
    tokenizer = shape()
    flags = {
        "[left]": {"lstrip": True, "normalized": False},
        "[right]": {"rstrip": True, "normalized": False},
        "[both]": {"lstrip": True, "rstrip": True, "special": True, "normalized": True},
        "word": {"single_word": True, "normalized": False},
        "\n\n\n": {"normalized": False},
    }
    tokenizer.add_tokens([AddedToken(token, **flags.get(token, {"normalized": True})) for token in ADDED])
    tokenizer.post_processor = frame(tokenizer, "<s> <|im_start|> $A </s>")
    return tokenizer


FIRST = {"prepend_scheme": "first", "split": False}
NO_PREFIX = {"prepend_scheme": "never", "split": False}
SHAPES = {
    "qwen": qwen,
    "qwen3.5": qwen3_5,
    "gemma": gemma,
    "llama3": llama3,
    "llama2": llama2,
    "llama2-metaspace": partial(llama2, FIRST),
    "llama2-no-prefix": partial(llama2, NO_PREFIX),
    "llama2-split": partial(llama2, {"prepend_scheme": "always", "split": True}),
    "flags-byte-level": partial(with_flags, prefix_space),
    "flags-llama2": partial(with_flags, llama2),
    "flags-metaspace": partial(with_flags, partial(llama2, FIRST)),
}
