"""Each family of chat models through fine-tuning, translation and export, against transformers."""

import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmmt
from tests.families import FAMILIES, auto_class, logit_error, save_family

PROMPT = "In Japanese: {source}"
CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


@pytest.fixture(scope="module")
def chat_tokenizer(tmp_path_factory, byte_tokenizer):
    folder = shutil.copytree(byte_tokenizer, tmp_path_factory.mktemp("chat"), dirs_exist_ok=True)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return folder


def prompt_ids(tokenizer, source):
    turn = [{"role": "user", "content": PROMPT.format(source=source)}]
    return tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]


def generated(model, tokenizer, source):
    prompt = prompt_ids(tokenizer, source)
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=60, do_sample=False)
    return tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True).strip()


@torch.no_grad()
def mean_loss(model, tokenizer, pairs):
    losses = []
    for source, target in pairs:
        prompt = prompt_ids(tokenizer, source)
        answer = [*tokenizer.encode(target, add_special_tokens=False), tokenizer.eos_token_id]
        logits = model(input_ids=torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="none")
    return float(torch.stack(losses).mean())


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_family_trains_translates_and_exports(kind, method, chat_tokenizer, pairs, tmp_path):
    base, out = save_family(tmp_path / "base", chat_tokenizer, kind), tmp_path / "out"
    learnt, dev = pairs[:3], pairs[3:6]
    settings = {"langs": "en-ja", "directions": "en-ja", "prompts": {"en-ja": PROMPT}, "dev": dev}
    settings |= {"max_steps": 40, "eval_every": 40, "warmup": 10, "learning_rate": 0.01}
    settings |= {"method": method, "lora_modules": "all-linear", "lora_dropout": 0}
    done = llmmt.sft(learnt, model=base, out=out, **settings)

    tokenizer = AutoTokenizer.from_pretrained(out)
    if method == "lora":
        plain = PeftModel.from_pretrained(auto_class(kind).from_pretrained(base), out)
    else:
        plain = AutoModelForCausalLM.from_pretrained(out)
    assert mean_loss(plain, tokenizer, dev) == pytest.approx(done.results["dev_loss"], rel=1e-4)

    sources, targets = map(list, zip(*learnt, strict=True))
    assert llmmt.Translator(out, langs="en-ja")(sources) == targets
    assert [generated(plain, tokenizer, source) for source in sources] == targets

    llmmt.export(model=str(out), out=tmp_path / "export")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "export")
    assert logit_error(exported, plain) < 1e-4
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "export")
    assert generated(exported, tokenizer, sources[0]) == targets[0]
