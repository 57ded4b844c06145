"""The reader of SVMlight files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

from margrave.data.buffer import row_range
from margrave.data.chunks import Chunk
from margrave.data.tags import label_range
from margrave.data.text import parsed
from margrave.data.text.cutting import Piece
from margrave.data.text.faults import BadText
from margrave.data.text.label_scan import read_labels
from margrave.data.text.parsed import ParsedPiece
from margrave.data.text.reader import TextReader
from margrave.data.text.scanning import FAULT_AT, FAULT_ID, LINES, WIDTH, Tokens
from margrave.data.text.svmlight.faults import describe
from margrave.data.text.svmlight.scan import scan_rows
from margrave.kernels.rows import SparseRows


class SvmlightReader(TextReader):
    """A reader of lines like `label [qid:G] id:value ... [# comment]`."""

    def _parse(self, piece: Piece) -> ParsedPiece:
        wanted = self._wanted
        text, facts, rows = parsed.survey(piece, b":")
        lines = int(facts[LINES])
        labels = parsed.empty_tokens(lines)
        qids = parsed.empty_tokens(lines if wanted.qids else 0)
        comments = parsed.empty_tokens(lines if wanted.comments else 0)
        need_qids = wanted.qids is True and not wanted.loose_qids
        rules = wanted.classes, wanted.multilabel, need_qids, wanted.loose_qids
        count = scan_rows(text, piece.size, *rules, rows, labels, qids, comments, facts)
        if count < 0:
            at, feature = int(facts[FAULT_AT]), int(facts[FAULT_ID])
            raise BadText(describe(piece.text, piece.size, count, at, feature), at)
        chunk = parsed.unlabelled_chunk(rows, count, facts[WIDTH], piece.source)
        checked = wanted.qids and count and not wanted.loose_qids
        qid_starts = _qid_starts(labels, qids, count) if checked else {}
        growth = None
        if True in qid_starts or (wanted.qids and wanted.loose_qids):
            step = _rows_at_once(piece, qids, count)
            chunk.qids = parsed.short_strings(piece, qids, step)
            growth = partial(_cutting_jobs, piece, qids, step) if step < count else None
        if wanted.comments:
            chunk.comments = parsed.remarks(piece, comments, count)
        column = read_labels(piece, labels, chunk, wanted)
        return ParsedPiece(chunk, column, lines, qid_starts, growth)


def _rows_at_once(piece: Piece, qids: Tokens, rows: int) -> int:
    """A chunk's qids are all as wide as its longest, so a long one among short rows cuts it up."""
    longest = int((qids.stops[:rows] - qids.starts[:rows]).max(initial=1))
    refused = longest > parsed.MAX_TOKEN_BYTES
    return rows if refused else min(rows, piece.size // longest)


def _cutting_jobs(
    piece: Piece, qids: Tokens, step: int, whole: Chunk
) -> Iterator[Callable[[], Chunk]]:
    def cut(start: int, stop: int) -> Chunk:
        spans = Tokens(qids.starts[start:stop], qids.stops[start:stop])
        return replace(
            whole,
            rows=cast(SparseRows, row_range(whole.rows, start, stop)),
            labels=whole.labels[start:stop],
            qids=parsed.short_strings(piece, spans, stop - start),
            comments=None if whole.comments is None else whole.comments[start:stop],
        ).labelled(label_range(whole.given, start, stop))

    return (partial(cut, at, min(at + step, len(whole))) for at in range(0, len(whole), step))


def _qid_starts(labels: Tokens, qids: Tokens, rows: int) -> dict[bool, int]:
    present = qids.stops[:rows] > qids.starts[:rows]
    firsts = sorted({present.argmax(), present.argmin()})
    return {bool(present[row]): int(labels.starts[row]) for row in firsts}
