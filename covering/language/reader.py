"""The parser's position among the tokens, the constants there, and errors that point at them."""

import re
from collections.abc import Mapping, Set

from contrada.covering.language import hints, limits, tokens
from contrada.covering.language.conversion import INTEGERS, UnfitError, convert
from contrada.covering.language.syntax import Scalar
from contrada.covering.language.tokens import describe
from contrada.errors import FilterError

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]+)[lL]?")
_DECIMAL = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?")


class Reader:
    def __init__(self, text: str, params: Mapping[str, object]) -> None:
        self.text = text
        self.params = params
        self.tokens = tokens.split_tokens(text)
        # Only ASCII is folded, since some other letters have ASCII capitals.
        self.words = [token.upper() if token.isascii() else token for token in self.tokens]
        self.at = 0
        self.bound_characters = 0

    def number(self, token: str, negative: bool) -> int | float:
        if isinstance(value := tokens.plain_constant(token), (int, float)):
            return -value if negative else value
        if found := _INTEGER.fullmatch(token):
            digits = found[1]
            if digits[0] == "0" and digits[1:].isdigit():
                hint = "drop the leading zeros for a number, or put it in single quotes for text"
                raise self.error(self.at, f"{describe(token)} could be decimal or octal", hint)
            # The length comes first, as Python refuses to convert a very long integer.
            if len(digits) > 40:
                raise self.out_of_range()
            integer = -int(digits, 0) if negative else int(digits, 0)
            if integer not in INTEGERS:
                raise self.out_of_range()
            return integer
        if found := _DECIMAL.fullmatch(token):
            return -float(found[1]) if negative else float(found[1])
        raise self.error(self.at, f"{describe(token)} is not a number", hints.QUOTES)

    def at_parameter(self) -> bool:
        token = self.tokens[self.at]
        return token.startswith(":") and token != ":"

    def bound(self) -> object:
        token = self.tokens[self.at]
        if token[1:] in self.params:
            return self.params[token[1:]]
        given = ", ".join(describe(str(name)) for name in list(self.params)[:10])
        hint = f"params holds {given}" if given else "pass its value in params={...}"
        raise self.error(self.at, f"the parameter {describe(token)} has no value", hint)

    def bound_values(self) -> list[Scalar]:
        bound = self.bound()
        items = bound if isinstance(bound, list | tuple | Set | range) else [bound]
        values = [self.bound_scalar(item) for item in items]
        if isinstance(bound, Set):
            values.sort(key=lambda value: (isinstance(value, str), value))
        self.at += 1
        return values

    def bound_scalar(self, bound: object) -> Scalar:
        try:
            value = convert(bound)
        except UnfitError as error:
            raise self.bad_parameter(error.problem, error.hint) from None
        if value is None:
            raise self.bad_parameter("is None or NaN", hints.NULL)
        if not isinstance(value, str | int | float):
            hint = "bind a string, number, boolean or time; lists go after IN"
            raise self.bad_parameter(f"is of type {type(value).__name__}", hint)
        if isinstance(value, int) and value not in INTEGERS:
            raise self.out_of_range()
        self.count_characters(value, self.at)
        return value

    def count_characters(self, value: Scalar, at: int) -> None:
        """They are counted as we go, since one large parameter may be named many times."""
        self.bound_characters += len(value) + 2 if isinstance(value, str) else 2
        if self.bound_characters > limits.MAX_LENGTH:
            problem = f"takes the filter past the limit of {limits.MAX_LENGTH:,} characters"
            hint = "split it into several filters"
            raise self.error(at, f"{describe(self.tokens[at])} {problem}", hint)

    def take(self, word: str) -> bool:
        if self.words[self.at] != word:
            return False
        self.at += 1
        return True

    def expect(self, word: str, hint: str) -> None:
        if not self.take(word):
            raise self.unexpected(f"`{word}`", hint)

    def bad_parameter(self, problem: str, hint: str) -> FilterError:
        return self.error(self.at, f"{describe(self.tokens[self.at])} {problem}", hint)

    def out_of_range(self) -> FilterError:
        hint = "integers run from -2**64 to 2**64 - 1; use a float or a string"
        return self.error(self.at, "this integer is too large", hint)

    def unexpected(self, wanted: str, hint: str) -> FilterError:
        problem = f"expected {wanted}, but found {describe(self.tokens[self.at])}"
        return self.error(self.at, problem, hints.for_token(self.tokens, self.at) or hint)

    def not_constant(self, index: int, problem: str, hint: str) -> FilterError:
        token = self.tokens[index]
        if tokens.is_quoted_name(token):
            return self.error(index, _names_an_attribute(token), hints.as_string(token))
        return self.error(index, problem, f"{hint}; {hints.SHELL}")

    def string_in_double_quotes(self, index: int, otherwise: str) -> FilterError:
        token = self.tokens[index]
        hint = f"{hints.as_string(token)}; if you do mean an attribute, {otherwise}"
        return self.error(index, _names_an_attribute(token), hint)

    def error(self, index: int, problem: str, hint: str) -> FilterError:
        return tokens.error_at_token(self.text, index, problem, hint)


def _names_an_attribute(token: str) -> str:
    return f"in double quotes, {describe(token)} names an attribute"
