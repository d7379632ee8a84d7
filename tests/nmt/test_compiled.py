import numpy as np
import torch

from llmmt.models.fast import compile_blocks
from llmmt.models.seq2seq.architecture import Architecture
from llmmt.models.seq2seq.transformer import TranslationLoss, new_transformer
from llmmt.tokens.seq2seq.artificial import ArtificialRows, id_chances
from llmmt.tokens.seq2seq.datasets import AutoEncodingDataset, MassDataset
from llmmt.train.batches import Sharding
from llmmt.train.seq2seq_batches import Seq2SeqBatches


@torch._dynamo.config.patch(recompile_limit=8, fail_on_recompile_limit_hit=True)
def test_no_pass_falls_back_from_compiled_blocks():
    """Equal and unequal sides and a lone pair, in training and in evaluation, each need graphs."""
    objective = TranslationLoss(new_transformer(Architecture(32, 64, 4, 2, 2), 300, 0), 0.1)
    compile_blocks(objective, varying_shapes=True)
    rows = ArtificialRows(id_chances("zipf", 300, 1), 20, 99, seed=1)
    mass = MassDataset(rows, 0.5, 300, seed=1)
    for dataset, count in [(AutoEncodingDataset(rows), 30), (mass, 50), (mass, 1)]:
        update = Seq2SeqBatches(dataset, 40, 64, 8).update(np.arange(count), Sharding(0, 1, 99))
        (batch,) = ({k: torch.from_numpy(v) for k, v in x.items()} for x in update.passes)
        for training in (True, False):
            with torch.set_grad_enabled(training):
                with torch.compiler.set_stance("force_eager"):
                    expected = objective.train(training)(**batch)
                with torch.compiler.set_stance(force_backend="eager"):  # no C++ to build
                    torch.testing.assert_close(objective(**batch), expected)
