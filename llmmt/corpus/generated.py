"""A small English-Japanese corpus, generated from a toy grammar for the demo and the tests."""

import random
from pathlib import Path

from llmmt.corpus.pairs import Pair, write_pairs


def _entries(text: str) -> list[list[str]]:
    return [entry.strip().split("/") for entry in text.split(",")]


_PEOPLE = _entries(
    "the teacher/先生, the doctor/医者, the student/学生, my mother/私の母, my father/私の父, "
    "my friend/私の友達, the singer/歌手, the lawyer/弁護士, the nurse/看護師, the boy/少年, "
    "the girl/少女, the farmer/農家, the painter/画家, the driver/運転手, the writer/作家, "
    "the scientist/科学者, the cook/料理人, the reporter/記者, my uncle/私の叔父, the king/王様"
)
_THINGS = _entries(
    "book/本, car/車, bag/鞄, chair/椅子, desk/机, camera/カメラ, hat/帽子, bicycle/自転車, "
    "box/箱, clock/時計, map/地図, key/鍵, plate/皿, guitar/ギター, doll/人形, mirror/鏡, "
    "pencil/鉛筆, phone/電話, shirt/シャツ, knife/ナイフ, boat/ボート, ring/指輪, bottle/瓶"
)
_QUALITIES = _entries(
    "red/赤い, blue/青い, white/白い, black/黒い, new/新しい, big/大きな, small/小さな, "
    "heavy/重い, cheap/安い, beautiful/美しい, strange/奇妙な, dirty/汚い"
)
_PLACES = _entries(
    "at the station/駅で, in the park/公園で, at school/学校で, in Tokyo/東京で, in Kyoto/京都で, "
    "at the market/市場で, in the garden/庭で, at the airport/空港で, in the library/図書館で, "
    "at the hotel/ホテルで, in the kitchen/台所で, at the hospital/病院で"
)
_TIMES = _entries(
    "yesterday/昨日, last week/先週, last year/去年, this morning/今朝, last night/昨夜, "
    "on Monday/月曜日に, on Friday/金曜日に, in April/四月に"
)
_VERBS = _entries(
    "buy/bought/買い, sell/sold/売り, find/found/見つけ, lose/lost/なくし, wash/washed/洗い, "
    "use/used/使い, make/made/作り, break/broke/壊し, borrow/borrowed/借り, hide/hid/隠し, "
    "repair/repaired/修理し, choose/chose/選び, carry/carried/運び, see/saw/見"
)


def _sentence(rng: random.Random) -> Pair:
    def maybe(entries: list[list[str]]) -> list[str]:
        return rng.choice(entries) if rng.random() < 0.6 else ["", ""]

    person, thing, (verb, past, stem) = map(rng.choice, (_PEOPLE, _THINGS, _VERBS))
    quality, place, time = map(maybe, (_QUALITIES, _PLACES, _TIMES))
    opening, stop, ending = rng.choice(
        [
            (f"{person[0]} {past}", ".", "ました。"),
            (f"{person[0]} did not {verb}", ".", "ませんでした。"),
            (f"did {person[0]} {verb}", "?", "ましたか。"),
        ]
    )
    english = " ".join(filter(None, [opening, "a", quality[0], thing[0], place[0], time[0]]))
    japanese = f"{person[1]}は{time[1]}{place[1]}{quality[1]}{thing[1]}を{stem}{ending}"
    return Pair(english[0].upper() + english[1:] + stop, japanese)


def generate_pairs(count: int, seed: int) -> list[Pair]:
    """`count` correct pairs, all different."""
    rng = random.Random(seed)
    pairs: dict[Pair, None] = {}
    while len(pairs) < count:
        pairs[_sentence(rng)] = None
    return list(pairs)


def write_demo_corpus(folder: Path) -> None:
    """Disjoint splits. A tenth of train.tsv is bad, as in a crawl: mismatched, or untranslated."""
    pairs = generate_pairs(7000, seed=0)
    test, dev, sft, train = pairs[:200], pairs[200:400], pairs[400:1000], pairs[1000:]
    for index in range(0, len(train), 10):
        source = train[index].source
        train[index] = Pair(source, train[index + 1].target if index % 30 else source)
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in {"train": train, "dev": dev, "sft": sft, "test": test}.items():
        write_pairs(folder / f"{name}.tsv", split)
