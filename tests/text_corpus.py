"""Seeded strings that reach the corners of a tokenizer."""

import unicodedata

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>", "</s>", "<unk>"]
ADDED = ["<think>", "<think>ing", "[left]", "[right]", "[both]", "word", "cafe\u0301 au", "é!", "\n\n\n"]

WORD_LIST = """the of a tree branch rollout sampling policy reward Answer THEREFORE isn't we'll I'M they'VE it'ſ x' 'd
naïve café cafe\u0301 A\u030a \u212b ﬁ straße İstanbul привет мир αβγ مرحبا שלום नमस्ते ก็ได้ 한국어 \u1112\u1161\u11ab
你好 世界 强化学习 树形 𠮷 こんにちは カタカナ ， 。 😀 👩‍👩‍👧 👍🏽 🇯🇵 ❤️ ▁ ▁▁x Ġ <0x41> \ufffd \ufeff ½ ² Ⅷ ٣٤ １２
\\boxed{42} $x^2$ 3.14159 1,000,000 https://example.com/a?b=c ... !!! --> <| |> <|im_ </ _ words"""
WORDS = WORD_LIST.split()
SPACES = [" "] * 8 + [
    "",
    "",
    "  ",
    "\n",
    "\n\n",
    "\t",
    "\r\n",
    " \n ",
    "\xa0",
    "\u3000",
    "\x85",
    "\u2028",
    "\x1c",
    "\0",
]
CODE = [
    "def grow(tree, width=16):",
    "return [node.id for node in tree if node.depth >= 2]",
    "for (int i = 0; i < n; ++i) { sum += a[i] * 0x1F; }",
    'if err != nil {\n\treturn fmt.Errorf("%w", err)\n}',
    '{"a": [1, 2.5e-3, null], "b": "\\n"}',
    "# =========== TODO ===========",
]


def prose(rng):
    pools = rng.choices([WORDS, SPECIAL, ADDED], [12, 1, 2], k=rng.randrange(25))
    return "".join(rng.choice(SPACES) + rng.choice(pool) for pool in pools) + rng.choice(SPACES)


def code(rng):
    indent = rng.choice([" ", "  ", "    ", "\t"])
    return "\n".join(indent * rng.randrange(6) + rng.choice(CODE) for _ in range(rng.randint(1, 5)))


def digits(rng):
    return "".join(rng.choices("0123456789012345678901234567890123456789.,-+ e", k=rng.randint(1, 40)))


def runs(rng):
    return "".join(rng.choice([*SPACES, "a", "ab", "=", "0", "中"]) * rng.randrange(70) for _ in range(3))


def any_characters(rng):
    """Characters of Unicode 3.2, on which the tables of Go, Oniguruma and Rust agree."""
    drawn = (chr(rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000]))) for _ in range(30))
    return "".join(c for c in drawn if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs"))


def varied_strings(rng, count):
    kinds = rng.choices([prose, code, digits, runs, any_characters], [8, 2, 1, 1, 3], k=count)
    return ["", "", " ", *SPECIAL, *ADDED, *(kind(rng) for kind in kinds)]
