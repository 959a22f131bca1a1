"""Small random models of each family and RoPE kind, made and saved by transformers."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

torch.set_num_threads(1)  # more only wait for each other on models this small

TOKENS = 256  # the heads are wider than this
SIZES = {
    "vocab_size": 300,
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": None,
    "eos_token_id": 0,
}
ORIGINAL = {"original_max_position_embeddings": 128}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0}

# name: model type, config, how it is saved
KINDS = {
    "llama": ("llama", {"num_key_value_heads": 4}, {}),
    "llama-biases-tied": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "num_key_value_heads": 1},
        {"dtype": torch.float16},
    ),
    "llama3-rope": ("llama", {"rope_parameters": LLAMA3 | ORIGINAL, "head_dim": 64}, {"max_shard_size": "100KB"}),
    "llama3-rope-v4": ("llama", {"rope_parameters": LLAMA3 | ORIGINAL}, {"version": 4}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "rope_parameters": {"rope_theta": 1e6}}, {"version": 4}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN | ORIGINAL}, {"dtype": torch.float32, "version": 4}),
    "qwen3": ("qwen3", {"head_dim": 32}, {}),
    "qwen3-yarn": (
        "qwen3",
        {"head_dim": 40, "rope_parameters": YARN | ORIGINAL | {"beta_fast": 8, "truncate": False}},
        {},
    ),
}


def write(kind, folder, seed=None, sizes=SIZES):
    """Saves a model whose weights are all bf16 values, whatever their type."""
    model_type, changes, saving = KINDS[kind]
    torch.manual_seed(list(KINDS).index(kind) if seed is None else seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **(sizes | changes)))
    with torch.no_grad():
        for name, p in model.named_parameters():
            p.normal_(float(name.endswith("norm.weight")), p.shape[-1] ** -0.5 if p.dim() == 2 else 0.2)
            p.copy_(p.half().bfloat16().half())
    model.to(saving.get("dtype", torch.bfloat16))
    model.save_pretrained(folder, max_shard_size=saving.get("max_shard_size", "1GB"))
    if saving.get("version") == 4:
        respell_as_version_4(folder / "config.json")

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_with_chat(folder, seed):
    write("llama", folder, seed, SIZES | {"vocab_size": TOKENS})  # outside trainers mask no ids
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), eos_token="!", pad_token="!")
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    tokenizer.save_pretrained(folder)
    return folder


def respell_as_version_4(path):
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"], config["torch_dtype"] = rope.pop("rope_theta"), config.pop("dtype")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    path.write_text(json.dumps(config))


def load(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def rounded(x):
    return x + (x.bfloat16().float() - x).detach()


def rounded_attention(module, query, key, value, attention_mask, scaling, **_):
    key, value = (rounded(x).repeat_interleave(module.num_key_value_groups, 1) for x in (key, value))
    scores = rounded(query) @ key.mT * scaling
    scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return (rounded(weights) @ value / weights.sum(-1, keepdim=True)).transpose(1, 2), None


AttentionInterface.register("rounded", rounded_attention)


def round_operands(model):
    """Rounds what enters each product to bf16, as a forward pass in bf16 must. All else stays in float32."""
    if model.config._attn_implementation != "rounded":
        model.config._attn_implementation = "rounded"
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return model


def log_softmax(model, ids, tokens=TOKENS, temperature=1.0):
    """Returns the distribution of each token but the first, over the ids that the tokenizer has."""
    logits = model(torch.tensor([ids])).logits[0, :-1, :tokens]
    return (logits.float() / temperature).log_softmax(-1)


def chosen(distributions, ids):
    return distributions.gather(1, torch.tensor(ids)[:, None])[:, 0]
