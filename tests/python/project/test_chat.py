"""examples/chat, on tiny seeded checkpoints and on the real SmolLM2."""

import functools
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from support import language_models, processes

CHAT = Path(pl.__file__).parents[2] / "examples/chat"
FETCH = Path(__file__).parents[3] / "examples/chat/fetch.py"
pytestmark = [
    pytest.mark.whole_build,
    pytest.mark.skipif(not CHAT.exists(), reason="the chat example is not built; it needs PCRE2"),
]

KINDS = ["llama", "qwen3", "gpt_oss"]
TEXT = "In the beginning, the 12 hens said: «naïve»!\n\nThen nothing happened in the end. " * 2
make = functools.cache(language_models.make)


def run(model, stdin="", **options):
    options = {"model": model, "device": "cpu", "temperature": 0} | options
    words = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    return subprocess.run(
        [CHAT, *words], input=stdin, capture_output=True, text=True, errors="replace", check=False
    )


def succeed(model, **options):
    result = run(model, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "text").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "text"

    return write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @functools.cache
    def of(kind, form="bfloat16"):
        return make(kind, form).save(tmp_path_factory.mktemp(kind))

    return of


def tokenize(model, path):
    return json.loads(succeed(model, tokenize=path).stdout)


def answer_all(model, path, **options):
    lines = succeed(model, prompts=path, tokens=True, **options).stdout.split("\n")[:-1]
    return [json.loads(line) for line in lines]


def turns_of(result):
    return [json.loads(line) for line in re.findall(r'\{"prompt_tokens.*', result.stderr)]


def likelihood_errors(model, path, text, **options):
    """How far the log-likelihoods of a text's tokens are from the reference's."""
    first = [model.names.index("<|begin_of_text|>")] if "<|eot_id|>" in model.names else []
    tokens = (first + tokenize(path, text))[:96]
    lines = succeed(path, perplexity=text, context=96, tokens=True, **options).stdout.splitlines()
    expected = language_models.log_probabilities(model, tokens)[range(48, 95), tokens[49:]]
    found = np.array(lines[:-1], float)
    assert float(lines[-1].split()[-1]) == pytest.approx(np.exp(-found.mean()), rel=1e-4)
    return abs(found - expected)


def assert_greedy(model, result):
    prompt, tokens = result["prompt_tokens"], result["tokens"]
    rows = language_models.log_probabilities(model, prompt + tokens)[len(prompt) - 1 : -1]
    assert (rows.max(1) - rows[range(len(tokens)), tokens] < 1e-3).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_gets_the_references_greedy_answers(kind, device, folder, file):
    # The first prompts take several steps and pages, and the last two wait for a free row.
    prompts = [TEXT.replace("\n", " "), "Hi", "the hen " * 9, "Why?", "Hi there"]
    options = {"weights": "float32", "batch": 3, "max_tokens": 6, "device": device}
    results = answer_all(folder(kind), file("\n".join(prompts)), **options)
    assert [result["prompt"] for result in results] == prompts
    assert sum(len(result["tokens"]) for result in results) > 20
    for result in results:
        assert_greedy(make(kind), result)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gguf_file_has_the_references_likelihoods(kind, tmp_path, file):
    pytest.importorskip("gguf", reason="it writes the file")
    path = language_models.save_gguf(make(kind), tmp_path / "model.gguf")
    assert likelihood_errors(make(kind), path, file(TEXT), weights="float32").max() < 2e-3
    assert np.median(likelihood_errors(make(kind), path, file(TEXT))) < 0.03


QUANTIZED = [("llama", "gptq"), ("qwen3", "awq"), ("qwen3", "fp8"), ("gpt_oss", "mxfp4")]


@pytest.mark.parametrize(("kind", "form"), QUANTIZED)
def test_a_quantized_folder_has_the_references_likelihoods(kind, form, device, folder, file):
    arguments = make(kind, form), folder(kind, form), file(TEXT)
    # Products may round x, which now and then changes the choice of an expert.
    assert np.median(likelihood_errors(*arguments, device=device)) < 0.04
    if device == "cpu":
        assert likelihood_errors(*arguments, weights="float32").max() < 2e-3


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"weights": "q8_0"}, 1e-3, 0.04),
        ({"weights": "q4_k_m"}, 0.02, 0.25),
        ({"weights": "float16", "cache_dtype": "float8_e4m3fn"}, 0.01, 0.2),
    ],
    ids=str,
)
def test_narrower_types_lose_a_little(options, least, most, folder, file):
    errors = likelihood_errors(make("qwen3"), folder("qwen3"), file(TEXT), **options)
    assert least < np.median(errors) < most


def test_a_request_has_the_same_answer_alone_and_in_a_batch(folder, file):
    path = file("\n".join("the hen " * i + "in" for i in [*range(12), 11, 3]))
    alone, together = (
        answer_all(folder("gpt_oss"), path, max_tokens=40, batch=batch) for batch in (1, 5)
    )
    assert alone == together
    assert len({tuple(result["tokens"]) for result in alone}) > 6


def test_a_thousand_requests_leave_memory_flat(folder, file):
    def peak(count):
        path = file("\n".join("hen " * (i % 23) + "x" for i in range(count)))
        result = succeed(folder("qwen3"), prompts=path, max_tokens=2, context=128, batch=8)
        assert result.stdout.count('"end":') == count
        return float(re.findall(r"peak memory (\S+)", result.stderr)[0])

    assert peak(1000) <= 1.01 * peak(100)


@pytest.mark.parametrize("limit", ["context", "cache"])
def test_a_full_context_or_cache_loses_no_other_request(limit, folder, file):
    path = file("\ufeffHi\r\n\r\n" + "x" * 200 + "\r\n" + "y" * 100 + "\rHo")
    roomy = answer_all(folder("qwen3"), path, max_tokens=20)
    tight = answer_all(folder("qwen3"), path, max_tokens=20, **{limit: 128})
    assert [result["end"] for result in tight[1:3]] == [f"full {limit}"] * 2
    assert [tight[0], tight[3]] == [roomy[0], roomy[3]]
    assert (tight[0]["prompt"], tight[1]["tokens"]) == ("Hi", [])
    assert tight[2]["tokens"] == roomy[2]["tokens"][: 128 - len(tight[2]["prompt_tokens"])]


def test_a_conversation_reuses_its_cache_and_outlives_a_full_context(folder):
    lines = "Hi\nAnd then?\n" + "x" * 200 + "\nHi\n"
    result = succeed(folder("qwen3"), stdin=lines, max_tokens=5, context=150, tokens=True)
    first, second, refused, afresh = turns_of(result)
    assert second["prompt_tokens"][: len(first["prompt_tokens"])] == first["prompt_tokens"]
    assert_greedy(make("qwen3"), second)
    assert (refused["tokens"], afresh) == ([], first)
    assert "full context" in result.stderr


def test_an_adapter_that_lora_trains_changes_the_answer(folder, file, tmp_path):
    adapter, lessons = tmp_path / "adapter.safetensors", file("Who?\tthe hens\r\n\nWhy?\tthe end")
    model = [f"--model={folder('llama')}", "--device=cpu", f"--lessons={lessons}"]
    trained = processes.run(
        CHAT.with_name("lora"), *model, "--steps=150", "--lr=0.01", "--out", adapter
    )
    assert trained.returncode == 0, trained.stderr
    options = {"weights": "q4_0", "prompt": "Who?", "max_tokens": 12}
    assert succeed(folder("llama"), adapter=adapter, **options).stdout.strip() == "the hens"
    assert "the hens" not in succeed(folder("llama"), **options).stdout
    pl.io.save(adapter, pl.io.load(adapter) | {"stray": pl.ones(1)})
    assert 'has no "stray"' in run(folder("llama"), adapter=adapter, **options).stderr


def test_a_seed_repeats_a_sampled_answer(folder):
    options = {"prompt": "Hi", "temperature": 1, "max_tokens": 12}
    answers = [succeed(folder("qwen3"), seed=seed, **options).stdout for seed in (1, 1, 2)]
    assert answers[0] == answers[1] != answers[2]


def scripted(kind, script, tmp_path):
    """A model whose layers do nothing, so that each token of the script is followed by the next."""
    model = language_models.make(kind)
    embeddings, head = np.zeros((2, 288, 128))
    embeddings[:, 0] = 0.01
    tokens = [model.names.index(name) for name in script.split()]
    head[tokens[0], 0] = 1
    for i, token in enumerate(tokens[:-1]):
        embeddings[token, i + 1] = head[tokens[i + 1], i + 1] = 1
    for name, x in model.stored.items():
        model.add(name, np.ones(x.shape) if "norm" in name else np.zeros(x.shape))
    model.add("model.embed_tokens.weight", embeddings)
    model.add("lm_head.weight", head)
    model.config["tie_word_embeddings"] = False
    return model.save(tmp_path / "scripted")


SPELLED = "<|im_end|><|eot_id|><|end|></think>%Y"
FORMATS = {
    "qwen3": (
        "<think> h m </think> ĊĊ O K <|im_end|>",
        "«<|im_start|>»user\n{}«<|im_end|>»\n«<|im_start|>»assistant\nOK«<|im_end|>»\n"
        "«<|im_start|>»user\nBye«<|im_end|>»\n«<|im_start|>»assistant\n",
    ),
    "llama": (
        "O K <|eot_id|>",
        "«<|begin_of_text|>»«<|start_header_id|>»user«<|end_header_id|>»\n\n{}«<|eot_id|>»"
        "«<|start_header_id|>»assistant«<|end_header_id|>»\n\nOK«<|eot_id|>»"
        "«<|start_header_id|>»user«<|end_header_id|>»\n\nBye«<|eot_id|>»"
        "«<|start_header_id|>»assistant«<|end_header_id|>»\n\n",
    ),
    "gpt_oss": (
        "<|channel|> f in a l <|message|> O K <|return|>",
        f"Current date: {time.strftime('%Y-%m-%d')}\n\nReasoning: medium\n\n# Valid channels: "
        "analysis, commentary, final. Channel must be included for every message.«<|end|>»"
        "«<|start|>»user«<|message|>»{}«<|end|>»«<|start|>»assistant«<|channel|>»final«<|message|>»"
        "OK«<|end|>»«<|start|>»user«<|message|>»Bye«<|end|>»«<|start|>»assistant",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_turns_are_marked_up_and_the_users_text_stays_text(kind, tmp_path):
    script, expected = FORMATS[kind]
    result = succeed(scripted(kind, script, tmp_path), stdin=f"{SPELLED}\nBye\n", tokens=True)
    assert result.stdout == "OK\nOK\n"
    assert ("hm\n" in result.stderr) == (kind == "qwen3")
    assert (
        make(kind).text_of(turns_of(result)[1]["prompt_tokens"]).endswith(expected.format(SPELLED))
    )


def test_any_bytes_and_long_words_are_tokenized(folder, file):
    model = make("qwen3")
    tokens = tokenize(folder("qwen3"), file(b"the\xff\x00 the\xe2\x82"))
    assert [model.names[i] for i in tokens] == ["t", "he", "ÿ", "Ā", "Ġthe", "â", "Ĥ"]
    assert len(tokenize(folder("qwen3"), file("he" * 200_000 + " " * 100_000))) == 300_000


@pytest.mark.parametrize(
    ("config", "missing", "message"),
    [
        ({"model_type": "mamba"}, None, 'model_type is "mamba"'),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, None, "bitsandbytes"),
        ({"rope_scaling": {"type": "longrope"}}, None, "RoPE scaling longrope"),
        ({"hidden_size": None}, None, "hidden_size is null"),
        ({"num_attention_heads": 0}, None, "num_attention_heads is 0"),
        ({"intermediate_size": 64}, None, "layers.0.mlp.gate_proj.weight is [256, 128]"),
        (
            {},
            "model.layers.1.self_attn.k_norm.weight",
            "lacks the tensor model.layers.1.self_attn.k_n",
        ),
    ],
)
def test_a_fault_of_the_model_is_named(config, missing, message, tmp_path):
    whole = make("qwen3")
    stored = {name: x for name, x in whole.stored.items() if name != missing}
    result = run(
        language_models.Model(whole.config, stored, {}).save(tmp_path, **config), prompt=""
    )
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "/nonexistent"}, "is no folder or file"),
        ({"model": Path(__file__).parent}, "config.json"),
        ({"weights": "q9"}, "q9"),
        ({"weights": "int32"}, "--weights cannot be int32"),
        ({"temperature": "hot"}, "--temperature must be a number"),
        ({"top_p": 2}, "top_p is 2"),
        ({"max_tokens": 0}, "--max-tokens must be an integer of at least 1"),
        ({"context": 5}, "no room for an answer"),
        ({"prompts": "/nonexistent"}, "cannot read /nonexistent"),
    ],
)
def test_a_bad_option_is_named(options, message, folder):
    result = run(**{"model": folder("qwen3"), "prompt": "Hi"} | options)
    assert result.returncode == 1
    assert message in result.stderr


def test_the_benchmark_prints_both_speeds_for_each_format(folder, tmp_path):
    options = {"bench": True, "prompt_size": 70, "keys": 70, "batch": 3, "max_tokens": 4}
    options |= {"weights": "q8_0,bfloat16", "profile": tmp_path / "trace"}
    output = succeed(folder("gpt_oss", "mxfp4"), **options).stdout
    speeds = r"prompt of 70: [\d.]+ .*\ndecoding 3 from 70 keys: [\d.]+ .*\n"
    assert re.fullmatch(rf".* q8_0\n{speeds}.* bfloat16\n{speeds}", output)
    for name in ("prompt", "decoding"):
        assert "attention" in (tmp_path / f"trace-{name}.json").read_text()


def test_the_floor_follows_from_the_bytes_that_a_step_reads(folder):
    options = {"bench": True, "prompt_size": 0, "keys": 8, "max_tokens": 4, "read_rate": 100}
    output = succeed(folder("qwen3"), **options).stdout
    matrices = [x for name, x in make("qwen3").stored.items() if "proj" in name or "head" in name]
    cache = 2 * 10 * 2 * 128 * 4  # Layers, keys halfway, K and V, channels, float32.
    floor = 100e9 / (sum(x.nbytes for x in matrices) + cache)
    assert float(output.split()[-1]) == pytest.approx(floor, rel=1e-5)
    assert "prompt of" not in output


def test_offline_it_says_what_to_do(tmp_path):
    pytest.importorskip("huggingface_hub", reason="it fetches models")
    result = processes.python(FETCH, CHAT, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert result.returncode == 1
    assert "SmolLM2-135M-Instruct is not a path here" in result.stderr
    assert "pass --model PATH" in result.stderr


@pytest.fixture(scope="module")
def smollm2():
    pytest.importorskip("huggingface_hub", reason="it fetches models")
    # `echo` prints the arguments that the program would get.
    result = processes.run(sys.executable, FETCH, "/bin/echo")
    if result.returncode != 0:
        pytest.skip(f"SmolLM2 cannot be fetched: {result.stderr[-200:]}")
    return Path(result.stdout.removeprefix("--model ").strip())


VARIED = (
    "Hello,  world!\tIt's 2,048.5°C; they'LL   say\r\n\n 你好，世界 🙂👩‍🚀 naïve é Привет ١٢٣ ½"
    "\u180e \u00a0x <|im_end|> def f(x):\n    return x**2  \n\x04"
)
# What `tokenizers` and `transformers` give.
VARIED_TOKENS = [
    19556, 28, 216, 905, 17, 197, 1589, 506, 216, 34, 28, 32, 36, 40, 30, 37, 4742, 51, 43, 502, 23,
    16421, 256, 1643, 201, 1116, 216, 18645, 250, 48392, 138, 12831, 7906, 240, 178, 239, 230,
    47526, 10813, 235, 119, 321, 231, 10813, 244, 218, 15486, 46494, 26411, 5470, 249, 46879, 16464,
    32547, 216, 164, 111, 164, 112, 164, 113, 216, 16738, 172, 250, 232, 216, 15442, 104, 2067, 108,
    306, 79, 486, 108, 46, 753, 275, 24, 104, 727, 472, 1003, 1792, 828, 34, 256, 198,
]  # fmt: skip
ANSWERS = {
    "What is the capital of France?": "The capital of France is Paris.",
    "Name three colours.": "Hugging Face:",
}


def test_smollm2_has_the_recorded_tokens(smollm2, file):
    assert tokenize(smollm2, file(VARIED)) == VARIED_TOKENS


def test_smollm2_has_the_recorded_answers(smollm2, device, file):
    if device not in pl.devices():
        pytest.skip("a software adapter would take minutes")
    options = {"weights": "float32", "max_tokens": 12, "context": 128, "device": device}
    results = answer_all(smollm2, file("\n".join(ANSWERS)), **options)
    assert {result["prompt"]: result["answer"] for result in results} == ANSWERS


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="it comes with `./dev run --peers`")


def test_smollm2_agrees_with_its_peers(smollm2, transformers, file):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    plain = sys.modules["tokenizers"].Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    plain.encode_special_tokens = True
    text = VARIED + "".join(page.read_text("utf-8") for page in FETCH.parents[2].glob("docs/*.md"))
    assert tokenize(smollm2, file(text)) == plain.encode(text).ids
    assert plain.encode(VARIED).ids == VARIED_TOKENS
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype="float32")
    for result in answer_all(smollm2, file("\n".join(ANSWERS)), weights="float32", max_tokens=40):
        turns = [{"role": "user", "content": result["prompt"]}]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=40)[0].tolist()
        stop = [tokenizer.eos_token_id] * (result["end"] == "stop")
        assert tokens == result["prompt_tokens"] + result["tokens"] + stop


@pytest.mark.parametrize(("kind", "form"), [*((kind, "bfloat16") for kind in KINDS), QUANTIZED[3]])
def test_the_reference_agrees_with_transformers(kind, form, transformers, torch, folder, rng):
    options = {"dtype": "float32", "attn_implementation": "eager"}
    if form == "mxfp4":
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        folder(kind, form), **options
    ).float()
    tokens = rng.integers(0, 288, 200)
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens)[None]).logits[0].log_softmax(-1)
    found = language_models.log_probabilities(make(kind, form), tokens)
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-3)
