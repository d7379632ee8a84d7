"""Learning a tokenizer."""

from collections.abc import Iterable
from pathlib import Path

from llmmt.runtime.files import write_json
from llmmt.tokens.tokenizer import Tokenizer, load_tokenizer


def write_byte_bpe(folder: Path, texts: Iterable[str], size: int) -> Tokenizer:
    """A byte-level BPE, which can write any text, in files that transformers reads too."""
    import tokenizers
    from tokenizers.pre_tokenizers import ByteLevel

    specials = {"bos_token": "<s>", "eos_token": "</s>"}
    learnt = tokenizers.Tokenizer(tokenizers.models.BPE())
    learnt.pre_tokenizer = ByteLevel(add_prefix_space=False)
    learnt.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(specials.values()),
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    learnt.train_from_iterator(texts, trainer)
    learnt.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **specials}
    write_json(folder / "tokenizer_config.json", config)
    return load_tokenizer(folder)
