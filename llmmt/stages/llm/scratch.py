"""`llmmt scratch`: a small untrained model, for trying the pipeline with no base model."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from llmmt.corpus.spec import CorpusInput
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.settings import Settings, stage
from llmmt.tokens.tokenizer import write_byte_bpe
from llmmt.train.settings import Seed

_MOST_PAIRS = 1_000_000


class ScratchSettings(Settings, title="Model"):
    vocabulary: Annotated[int, Field(ge=300)] = 4000
    """The most tokens that the byte-level BPE tokenizer may have."""
    width: PositiveInt = 128
    """The hidden size."""
    layers: PositiveInt = 3
    """The number of Transformer blocks."""
    heads: PositiveInt = 4
    """Attention heads in a block."""
    positions: PositiveInt = 2048
    """The context length, in tokens."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """The dropout rate in the model's config. rinna's is 0.1."""
    seed: Seed = 1
    """The random seed of the weights."""

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width ({self.width}) must be a multiple of twice the heads")
        return self


class ScratchJob(ScratchSettings, CorpusInput, OutputJob):
    def output(self) -> Output:
        return Output("scratch", self, {"corpus": self.open_corpus().files})


@stage(ScratchJob)
def scratch(job: ScratchJob) -> Manifest:
    """Make a GPT-NeoX with random weights, and a tokenizer learnt from a corpus."""
    corpus, output = job.open_corpus(), job.output()
    if finished := output.finished():
        return finished
    stride = 1 + corpus.check().pairs // _MOST_PAIRS

    import torch
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    from llmmt.models.saving import save_model

    with output.writing() as draft:
        texts = (side for n, pair in enumerate(corpus.pairs()) if n % stride == 0 for side in pair)
        tokenizer = write_byte_bpe(draft.path, texts, job.vocabulary)
        config = GPTNeoXConfig(
            vocab_size=len(tokenizer),
            hidden_size=job.width,
            num_hidden_layers=job.layers,
            num_attention_heads=job.heads,
            intermediate_size=4 * job.width,
            max_position_embeddings=job.positions,
            attention_dropout=job.dropout,
            hidden_dropout=job.dropout,
            rotary_pct=1.0,
            use_parallel_residual=False,
            tie_word_embeddings=True,
            bos_token_id=tokenizer.start_id,
            eos_token_id=tokenizer.end_id,
        )
        torch.manual_seed(job.seed)
        model = GPTNeoXForCausalLM(config)
        save_model(model, {}, draft.path)
        draft.manifest.results = {"parameters": model.num_parameters(), "tokens": len(tokenizer)}
    return draft.manifest
