import llmmt
from llmmt.recipe.reading import read_recipe
from tests.corpus.reading import SENTENCES, as_table


def test_init_writes_the_reading_options_for_the_test_set_too(tmp_path, tiny_neox):
    train, test, out = (tmp_path / name for name in ("train.txt", "test.txt", "recipe.yaml"))
    for path, pairs in (train, SENTENCES[2:]), (test, SENTENCES[:2]):
        path.write_text(as_table((("web", t, s) for s, t in pairs), ":"), "cp932")
    options = {"langs": "en-ja", "encoding": "cp932", "delimiter": ":", "columns": "3,2"}
    llmmt.init(train, test=test, model=tiny_neox, out=out, **options)
    recipe = read_recipe(str(out))
    (spec,) = recipe.tests.root.values()
    assert spec.open(recipe.langs).sample() == SENTENCES[:2]
