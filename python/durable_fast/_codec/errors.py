"""The kinds of `CodecError`. Each is also the built-in exception that the official codec raises."""

from durable_fast.errors import CodecError


class CodecValueError(CodecError, ValueError):
    """A blob is not valid, or a value of a supported type has no encoding."""


class CodecTypeError(CodecError, TypeError):
    """A value's type has no encoding."""


class CodecRecursionError(CodecValueError, RecursionError):
    """A value or a blob is nested too deeply, or a value contains itself."""


class CodecUnicodeError(CodecValueError, UnicodeEncodeError):
    """A string holds a lone surrogate."""

    def __init__(self, message: str, cause: UnicodeEncodeError) -> None:
        UnicodeEncodeError.__init__(self, *cause.args)
        self.args = (message,)

    def __str__(self) -> str:
        return str(self.args[0])
