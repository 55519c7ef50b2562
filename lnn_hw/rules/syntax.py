"""Parses text into a syntax tree, with errors in the user's terms."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import Any, Protocol

from lark import Lark, TextSlice, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from lnn_hw.rules.limits import MAX_FIELDS, MAX_NESTING, MAX_RULES, MAX_WINDOW
from lnn_hw.rules.source import SourceText, listing, suggestion

_STARTERS = ["input", "output", "if", "always", "otherwise", "fixed", "term", "infer", "every"]
_STARTERS += ["first", "rate", "decide", "recording", "group", "tunable", "normal"]
_STARTERS += ["groups", "healthy folders", "wav scale", "time from"]
_STARTERS += ["labels mark events", "event rate", "event delay", "send when", "restart when"]
_STARTERS += ["labels from", "lines hold", "split at", "join files", "resample", "test on"]
_MEANINGS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "SIGNED": "a number",
    "WORD": "a label",
    "LOW": "a range such as 0 .. 10",
    "COMPARE": "a comparison",
    "UNIT": "a unit such as ms",
    "_NL": "the end of the line",
}
_HABITS = {
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "!": "Write 'not'.",
    "~": "Write 'not'.",
    "=": "Write 'is' before a label or a result, and '==' between values.",
    ";": "End a statement with the end of its line.",
    "^": "Write a power as a product, such as x * x.",
    '"': "Close the quotes on the same line.",
    "“": 'Use plain quotes: ".',
    "else": "Start a new line with 'otherwise'.",
    "AND": "Write keywords in lower case.",
    "OR": "Write keywords in lower case.",
    "THEN": "Write keywords in lower case.",
    "IS": "Write keywords in lower case.",
}
# Quotes and comments, which are passed over, then parentheses and the lengths of long windows.
_SIZES = re.compile(
    r"""["](?:[^"\\\n]|\\.)*"|(?<![\w'])'[^'\n]*'|#.*"""
    r"|[()]|\s(?:over|ago)[ \t]+([0-9]{5,})(?![.\w]|[ \t]+[muµ]?s\b)"
)


class SyntaxNode(Protocol):
    """A branch of a syntax tree. The grammar tells what its children are."""

    data: str
    children: list[Any]


class _BracketError(Exception):
    """A parenthesis that is never closed. Its arguments are the token and the message."""

    pass


class _Brackets(PostLex):
    """A filter of tokens that lets a line continue inside parentheses."""

    always_accept = ("_NL",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        for token in stream:
            if token.type == "_OPEN":
                opened.append(token)
            elif token.type == "_CLOSE" and opened:
                opened.pop()
            if token.type != "_NL" or not opened:
                yield token
        if opened:
            raise _BracketError(opened[-1], "this '(' is never closed. Add a ')'.")


@cache
def _parser() -> Lark:
    return Lark.open(
        "grammar.lark", rel_to=__file__, parser="lalr", postlex=_Brackets(), start=["start", "sum"]
    )


def statements(source: SourceText) -> list[SyntaxNode]:
    source.count_lines(r"(always |fixed )?(first )?if\b", "rules", MAX_RULES)
    source.count_lines(r"(in|out)put\b", "inputs and outputs", MAX_FIELDS)
    _check_sizes(source)
    return _parse(source, "start", 0, len(source.text)).children


def nesting(text: str) -> int:
    """How deep the parentheses of a rule file go."""
    steps = ({"(": 1, ")": -1}.get(match[0], 0) for match in _SIZES.finditer(text))
    return max(accumulate(steps), default=0)


def _check_sizes(source: SourceText) -> None:
    """Refuses deep nests and long windows in a small part of the time that parsing takes."""
    depth = 0
    for match in _SIZES.finditer(source.text):
        depth = max(depth + {"(": 1, ")": -1}.get(match[0], 0), 0)
        if depth > MAX_NESTING:
            raise source.error(
                match.start(),
                f"parentheses nest deeper than the limit of {MAX_NESTING}. "
                "Give the inner part a name on a line of its own.",
            )
        if match[1]:
            source.whole(match.start(1), match[1], "a number of samples", 1, MAX_WINDOW)


def arithmetic(source: SourceText, word: Token) -> SyntaxNode:
    """A word that might have been a label, read as arithmetic."""
    return _parse(source, "sum", place(word), place(word) + len(word))


def bare(node: Any) -> Any:
    """A branch or a token without any parentheses around it."""
    while isinstance(node, Tree) and node.data == "enclosed":
        node = node.children[0]
    return node


def branches(node: SyntaxNode) -> list[SyntaxNode]:
    return [child for child in node.children if isinstance(child, Tree)]


def upward(root: SyntaxNode) -> list[SyntaxNode]:
    """All the branches of a tree, each after its own branches. Depth costs no stack."""
    nodes = [root]
    for node in nodes:
        nodes += branches(node)
    return nodes[::-1]


def place(token: Token) -> int:
    return token.start_pos or 0


def name_of(source: SourceText, token: Token) -> str:
    """A name or a label without its quotes."""
    text = str(token)
    if token.type in ("STRING", "QUOTED_LISTED"):
        text = re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text[0] == '"' else text[1:-1]
    return source.checked_name(place(token), text)


def _parse(source: SourceText, start: str, begin: int, end: int) -> SyntaxNode:
    try:
        return _parser().parse(TextSlice(source.text, begin, end), start=start)
    except _BracketError as error:
        raise source.error(place(error.args[0]), error.args[1]) from None
    except UnexpectedToken as error:
        at = place(error.token)
        raise source.error(*_diagnosis(source.text, at, error.accepts or error.expected)) from None
    except UnexpectedCharacters as error:
        at = error.pos_in_stream or 0
        raise source.error(*_diagnosis(source.text, at, error.allowed or set())) from None


def _diagnosis(text: str, at: int, expected: set[str]) -> tuple[int, str]:
    begin = text.rfind("\n", 0, at) + 1
    before = text[begin:at].split()
    match = re.compile(r"\w{1,40}|[<>]=?|.", re.S).match(text, at)
    word = match[0] if match else "\n"
    problem = "the line ends too soon" if word == "\n" else f"'{word}' cannot stand here"
    if not before and "_CLOSE" in expected:
        return at, f"{problem}, inside parentheses. Close the '(' on an earlier line."
    if len(before) == 1 and expected == {"EQUAL", "_ADD"}:
        remedy = f"Start it with one of {listing(_STARTERS)}, or write NAME = ..."
        if before[0] in ("and", "or", "then"):
            remedy = "Put parentheses around a condition that runs over several lines."
        else:
            remedy = suggestion(before[0], _STARTERS, remedy)
        return text.index(before[0], begin), f"a line cannot start with '{before[0]}'. {remedy}"
    if word == "|" and before[1:2] == ["="] and len(before) == 3:
        return at, f"{problem}. Write 'or' between conditions, or start with 'group' for labels."
    if word in _HABITS:
        return at, f"{problem}. {_HABITS[word]}"
    if word in ("and", "or") and "for" in before[-3:]:
        return at, f"{problem}. Put parentheses around the condition that has 'for'."
    if word[0] in "<>" and re.search("[<>]", "".join(before[-2:])):
        return at, f"{problem}. Write a range as 'x in 1 .. 5'."
    if "FROM" in expected and before[:1] in (["input"], ["output"]) and word != "\n":
        return at, f"{problem}. Write ':' before the type, and quote a name of several words."
    if "VBAR" in expected and word != "\n":
        return at, f"{problem}. Part labels with '|', and quote one that holds a space or a comma."
    spelled = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    # Operators could nearly always follow, so they are named only if nothing else could.
    needed = expected & {"THEN", "_CLOSE", "_NL", "DOTDOT"} if "TIMES" in expected else set()
    options = {
        _MEANINGS.get(name) or f"'{spelled[name].value}'"
        for name in needed or expected
        if name in _MEANINGS or (name in spelled and spelled[name].type == "str")
    }
    return (
        at,
        f"{problem}. Write {' or '.join(sorted(options, key=lambda s: (s[0] == chr(39), s))[:5])}.",
    )
