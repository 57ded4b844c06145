"""Small made-up data sets, under the names that the manual uses. They are the same every time."""

import gzip
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random

_TOPICS = {
    "money": "shares rates bank profit market prices trade debt tax fund growth loan",
    "science": "study cells planet theory energy gene lab climate atom data species orbit",
    "sport": "goal match team coach league season won cup score player final race",
}
_COMMON = "the a new late first big year week day city people report says plan after record"
_WORDS = " ".join([_COMMON, *_TOPICS.values()]).split()
_NAMES = [f"name{number}" for number in range(5000)]  # the long tail that real text has
_IDS = {word: id_ for id_, word in enumerate([*_WORDS, *_NAMES], 1)}
_EFFECTS = 2.0, -1.5, 1.2, 1.0, -0.8, 0.5, -0.3, 0.0  # of each feature on a price or a grade
_QUERY_ROWS = 10
_VEHICLES = {"car": (32, 2), "bus": (22, 2), "lorry": (24, 4)}  # the usual speed, and axles
_READING_COLUMNS = "id,speed,axles,site,vehicle\n"

Lines = Callable[[Random], str]  # makes a row, or a query's rows


def example_files() -> dict[str, bytes]:
    """The contents of each file, by its path."""
    files: dict[str, tuple[Lines, int]] = {
        "news.held": (_news, 200),
        "news.tsv": (_raw_text, 600),
        "readings.csv": (_reading, 600),
        "held-out.csv": (_reading, 200),
        "new.csv": (_reading, 20),
        "today.svm": (_news, 100),
        "big.svm": (_news, 2000),
        "parts/1.svm.gz": (_news, 300),
        "parts/2.svm.gz": (_news, 300),
        **{f"{name}.vw": (_vw, 300) for name in ("train", "held", "more", "test")},
        "binary.vw": (partial(_vw, labels=(-1, -1, 1)), 300),
        "words.vw": (partial(_vw, labels=tuple(_TOPICS)), 300),
    }
    for name, lines in {"news": _news, "spam": _spam, "tags": _tags, "prices": _price}.items():
        files |= {f"{name}.train": (lines, 600), f"{name}.test": (lines, 200)}
    files |= {"queries.train": (_query, 60), "queries.test": (_query, 20)}
    return {name: _content(name, *recipe) for name, recipe in files.items()}


def _content(name: str, lines: Lines, count: int) -> bytes:
    random = Random(name)
    header = _READING_COLUMNS if lines is _reading else ""
    text = (header + "".join(f"{lines(random)}\n" for _ in range(count))).encode()
    return gzip.compress(text, mtime=0) if name.endswith(".gz") else text


def _words(random: Random, topics: Iterable[str]) -> list[str]:
    """A few words of each topic, among others of any kind."""
    words = random.choices(_WORDS, k=6) + random.choices(_NAMES, k=4)
    for topic in topics:
        words += random.choices(_TOPICS[topic].split(), k=3)
    return random.sample(words, len(words))


def _story(random: Random, labels: Sequence[object]) -> tuple[object, list[str]]:
    """A text of one topic, with the label that stands for it."""
    label, topic = random.choice(list(zip(labels, _TOPICS, strict=True)))
    return label, _words(random, [topic])


def _counted(label: object, words: list[str]) -> str:
    """The counts of the words, scaled to unit length."""
    counts = sorted((_IDS[word], words.count(word)) for word in set(words))
    length = sum(count**2 for _, count in counts) ** 0.5
    return f"{label} " + " ".join(f"{id_}:{count / length:.3f}" for id_, count in counts)


def _news(random: Random) -> str:
    return _counted(*_story(random, (1, 2, 3)))


def _spam(random: Random) -> str:
    return _counted(*_story(random, ("+1", "-1", "-1")))


def _tags(random: Random) -> str:
    topics = [topic for topic in _TOPICS if random.random() < 0.4]
    return _counted(",".join(topics), _words(random, topics))


def _raw_text(random: Random) -> str:
    topic, words = _story(random, tuple(_TOPICS))
    return f"{topic}\t{' '.join(words)}"


def _vw(random: Random, labels: Sequence[object] = (1, 2, 3)) -> str:
    label, words = _story(random, labels)
    return f"{label} |title {' '.join(words[:3])} |body {' '.join(words[3:])}"


def _reading(random: Random) -> str:
    vehicle, (speed, axles) = random.choice(list(_VEHICLES.items()))
    cells = f"{random.gauss(speed, 4):.1f},{axles + (random.random() < 0.1)}"
    return f"{random.randrange(10**9)},{cells},{random.choice(['north', 'south'])},{vehicle}"


def _measured(random: Random) -> tuple[float, str]:
    """A noisy linear function of a few features, and those features."""
    ids = sorted(random.sample(range(1, len(_EFFECTS) + 1), 3))
    values = {id_: random.gauss() for id_ in ids}
    target = sum(_EFFECTS[id_ - 1] * value for id_, value in values.items()) + random.gauss(0, 0.7)
    return target, " ".join(f"{id_}:{value:.3f}" for id_, value in values.items())


def _price(random: Random) -> str:
    target, features = _measured(random)
    return f"{10 + target:.2f} {features}"


def _query(random: Random) -> str:
    qid, rows = random.randrange(10**6), (_measured(random) for _ in range(_QUERY_ROWS))
    return "\n".join(f"{(x > 0) + (x > 2)} qid:{qid} {features}" for x, features in rows)
