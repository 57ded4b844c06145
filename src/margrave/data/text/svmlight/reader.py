"""The reader of SVMlight files."""

from margrave.data.text import parsed
from margrave.data.text.cutting import Piece
from margrave.data.text.faults import BadText
from margrave.data.text.label_scan import read_labels
from margrave.data.text.parsed import ParsedPiece
from margrave.data.text.reader import TextReader
from margrave.data.text.scanning import FAULT_AT, FAULT_ID, LINES, WIDTH, Tokens
from margrave.data.text.svmlight.faults import describe
from margrave.data.text.svmlight.scan import scan_rows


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
        if True in qid_starts or (wanted.qids and wanted.loose_qids):
            chunk.qids = parsed.short_strings(piece, qids, count)
        if wanted.comments:
            chunk.comments = parsed.remarks(piece, comments, count)
        return ParsedPiece(chunk, read_labels(piece, labels, chunk, wanted), lines, qid_starts)


def _qid_starts(labels: Tokens, qids: Tokens, rows: int) -> dict[bool, int]:
    present = qids.stops[:rows] > qids.starts[:rows]
    firsts = sorted({present.argmax(), present.argmin()})
    return {bool(present[row]): int(labels.starts[row]) for row in firsts}
