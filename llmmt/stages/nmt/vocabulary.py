"""`llmmt nmt vocabulary`: a joint BPE, and how often a corpus uses each of its tokens."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from llmmt.corpus.pairs import Pair
from llmmt.corpus.spec import CorpusInput
from llmmt.runtime.distributed import process_group
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import Settings, stage
from llmmt.stages.nmt.settings import VOCABULARY_SIZE, VocabularySize
from llmmt.tokens.seq2seq.vocabulary import MOST_SENTENCES, JointVocabulary, write_frequencies
from llmmt.tokens.sequences import BLOCK


class NmtVocabularySettings(Settings):
    vocabulary_size: VocabularySize = VOCABULARY_SIZE
    """The most tokens, with 256 bytes and 4 special tokens among them."""


class NmtVocabularyJob(NmtVocabularySettings, CorpusInput, OutputJob):
    def output(self) -> Output:
        return Output("nmt vocabulary", self, {"corpus": self.open_corpus().files})


@stage(NmtVocabularyJob)
def nmt_vocabulary(job: NmtVocabularyJob) -> Manifest:
    """Learn one SentencePiece BPE for both languages of a corpus, and count its tokens."""
    return process_group().on_main(lambda: job.output().finished() or _learn(job))


def _learn(job: NmtVocabularyJob) -> Manifest:
    corpus = job.open_corpus()
    total = corpus.check().pairs
    with job.output().writing() as draft:
        vocabulary = learn_from_pairs(corpus.pairs(), total, job.vocabulary_size)
        counts = np.zeros(len(vocabulary), np.int64)
        with progress("counting tokens", total, "pairs") as bar:
            for pairs in batched(corpus.pairs(), BLOCK):
                counts += vocabulary.count(vocabulary.encode(list(chain(*pairs))))
                bar.update(len(pairs))
        vocabulary.save(draft.path, job.langs)
        write_frequencies(draft.path, counts)
        tokens = int(counts.sum())
        draft.manifest.results = {"vocabulary": len(vocabulary), "pairs": total, "tokens": tokens}
    return draft.manifest


def learn_from_pairs(pairs: Iterable[Pair], total: int, size: int) -> JointVocabulary:
    sample = islice(pairs, 0, None, 1 + 2 * total // MOST_SENTENCES)
    return JointVocabulary.learn(chain.from_iterable(sample), size)
