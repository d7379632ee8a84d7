import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from llmmt.models.seq2seq.architecture import Architecture
from llmmt.models.seq2seq.transformer import TranslationLoss, new_transformer
from llmmt.tokens.seq2seq.artificial import ArtificialRows, chances_of, id_chances
from llmmt.tokens.seq2seq.datasets import (
    AutoEncodingDataset,
    MassDataset,
    StoredRows,
    TranslationDataset,
)
from llmmt.tokens.seq2seq.vocabulary import END, MASK
from llmmt.tokens.sequences import Sequences
from llmmt.train.batches import Sharding
from llmmt.train.seq2seq_batches import Seq2SeqBatches


def stored(lists):
    return StoredRows(Sequences.of(lists, np.dtype("<u2")))


def as_lists(sequences):
    return [part.tolist() for part in np.split(sequences.ids, np.cumsum(sequences.lengths)[:-1])]


def random_rows(count, seed, longest=20):
    rng = np.random.default_rng(seed)
    return stored([rng.integers(4, 50, rng.integers(1, longest)).tolist() for _ in range(count)])


@pytest.mark.parametrize(
    ("chances", "weights"),
    [
        (id_chances("random", 54, 1), np.ones(50)),
        (id_chances("zipf", 54, 1), 1 / np.arange(1, 51)),
        (chances_of(np.arange(54) % 7 + 1), np.arange(4, 54) % 7 + 1),
    ],
)
def test_ids_follow_their_distribution_independently(chances, weights):
    ids = ArtificialRows(chances, 128, 2000, seed=1).take(np.arange(2000)).ids - 4
    expected = weights / weights.sum()
    assert chisquare(np.bincount(ids), expected * len(ids)).pvalue > 0.001
    rows = ids.reshape(2000, 128)
    for first, second in ((rows[:, ::2], rows[:, 1::2]), (rows[::2], rows[1::2])):
        joint = np.bincount((50 * first + second).ravel(), minlength=2500)
        assert chisquare(joint, np.outer(expected, expected).ravel() * first.size).pvalue > 0.001


def test_a_row_is_fixed_by_its_seed_and_its_noise_changes_with_the_epoch():
    rows = ArtificialRows(id_chances("random", 500, 1), 32, 10, seed=1)
    first, _, again = as_lists(AutoEncodingDataset(rows).examples(np.array([3, 4, 13])).targets)
    assert first == again == [*rows.take(np.array([3])).ids, END]
    assert first[:-1] != ArtificialRows(rows.chances, 32, 10, 2).take(np.array([3])).ids.tolist()
    mass = MassDataset(rows, 0.5, 500, seed=1)
    now, later = as_lists(mass.examples(np.array([3, 13])).sources)
    assert now != later
    assert as_lists(mass.examples(np.array([7, 13])).sources)[1] == later


def test_mass_hides_and_predicts_one_span():
    row = list(range(100, 120))
    examples = MassDataset(stored([row]), 0.5, 60_000, seed=0).examples(np.arange(4000))
    seen = []
    for source, target, opener, start in zip(
        as_lists(examples.sources), as_lists(examples.targets), *examples[2:], strict=True
    ):
        assert target == row[start : start + 10]
        assert len(target) == 10
        assert opener == [END, *row][start]
        assert source[:start] + source[start + 10 :] == [*row[:start], *row[start + 10 :], END]
        seen += zip(source[start : start + 10], target, strict=True)
    assert np.mean([shown == MASK for shown, _ in seen]) == pytest.approx(0.8, abs=0.01)
    assert np.mean([shown == real for shown, real in seen]) == pytest.approx(0.1, abs=0.01)
    expected = np.full(11, 0.6 / 11) + 0.2 * np.isin(np.arange(11), [0, 10])
    assert chisquare(np.bincount(examples.offsets), 4000 * expected).pvalue > 0.001


def reference_loss(model, examples):
    """A pair at a time, through Marian's own forward pass."""
    total, table = 0, model.model.decoder.embed_positions.weight
    for source, target, opener, start in zip(
        as_lists(examples.sources), as_lists(examples.targets), *examples[2:], strict=True
    ):
        inputs = model.model.shared(torch.tensor([int(opener), *target[:-1]]))
        shift = table[start : start + len(target)] - table[: len(target)]
        inputs = inputs + shift / model.model.decoder.embed_scale
        logits = model(input_ids=torch.tensor([source]), decoder_inputs_embeds=inputs[None]).logits
        total += torch.nn.functional.cross_entropy(
            logits[0], torch.tensor(target), label_smoothing=0.1, reduction="sum"
        )
    return total


@pytest.mark.parametrize("share", [Sharding(0, 1, 64), Sharding(0, 3, 2), Sharding(0, 16, 1)])
@pytest.mark.parametrize(
    "dataset",
    [
        TranslationDataset(random_rows(13, 0), random_rows(13, 1)),
        MassDataset(random_rows(13, 2), 0.5, 50, 0),
    ],
)
def test_packed_passes_give_the_loss_and_gradient_of_pairs_taken_alone(dataset, share):
    torch.manual_seed(0)
    model = new_transformer(Architecture(16, 32, 2, 2, 2), 50, dropout=0)
    weights = [p for p in model.parameters() if p.requires_grad]
    examples, objective = dataset.examples(np.arange(13)), TranslationLoss(model, 0.1)
    batches = Seq2SeqBatches(dataset, 14, row_length=48, multiple=8)
    updates = [batches.update(np.arange(13), share._replace(rank=r)) for r in range(share.ranks)]
    passes = [list(update.passes) for update in updates]
    assert len(set(map(len, passes))) == 1
    assert updates[0].targets == len(examples.targets.ids)
    loss = sum(
        objective(**{name: torch.from_numpy(array) for name, array in batch.items()})
        for mine in passes
        for batch in mine
    )
    expected = reference_loss(model, examples)
    torch.testing.assert_close(loss, expected)
    gradients = (torch.autograd.grad(value, weights) for value in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_large_pass_holds_little_padding():
    batches = Seq2SeqBatches(
        TranslationDataset(random_rows(999, 0, 60), random_rows(999, 1, 60)), 40, 128
    )
    (batch,) = batches.update(np.arange(999), Sharding(0, 1, 999)).passes
    assert min((batch[side][2] > 0).mean() for side in ("source", "target")) > 0.8
