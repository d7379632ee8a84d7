"""The segments that unbabel-comet scores for the tests."""

from llmmt.corpus.generated import generate_pairs

SOURCES, REFERENCES = map(list, zip(*generate_pairs(24, seed=0), strict=True))
ODD = ["", "ＡＢＣ　ｶﾀｶﾅ ①", "a <pad> b </s> c <unk>", "two  spaces", "😀", "先生は本を" * 400]
OUTPUTS = ODD + REFERENCES[len(ODD) - 1 : -1]
