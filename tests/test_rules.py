"""The rule language: what it means, what it refuses, and how it prints."""

import random
import re
from fractions import Fraction as F
from pathlib import Path

import numpy as np
import pytest
from strategies import random_codes, random_rules

from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules import limits, spelling
from lnn_hw.rules.elements import Concept, Gate, Literal, Rule
from lnn_hw.rules.parser import parse, read
from lnn_hw.rules.printer import to_text

HEAD = (
    "input Light: 0 .. 1700 lux step 1\ninput a, b, c: bit\ninput grade: L | M | H\noutput y: bit\n"
)
NUMBER = "output z: 0 .. 10\n"


def test_declarations():
    theory = parse(
        'input air from "Air [K]": 295 .. 305 K step 0.1\n'
        "input raw: -1.5..3.3 m/s^2 bits 12\n"
        "input wear: 0 .. 255 min\n"
        "output move: Move-Forward | 'a b' | 2 | A+\n"
    )
    air, raw, wear = theory.inputs
    assert (air.column, air.unit, air.step, air.top, air.width) == (
        "Air [K]",
        "K",
        F(1, 10),
        100,
        7,
    )
    assert (raw.low, raw.unit, raw.top) == (F(-3, 2), "m/s^2", 4095)
    assert (wear.unit, wear.top, wear.step) == ("min", 1023, F(255, 1023))
    assert theory.outputs[0].labels == ("Move-Forward", "a b", "2", "A+")


def test_definitions_and_rules():
    theory = parse(
        HEAD + "if lit and not risky then y\nalways if a then not y\nfixed if b then y is 0\n"
        "fixed risky = a or (\n  Light < 5 +- 2  # dark\n)\n"
        "lit = 2 * k < Light +- 150 bits 4\nk = 100\n"
    )
    assert theory.signals["lit"] == Concept("Light", ">", F(200), F(150), 4, named=True)
    assert theory.signals["rule 1"] == Gate("and", (Literal("lit"), Literal("risky", True)))
    assert theory.rules[1:] == (
        Rule(Literal("a"), "y", "0", always=True),
        Rule(Literal("b"), "y", "0", fixed=True),
    )
    assert theory.locked() == {"a", "risky", "risky Light low"}


@pytest.mark.parametrize(
    "text, meaning",
    [
        ("not a and b or c", lambda a, b, c: (not a and b) or c),
        ("a or b and c", lambda a, b, c: a or (b and c)),
        ("a xor b and c", lambda a, b, c: a != (b and c)),
        ("a xor b xor c", lambda a, b, c: (a + b + c) % 2),
        ("a or b implies c", lambda a, b, c: not (a or b) or c),
        ("a == b and c != a", lambda a, b, c: a == b != c),
        ("a == 0 or b is true", lambda a, b, c: not a or b),
        ("not not a", lambda a, b, c: a),
        ("a + b - c >= 1", lambda a, b, c: a + b - c >= 1),
        ("max(a, b) + min(b, c) == 1", lambda a, b, c: max(a, b) + min(b, c) == 1),
        ("max(a over 1) in 1 .. 2", lambda a, b, c: a),
        ("at least 2 of (a, b, not c)", lambda a, b, c: a + b + (not c) >= 2),
        ("at most 1 of (a, b, c)", lambda a, b, c: a + b + c <= 1),
        ("exactly 2 of (a, b, c)", lambda a, b, c: a + b + c == 2),
        ("exactly 0 of (a, b, c)", lambda a, b, c: a + b + c == 0),
        ("any(a, b) and all(b, c, true)", lambda a, b, c: b and c),
    ],
)
def test_logic(text, meaning):
    graph = compile_rules(parse(f"input a, b, c: bit\noutput y: bit\nif {text} then y")).graph
    rows = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    assert evaluate(graph, np.array(rows))[:, 0].tolist() == [int(meaning(*row)) for row in rows]


def test_keywords_and_any_script_make_names():
    text = (
        'input step, min, every, "if", तापमान: 0 .. 9 step 1\noutput 警报: on | "not" | in\n'
        'term = min(min, step) + every > "if"\nif term or तापमान ≥ 3 ± 1 then 警报 is in\n'
    )
    theory = parse(text)
    assert theory.rules[0].label == "in"
    assert parse(to_text(theory)) == theory


def test_a_file_from_windows(tmp_path):
    (tmp_path / "a.rules").write_bytes(b"\xef\xbb\xbf" + HEAD.replace("\n", "\r\n").encode())
    assert read(tmp_path / "a.rules") == parse(HEAD)
    for encoding in ("utf-16", "latin-1"):
        (tmp_path / "a.rules").write_bytes((HEAD + "# °C").encode(encoding))
        with pytest.raises(LnnError, match="Save the file as UTF-8"):
            read(tmp_path / "a.rules")


@pytest.mark.parametrize(
    "line, message",
    [
        ("lit = Ligth > 2", "5:7: no input or rule is called 'Ligth'. Did you mean 'Light'?"),
        ("if grade is X then y", "5:13: 'grade' has no label 'X'. Use one of 'L', 'M', 'H'."),
        ("if grade is L or M then y", "5:18: 'M' is a label. Write 'grade is M'."),
        ("input front-left: bit", "5:12: '-' cannot stand here. Write ':' before the type, and"),
        ("if Light then y", "5:4: 'Light' is a number, where true or false is needed."),
        ("if grade > 1 then y", "5:4: 'grade' is a label, where a number is needed."),
        ("if a then yy", "5:11: no output is called 'yy'. Did you mean 'y'?"),
        ("if y then y", "5:4: 'y' is an output, which rules cannot read."),
        ("y = a and b", "5:1: the name 'y' is used twice."),
        ('"y is 1" = a', "5:1: the name 'y is 1' is used twice."),
        ("p = q or a\nq = p", "depends on itself"),
        ("if a && b then y", "5:6: '&' cannot stand here. Write 'and'."),
        ("if a y", "5:6: 'y' cannot stand here. Write 'then'."),
        ("if Light > then y", "5:17:"),
        ("if 1 < Light < 5 then y", "5:14: '<' cannot stand here. Write a range as"),
        ("inptu x: bit", "5:1: a line cannot start with 'inptu'. Did you mean 'input'?"),
        ("p = a\n  or b", "6:3: a line cannot start with 'or'. Put parentheses"),
        ("p = (a or b", "5:5: this '(' is never closed."),
        ("p = (a or b\nif p then y", "6:1: 'if' cannot stand here, inside parentheses."),
        ("p = Light / (1 - 1) > 1", "5:14: this divides by zero."),
        ("p = Light > 1 +- -2", "a spread cannot be negative"),
        ("p = Light in 5 .. 1", "5:14: this range is empty."),
        ("p = sqr(Light) > 1", "5:5: no function is called 'sqr'. Did you mean 'sqrt'?"),
        ("p = mean(Light) > 1", "Write mean(x over 8)."),
        ("p = ema(Light over 10) > 1", "'ema' needs a power of two."),
        ("p = haar(Light over 3) > 1", "Use an even length."),
        ("p = at least 3 of (a, b)", "this count cannot be 3. Use a whole number from 0 to 2."),
        ("p = Light is triangle(3, 2, 1)", "the corners of this shape are out of order."),
        ("p = Light > 1e999999999", "is not a number between"),
        ("otherwise y\notherwise not y", "6:15: 'y' has two 'otherwise'."),
        ("always y", "this interlock has no condition."),
        ("if a then y weight 0.5", "only a belief about a number has a weight."),
        ("input x: float", "5:10: 'float' is not a type."),
        ("input x: 5 .. 5", "5:10: this range is empty."),
        ("input x: 0 .. 1e-39", "5:10: this range is too narrow to be given a step."),
        ("input x: 0 .. 1 step 0", "a step of 0 does not cut the range"),
        ("input x: 0 .. 1 step 0.1 bits 4", "write either 'step 0.1' or 'bits 12'"),
        ("input x: a b | c", "quote one that holds a space"),
        ("input x: 0 .. 1 " + "long unit " * 30, "5:17: this name is empty or too long."),
        ("input x: u | u", "the label 'u' is listed twice."),
        (NUMBER + "if a then z", "6:11: 'z' is a number."),
        (NUMBER + "if a then z is Ligth", "6:16: no input or rule is called 'Ligth'."),
        (NUMBER + "if a then z is 1\nif b then z is gaussian(1, 1)", "mix shapes with numbers"),
        (NUMBER + "always if a then z is 11", "outside the range of 'z'"),
        (NUMBER + "if a then z <= 3", "Write 'always z <= ...'."),
        (NUMBER + "infer z: agregation sum", "Did you mean 'aggregation'?"),
    ],
)
def test_errors_give_place_cause_and_remedy(line, message):
    with pytest.raises(LnnError, match=r"^room\.rules:\d+:\d+: ") as error:
        compile_rules(parse(HEAD + line, "room.rules"))
    assert message in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "if a then y\n" * (limits.MAX_RULES + 1),
        "p = " + "(" * (limits.MAX_NESTING + 1) + "a" + ")" * (limits.MAX_NESTING + 1),
        "".join(f"input x{k}: bit\n" for k in range(limits.MAX_FIELDS)),
        "input x: " + " | ".join(map(str, range(limits.MAX_LABELS + 1))),
        f"p = any(a over {limits.MAX_WINDOW + 1})",
        f"input x: 0 .. 1 bits {limits.MAX_FIELD_BITS + 1}",
        "p = a" + " or a" * limits.MAX_TOKENS,
        "#" * limits.MAX_FILE_BYTES,
        "k0 = 1e30\n" + "".join(f"k{k + 1} = k{k} * k{k}\n" for k in range(40)),
        "q0 = Light\n" + "".join(f"q{k + 1} = q{k} * q{k}\n" for k in range(40)),
    ],
    ids=range(10),
)
def test_limits(text):
    with pytest.raises(LnnError, match=r"limit of|whole number from|too many digits"):
        compile_rules(parse(HEAD + text))


@pytest.mark.slow
def test_long_chains_and_deep_nests_need_no_deep_stack():
    depth = limits.MAX_NESTING
    text = HEAD + "p0 = a\n" + "".join(f"p{k + 1} = not p{k} or b\n" for k in range(1500))
    text += "q = " + "1 - 2 * -abs(" * depth + "Light" + ")" * depth + "\n"
    text += "if " + "not " * 3000 + "p1500 xor " * 1200 + "a then y\n"
    theory = parse(text)
    assert compile_rules(parse(to_text(theory))).graph.outputs


def test_printing_keeps_the_users_forms():
    lines = [
        "mild = Light in 298 .. 301 +- 1 bits 3",
        "same = a == b",
        "few = at most 1 of (a, b, grade is not L)",
        "two = exactly 2 of (a, b, c)",
        "fixed both = (a and b) and not (Light * 0.5 / 3 - 1 > -2)",
        "if mild then not y    # checked",
        "fixed first if a then y",
        "if two then y += -2.5",
        "y += (1 / 3)",
    ]
    theory = parse(HEAD + "\n".join(lines))
    printed = to_text(theory, {theory.rules[0]: "checked"}, "A title").splitlines()
    assert set(printed) == {"# A title", "", *HEAD.splitlines(), *lines}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_neither_printing_nor_the_order_of_lines_changes_a_result(seed):
    text = random_rules(seed, numbers=seed % 3 == 0, time=seed % 2 == 0, signals=seed % 4 == 0)
    ordered = [k for k in text.splitlines() if k.startswith(("input", "output", "always"))]
    free = [line for line in text.splitlines() if line not in ordered]
    random.Random(seed).shuffle(free)
    theory = parse(text)
    codes = random_codes(theory.inputs, 300, seed)
    expected = evaluate(compile_rules(theory).graph, codes)
    for other in (to_text(theory), "\n".join(free + ordered)):
        assert (evaluate(compile_rules(parse(other)).graph, codes) == expected).all()


def test_a_long_count_is_printed_on_several_lines():
    names = ", ".join(f"switch{k}" for k in range(20))
    theory = parse(f"input {names}: bit\noutput y: bit\nif at least 3 of ({names}) then y")
    assert "if at least 3 of (\n    switch0,\n" in to_text(theory)
    assert parse(to_text(theory)) == theory


def test_short_decimals():
    assert spelling.shortest(0.123456, 0.001) == F("0.123")
    assert spelling.shortest(1987.3, 20) == 2000
    assert [spelling.number(x) for x in (F(-5, 4), F(1, 3), F(10**6))] == [
        "-1.25",
        "(1 / 3)",
        "1000000",
    ]


def test_the_rule_files_in_the_docs_compile():
    docs = Path(__file__).parents[1] / "docs"
    for page in ("reference/rules.md", "guides/fuzzy.md"):
        blocks = re.findall(r"(?ms)^```\w*\n(.*?)^```", (docs / page).read_text(encoding="utf-8"))
        examples = [text for text in blocks if text.startswith(("input", "rate", "FUNC"))]
        assert examples and all(compile_rules(parse(text, page)).graph for text in examples)
