import numpy as np
import pytest
from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest
from scipy.stats import ttest_rel

from llmmt.corpus.languages import Langs
from llmmt.metrics import significance
from llmmt.metrics.scorer import Scorer, ScoreSettings
from tests.helpers import needs_data
from tests.metrics import wmt22


def compare(sources, references, systems, baseline, direction="ja-en", **settings):
    scorer = Scorer(ScoreSettings(**{"metrics": "bleu,chrf"} | settings))
    return scorer.compare(Langs.parse(direction), sources, references, systems, baseline).scores


@needs_data
@pytest.mark.parametrize(
    ("ours", "theirs", "resamples", "tolerance"),
    [("sacrebleu-bs", "bs", 1000, 0.003), ("bootstrap", "ar", 4000, 0.035)],
)
@pytest.mark.parametrize("direction", ["ja-en", "en-ja"])
def test_p_values_agree_with_sacrebleus(direction, ours, theirs, resamples, tolerance):
    sources, references, systems = wmt22.texts(direction)
    systems = {name: systems[name] for name in ("DLUT", "Online-B")}
    metrics = {"bleu": BLEU(trg_lang=direction[-2:]), "chrf": CHRF()}
    _, results = PairedTest(list(systems.items()), metrics, [references], theirs, resamples)()
    scores = compare(
        sources, references, systems, "DLUT", direction, test=ours, resamples=resamples
    )
    for score, result in zip(scores[2:], [results["BLEU"][1], results["chrF2"][1]], strict=True):
        assert score.p_value == pytest.approx(result.p_value, abs=tolerance)
        if theirs == "bs":
            assert np.ptp(score.interval) / 2 == pytest.approx(result.ci, abs=0.02)


def test_the_false_positive_rate_is_five_percent():
    rng, size, p_values = np.random.default_rng(0), 200, []
    for seed in range(3000):
        differences = rng.beta(5, 2, size) - rng.beta(5, 2, size)
        (sums,) = significance.resampled_sums([differences[:, None]], 300, seed)
        sample = differences.mean(), sums[:, 0] / size
        bootstraps = significance.bootstrap_p(*sample), significance.sacrebleu_bootstrap_p(*sample)
        p_values.append([significance.t_test_p(differences), *bootstraps])
    t_test, bootstrap, sacrebleus = (np.array(p_values) < 0.05).mean(axis=0)
    assert 0.035 < t_test < 0.065
    assert 0.035 < bootstrap < 0.065
    assert sacrebleus > 0.08  # which is why it is not the default


def test_the_t_test_is_scipys():
    first, second = np.random.default_rng(0).random((2, 30))
    assert significance.t_test_p(first - second) == pytest.approx(ttest_rel(first, second).pvalue)


def test_holm():
    assert significance.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert significance.holm([0.7, 0.9]) == [1, 1]


@pytest.mark.parametrize("test", ["bootstrap", "t-test", "sacrebleu-bs"])
def test_a_loss_is_worse_and_a_copy_is_a_tie(pairs, test):
    references, sources = map(list, zip(*pairs[:60], strict=True))
    base = [text.rpartition(" ")[0] for text in references]
    systems = {"base": base, "good": references, "bad": references[::-1], "same": base}
    scores = compare(sources, references, systems, "base", metrics="chrf", test=test)
    assert [score.verdict for score in scores] == [None, "better", "worse", "tie"]
    assert [score.p_value for score in scores] == [None, 1 / 1001, 1 / 1001, 1]
    assert scores[1].holm_p_value == pytest.approx(3 / 1001)
    assert f"test:{test.replace('t-test', 'bootstrap')}|bs:1000|seed:12345" in scores[1].signature


def test_a_handful_of_segments_proves_nothing(pairs):
    references, sources = map(list, zip(*pairs[:3], strict=True))
    systems = {"base": ["no"] * 3, "good": references}
    score = compare(sources, references, systems, "base")[-1]
    assert (score.p_value, score.verdict) == (0.25, "tie")
