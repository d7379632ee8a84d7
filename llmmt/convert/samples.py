"""The code samples on a model card. Each gives llmmt's own greedy translations."""

import json

from llmmt.convert.portable import BASE_CONFIG
from llmmt.corpus.languages import Langs
from llmmt.decode.seq2seq.backend import GenerationDefaults, seq2seq_tokenizer
from llmmt.models.folders import ModelFolder
from llmmt.tokens.prompts import Prompts

_TRANSFORMERS = """\
import torch
{imports}

{opening}
DTYPE = torch.float32  # torch.bfloat16 is faster on a GPU, and changes some translations
{loading}
model.to("cuda" if torch.cuda.is_available() else "cpu")


def translate(source, langs={langs}, max_new_tokens=256):
    ids = torch.tensor([encode(source, langs)], device=model.device)
    inputs = {{"input_ids": ids, "attention_mask": torch.ones_like(ids)}}
    output = model.generate(**inputs, max_new_tokens=max_new_tokens, eos_token_id=END)
    return decode(output[0, ids.shape[1] :].tolist())


print(translate("Good morning."))"""

_VLLM = """\
from transformers import PreTrainedTokenizerFast
from vllm import LLM, SamplingParams

{opening}


def translate(llm, source, langs={langs}, max_new_tokens=256):
    greedy = SamplingParams(temperature=0, max_tokens=max_new_tokens, stop_token_ids=END)
    (result,) = llm.generate({{"prompt_token_ids": encode(source, langs)}}, greedy)
    return decode(result.outputs[0].token_ids)


if __name__ == "__main__":
    llm = LLM(MODEL, dtype="float32")  # "bfloat16" is faster, and changes some translations
    print(translate(llm, "Good morning."))"""

_SEQ2SEQ = """\
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

MODEL = {name}
BEFORE, AFTER, OPENING = {before}, {after}, {opening}  # the ids that ask for {langs}
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.float32)
model.to("cuda" if torch.cuda.is_available() else "cpu")


def translate(source, max_new_tokens=256):
    ids = BEFORE + tokenizer.encode(source.strip(), add_special_tokens=False) + AFTER
    output = model.generate(
        torch.tensor([ids], device=model.device),
        decoder_input_ids=torch.tensor([OPENING], device=model.device),
        decoder_start_token_id=OPENING[0],
        num_beams=1,
        max_new_tokens=max_new_tokens,
    )
    options = {{"skip_special_tokens": True, "clean_up_tokenization_spaces": False}}
    return tokenizer.decode(output[0, len(OPENING) :], **options).strip()


print(translate("Good morning."))"""

_FOUR_BITS = """\
four_bits = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=DTYPE,
)"""

# Not AutoTokenizer, which rebuilds the tokenizers of some model types whatever their files say.
_OPENING = """\
MODEL = {name}
PROMPTS = {{
{templates}
}}
END = {end}
tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)


def encode(source, langs):
    text = PROMPTS[langs].replace("{{source}}", source.strip())
    return {start}tokenizer.encode(text, add_special_tokens=False{split})


def decode(ids):
    text = tokenizer.decode([id for id in ids if id not in END], skip_special_tokens=True)
    return {line}.strip()
"""


def transformers_sample(model: ModelFolder, name: str, prompts: Prompts, as_adapter: bool) -> str:
    classes = ["AutoModelForCausalLM", "PreTrainedTokenizerFast"]
    imports = ""
    loading = f"model = AutoModelForCausalLM.from_pretrained(MODEL, {_loading_options(model)})"
    if as_adapter:
        imports = "from peft import PeftConfig, PeftModel\n"
        loading, classes = _adapter_loading(model)
    return _TRANSFORMERS.format(
        imports=f"{imports}from transformers import {', '.join(sorted(classes))}",
        opening=_opening(model, name, prompts) + "\n",
        loading=loading,
        langs=_literal(next(iter(prompts.templates))),
    )


def vllm_sample(model: ModelFolder, name: str, prompts: Prompts) -> str:
    opening = _opening(model, name, prompts).rstrip()
    return _VLLM.format(opening=opening, langs=_literal(next(iter(prompts.templates))))


def seq2seq_sample(model: ModelFolder, name: str, langs: Langs) -> str:
    tags = seq2seq_tokenizer(model).tags(langs)
    opening = [GenerationDefaults.of(model).decoder_start(tags), *tags.target]
    return _SEQ2SEQ.format(
        name=_literal(name), before=tags.source, after=tags.ending, opening=opening, langs=langs
    )


def _loading_options(model: ModelFolder) -> str:
    """transformers' default attention drops a soft cap, such as Gemma 2's."""
    is_capped = model.config.get("text_config", model.config).get("attn_logit_softcapping")
    return "dtype=DTYPE" + (', attn_implementation="eager"' if is_capped else "")


def _adapter_loading(adapter: ModelFolder) -> tuple[str, list[str]]:
    """The lines that load an adapter on its base, and the classes that they need."""
    from llmmt.models.loading import stock_class

    kind = stock_class(adapter).__name__
    classes = [kind, "GenerationConfig", "PreTrainedTokenizerFast"]
    lines = ["base = PeftConfig.from_pretrained(MODEL).base_model_name_or_path"]
    arguments = f"base, {_loading_options(adapter)}"
    if revision := adapter.adapter_config.get("revision"):
        arguments += f", revision={_literal(revision)}"
    if adapter.is_four_bit and "quantization_config" not in adapter.config:
        classes.append("BitsAndBytesConfig")
        lines.append(_FOUR_BITS)
        arguments += ", quantization_config=four_bits"
    if (adapter.path / BASE_CONFIG).exists():
        classes += ["AutoConfig", "utils"]
        lines += [
            "# The base's config, with the keys that transformers 4 needs.",
            f'config = AutoConfig.from_pretrained(utils.cached_file(MODEL, "{BASE_CONFIG}"))',
        ]
        arguments += ", config=config"
    lines += [
        f"model = {kind}.from_pretrained({arguments})",
        "model.generation_config = GenerationConfig.from_pretrained(MODEL)",
        "model = PeftModel.from_pretrained(model, MODEL)",
    ]
    return "\n".join(lines), classes


def _opening(model: ModelFolder, name: str, prompts: Prompts) -> str:
    """What both samples begin with: the prompts, and the way between text and ids."""
    tokenizer, templates = model.tokenizer, prompts.templates
    starts = {str(langs): prompts.opening(tokenizer, langs) for langs in prompts.directions}
    first = next(iter(starts.values()))
    if any(start != first for start in starts.values()):
        start = f"{_literal(starts)}[langs] + "
    else:
        start = f"{first} + " if first else ""
    if prompts.line_break == "join":
        line = 'text.replace("\\n", " ")'
    else:
        is_base = not (prompts.chat or Prompts.load(model.path))
        line = f'text{"" if is_base else ".lstrip()"}.partition("\\n")[0]'
    return _OPENING.format(
        name=_literal(name),
        templates="\n".join(f"    {_literal(k)}: {_literal(v)}," for k, v in templates.items()),
        end=prompts.end_ids(tokenizer),
        start=start,
        split="" if prompts.holds_special_tokens(tokenizer) else ", split_special_tokens=True",
        line=line,
    )


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
