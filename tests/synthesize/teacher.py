"""A served teacher that knows some pairs by heart, in both directions."""

from tests.decode.local_server import completion, sentence, serving


def knowing(pairs):
    known = dict(pairs) | {target: source for source, target in pairs}
    return serving(lambda body: completion(body, known[sentence(body)]))


def rows(file):
    return [tuple(line.split("\t")) for line in file.read_text().splitlines()]
