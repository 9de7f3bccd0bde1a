"""Tiny seeded checkpoints in the forms in which real ones are published, and what they compute."""

import json
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import scipy.special

import plait as pl
from records import nn, normalization

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 288,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
}
SCALING = {"original_max_position_embeddings": 64, "factor": 8.0}
CONFIGS = {
    "llama": {
        "tie_word_embeddings": True,
        "rope_scaling": SCALING
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "qwen3": {"rope_scaling": None},
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "sliding_window": 24,
        "swiglu_limit": 7.0,
        "rope_scaling": SCALING | {"rope_type": "yarn", "truncate": False},
    },
}
CONTROL = {
    "llama": "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|>",
    "qwen3": "<|im_start|> <|im_end|> <think> </think>",
    "gpt_oss": "<|start|> <|message|> <|channel|> <|end|> <|return|>",
}
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = PRINTABLE + sorted({*range(256)} - {*PRINTABLE})
LETTERS = [*map(chr, PRINTABLE), *map(chr, range(256, 324))]
MERGES = ["h e", "Ġ t", "Ġt he", "Ċ Ċ", "i n"]
ORDINARY = LETTERS + [merge.replace(" ", "") for merge in MERGES]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def bfloat16(x):
    return x.astype(ml_dtypes.bfloat16)


def nibbles(codes, order=range(8)):
    """Each 8 codes along the last axis as an `int32`, whose nibble i holds code `order[i]`."""
    groups = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)].astype(np.uint32)
    return (groups << 4 * np.arange(8, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)


def draw_matrix(rng, out, width, form):
    """The tensors that store a matrix, by the last word of their names, and its values."""
    size = width**-0.5
    if form == "fp8":
        codes = rng.normal(0, 64, (out, width)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
        scales = (rng.uniform(0.5, 1.5, (out // 128, width // 128)) * size / 64).astype(np.float32)
        values = codes.astype(float) * np.kron(scales, np.ones((128, 128)))
        return {"weight": codes, "weight_scale_inv": scales}, values
    if form not in ("gptq", "awq"):
        weight = bfloat16(rng.normal(0, size, (out, width)))
        return {"weight": weight}, weight.astype(float)
    codes, zeros = rng.integers(0, 16, (width, out)), rng.integers(7, 9, (width // 64, out))
    scales = (rng.uniform(0.5, 1.5, zeros.shape) * size / 4.6).astype(np.float16)
    groups = np.arange(width, dtype=np.int32) // 64
    if form == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        stored = {"qweight": nibbles(codes, order), "qzeros": nibbles(zeros, order)}
    else:
        # Neighbouring matrices have the same groups only sometimes.
        groups = np.random.default_rng(out).permutation(groups)
        stored = {"qweight": nibbles(codes.T).T, "qzeros": nibbles(zeros - 1), "g_idx": groups}
    return stored | {"scales": scales}, ((codes - zeros[groups]) * scales[groups].astype(float)).T


@dataclass
class Model:
    config: dict
    # What the folder holds, and the values that those stand for, with experts as [out, in].
    stored: dict
    values: dict

    @property
    def names(self):
        return ORDINARY + CONTROL[self.config["model_type"]].split()

    def text_of(self, tokens):
        """With each control token in «»."""
        pieces = (
            bytes(BYTES[LETTERS.index(c)] for c in self.names[i])
            if i < len(ORDINARY)
            else f"«{self.names[i]}»".encode()
            for i in tokens
        )
        return b"".join(pieces).decode()

    def add(self, name, values):
        self.stored[name] = bfloat16(values)
        self.values[name] = self.stored[name].astype(float)

    def add_experts(self, rng, name, out, width, form):
        count = self.config["num_local_experts"]
        codes = rng.integers(0, 16, (count, out, width // 32, 32), np.uint8)
        scales = rng.integers(121, 125, (count, out, width // 32), np.uint8)
        values = (E2M1[codes] * 2.0 ** (scales[..., None] - 127.0)).reshape(count, out, width)
        self.values[name] = values
        self.add(f"{name}_bias", rng.normal(0, 0.5, (count, out)))
        if form == "mxfp4":
            self.stored[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
            self.stored[f"{name}_scales"] = scales
        else:
            self.stored[name] = bfloat16(values.swapaxes(1, 2))

    def save(self, folder, **changes):
        folder.mkdir(exist_ok=True)
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        added = [
            {"id": i, "content": name, "special": name.startswith("<|"), **flags}
            for i, name in enumerate(self.names)
        ]
        vocabulary = {name: i for i, name in enumerate(ORDINARY)}
        tokenizer = {
            "added_tokens": added[len(ORDINARY) :],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": [m.split() for m in MERGES]},
        }
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (folder / "config.json").write_text(json.dumps(self.config | changes))
        tensors = {name: pl.asarray(np.ascontiguousarray(x)) for name, x in self.stored.items()}
        pl.io.save(folder / "model.safetensors.index.json", tensors, max_shard_size=400_000)
        return folder


def make(kind, form="bfloat16"):
    rng = np.random.default_rng(0)
    model = Model({"model_type": kind} | SIZES | CONFIGS[kind], {}, {})
    if form != "bfloat16":
        model.config["quantization_config"] = {"quant_method": form, "bits": 4}
    width, hidden = SIZES["hidden_size"], SIZES["intermediate_size"]
    matrices = {"self_attn.q_proj": (256, width), "self_attn.o_proj": (width, 256)}
    matrices |= {"self_attn.k_proj": (128, width), "self_attn.v_proj": (128, width)}
    norms = {"input_layernorm": width, "post_attention_layernorm": width}
    if kind == "qwen3":
        norms |= {"self_attn.q_norm": 64, "self_attn.k_norm": 64}
    if kind == "gpt_oss":
        matrices["mlp.router"] = (4, width)
    else:
        matrices |= {"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width)}
        matrices["mlp.down_proj"] = (width, hidden)
    for name in ["model.embed_tokens"] + ["lm_head"] * (kind != "llama"):
        model.add(f"{name}.weight", rng.normal(0, 0.15, (SIZES["vocab_size"], width)))
    model.add("model.norm.weight", rng.normal(1, 0.2, width))
    for layer in (f"model.layers.{i}." for i in range(SIZES["num_hidden_layers"])):
        for name, size in norms.items():
            model.add(f"{layer}{name}.weight", rng.normal(1, 0.2, size))
        for name, shape in matrices.items():
            stored, model.values[f"{layer}{name}.weight"] = draw_matrix(rng, *shape, form)
            model.stored |= {f"{layer}{name}.{part}": x for part, x in stored.items()}
            if kind == "gpt_oss":
                model.add(f"{layer}{name}.bias", rng.normal(0, 0.2, shape[0]))
        if kind == "gpt_oss":
            model.add(f"{layer}self_attn.sinks", rng.normal(2, 1, 4))
            model.add_experts(rng, f"{layer}mlp.experts.gate_up_proj", 2 * hidden, width, form)
            model.add_experts(rng, f"{layer}mlp.experts.down_proj", width, hidden, form)
    return model


def rope_of(config):
    """The unscaled frequencies, the scaled ones, and the factor of the cosines."""
    plain = config["rope_theta"] ** (-np.arange(32) / 32)
    if not (scaling := config["rope_scaling"]):
        return plain, plain, 1
    turns = scaling["original_max_position_embeddings"] * plain / (2 * np.pi)
    is_yarn = scaling["rope_type"] == "yarn"
    # YaRN's ramp is linear in the pair's number, and starts at pair 0 at the earliest.
    kept = np.log(turns) / np.log(min(32, turns[0])) if is_yarn else (turns - 1) / (4 - 1)
    scaled = plain * (kept.clip(0, 1) + (1 - kept.clip(0, 1)) / scaling["factor"])
    return plain, scaled, 1 + 0.1 * np.log(scaling["factor"]) * is_yarn


def attend(q, k, v, window, sinks):
    """Causal attention over [heads, tokens, size], with two heads of q for each of k and v."""
    age = np.subtract.outer(*[np.arange(q.shape[1])] * 2)
    weights = np.exp(q @ k.repeat(2, 0).mT / 8) * ((age >= 0) & (age < (window or np.inf)))
    extra = 0 if sinks is None else np.exp(sinks)[:, None, None]
    return weights @ v.repeat(2, 0) / (weights.sum(-1, keepdims=True) + extra)


def log_probabilities(model, tokens):
    """Of each token of the vocabulary after each of `tokens`."""
    config, w = model.config, model.values
    _, frequencies, scale = rope_of(config)

    def norm(x, name):
        return normalization.rms_norm(x, w[f"{name}.weight"]) if f"{name}.weight" in w else x

    def dense(x, name):
        return nn.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

    def heads(x, name):
        y = norm(dense(x, f"{name}_proj").reshape(len(x), -1, 64), f"{name}_norm")
        if not name.endswith("v"):
            y = nn.rope(y, np.arange(len(x)), frequencies=frequencies, scale=scale)
        return y.swapaxes(0, 1)

    def experts(x, name, chosen):
        rows = np.broadcast_to(x.reshape(len(x), -1, x.shape[-1]), (*chosen.shape, x.shape[-1]))
        y = w[f"{name}_bias"][chosen]
        for expert, weight in enumerate(w[name]):
            y[chosen == expert] += rows[chosen == expert] @ weight.T
        return y

    x = w["model.embed_tokens.weight"][tokens]
    for i in range(config["num_hidden_layers"]):
        layer = f"model.layers.{i}"
        h = norm(x, f"{layer}.input_layernorm")
        mixed = attend(
            *(heads(h, f"{layer}.self_attn.{name}") for name in "qkv"),
            window=None if i % 2 else config.get("sliding_window"),
            sinks=w.get(f"{layer}.self_attn.sinks"),
        )
        x = x + dense(mixed.swapaxes(0, 1).reshape(len(x), -1), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        if config["model_type"] == "gpt_oss":
            scores = dense(h, f"{layer}.mlp.router")
            chosen = np.argsort(-scores)[:, : config["num_experts_per_tok"]]
            shares = scipy.special.softmax(np.take_along_axis(scores, chosen, 1), 1)
            h = experts(h, f"{layer}.mlp.experts.gate_up_proj", chosen)
            h = nn.clamped_swiglu(h[..., ::2], h[..., 1::2])
            x = x + (experts(h, f"{layer}.mlp.experts.down_proj", chosen) * shares[..., None]).sum(
                1
            )
        else:
            h = nn.gated(dense(h, f"{layer}.mlp.gate_proj"), dense(h, f"{layer}.mlp.up_proj"))
            x = x + dense(h, f"{layer}.mlp.down_proj")
    head = w.get("lm_head.weight", w["model.embed_tokens.weight"])
    return scipy.special.log_softmax(norm(x, "model.norm") @ head.T, -1)


def gguf_arrays(model):
    """The values as llama.cpp's converter names and arranges them, before it maps the names."""
    for name, x in model.values.items():
        if ".experts." in name:
            stem, suffix = name.removesuffix("_bias"), ".bias" if "bias" in name else ".weight"
            if "gate_up" in name:
                yield stem.replace("gate_up", "gate") + suffix, x[:, ::2]
                yield stem.replace("gate_up", "up") + suffix, x[:, 1::2]
            else:
                yield stem + suffix, x
        elif model.config["model_type"] == "llama" and name.endswith(
            ("q_proj.weight", "k_proj.weight")
        ):
            yield name, x.reshape(-1, 2, 32, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        else:
            yield name + ".weight" * name.endswith("sinks"), x


def save_gguf(model, path):
    """With the `gguf` package: experts in MXFP4, v in `float16`, and all else in `float32`."""
    import gguf

    config, kind = model.config, model.config["model_type"]
    architecture = gguf.MODEL_ARCH[kind.upper()]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if kind == "llama":
        plain, scaled, _ = rope_of(config)
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))
    if kind == "gpt_oss":
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["intermediate_size"])
        writer.add_sliding_window(config["sliding_window"])
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(SCALING["factor"])
        writer.add_rope_scaling_orig_ctx_len(SCALING["original_max_position_embeddings"])
    names = model.names + [f"[PAD{i}]" for i in range(len(model.names), config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre({"llama": "llama-bpe", "qwen3": "qwen2", "gpt_oss": "gpt-4o"}[kind])
    writer.add_token_list(names)
    writer.add_token_types([1 if name in ORDINARY else 3 for name in names])
    writer.add_token_merges(MERGES)
    mapping = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, x in gguf_arrays(model):
        mapped = mapping.get_name(name, try_suffixes=(".weight", ".bias"))
        array = np.ascontiguousarray(x, np.float16 if "v_proj.weight" in name else np.float32)
        if x.ndim == 3:
            mxfp4 = gguf.GGMLQuantizationType.MXFP4
            writer.add_tensor(mapped, gguf.quants.quantize(array, mxfp4), raw_dtype=mxfp4)
        else:
            writer.add_tensor(mapped, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
