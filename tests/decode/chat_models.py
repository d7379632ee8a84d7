"""Tiny chat models. Each template has the habits of one published family."""

import json

import tokenizers
from transformers import PreTrainedTokenizerFast

from llmmt.tokens.tokenizer import load_tokenizer, write_byte_bpe
from tests.helpers import save_tiny_model

_TURNS = """\
{% for m in messages %}
<|turn|>{{ m.role }}
{{ m.content | trim }}<|end|>
{% endfor %}
{% if add_generation_prompt %}
<|turn|>assistant
{% endif %}"""
TEMPLATES = {
    "plain": _TURNS,
    "start token": "{{ bos_token }}" + _TURNS,
    "thinking switch": _TURNS
    + "{% if add_generation_prompt and enable_thinking is false %}"
    + "<think>\n\n</think>\n\n{% endif %}",
    "always thinks": _TURNS + "{% if add_generation_prompt %}<think>\n{% endif %}",
    "channels": _TURNS.replace("{{ m.content", "{{ '<s>' if m.role == 'assistant' }}{{ m.content"),
    "lists": _TURNS.replace("m.content", "m.content[0].text"),
    "date": "Today is {{ strftime_now('%d %b %Y') }}.\n" + _TURNS,
    "marked answers": _TURNS.replace(
        "{{ m.content | trim }}", "{%- generation %}{{ m.content }}{% endgeneration -%}"
    ),
    "no system": "{{ raise_exception('No system') if messages[0].role == 'system' }}" + _TURNS,
    "drops system": _TURNS.replace("in messages", "in messages if m.role != 'system'"),
    "changes text": _TURNS.replace("trim", "upper"),
    "language codes": """\
{% set names = {'en': 'English', 'ja': 'Japanese', 'pt-BR': 'Portuguese'} %}
{{ bos_token }}{% for m in messages %}
<|turn|>{{ m.role }}
{% if m.role == 'user' %}
{% if m.content is string %}{{ raise_exception('Content must be a list') }}{% endif %}
{% set c = m.content[0] %}
{{ 'Turn ' + names[c.source_lang_code] + ' into ' + names[c.target_lang_code] }}.
Say no more:

{{ c.text }}{% else %}{{ m.content }}{% endif %}<|end|>
{% endfor %}
{% if add_generation_prompt %}
<|turn|>assistant
{% endif %}""",
}


def save_chat_tokenizer(folder, texts):
    """Its end of turn is not its end token, and absorbs the line break after it, as Phi-3's do."""
    folder.mkdir(exist_ok=True)
    write_byte_bpe(folder, texts, 400)
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    end = tokenizers.AddedToken("<|end|>", special=True, rstrip=True)
    backend.add_special_tokens(["<|turn|>", end])
    backend.post_processor = tokenizers.processors.ByteLevel()  # adds no start token
    backend.save(str(folder / "tokenizer.json"))
    return folder


def save_chat_model(folder, tokenizer_folder, template="plain", kind="llama", **overrides):
    """Its generation config asks for sampling, as most chat models' do."""
    save_tiny_model(folder, tokenizer_folder, kind, initializer_range=0.3, **overrides)
    if template:
        (folder / "chat_template.jinja").write_text(TEMPLATES[template])
    tokenizer = load_tokenizer(folder)
    ends = [tokenizer.end_id, tokenizer.token_id("<|end|>")] if template else tokenizer.end_id
    generation = {"eos_token_id": ends, "repetition_penalty": 1.5}
    generation |= {"do_sample": True, "temperature": 0.7}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def applied(folder, turns, system=None, **options):
    """transformers' ids for a conversation that the user opens and closes."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]
    return PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **options
    )
