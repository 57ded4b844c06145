"""The reader of SVMlight files."""

from margrave.data.parsed import ParsedPiece
from margrave.data.pieces import Piece
from margrave.data.reading import TextReader
from margrave.data.svmlight_piece import parse_piece


class SvmlightReader(TextReader):
    """A reader of lines like `label [qid:G] id:value ... [# comment]`."""

    def _parse(self, piece: Piece) -> ParsedPiece:
        return parse_piece(piece, self._wanted)
