"""The child process that runs jq. It is a standalone script with no project imports, so that it starts quickly.

A request contains a program and its input messages. The child writes one response line for the compilation, then one
for each message: `+` and the tab-separated outputs, or `!` and an error message. Flushing each line is slow, but lets
the parent identify the message that terminates the child.
"""

import marshal
import os
import re
import resource
import signal
import sys
from functools import lru_cache
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

_FORBIDDEN_BUILTINS = (
    *("env", "input_filename", "input_line_number", "modulemeta"),
    *("get_search_list", "get_prog_origin", "get_jq_origin"),
    *("input", "inputs", "halt", "halt_error", "halt_error(f)", "debug", "debug(f)", "stderr"),
)
_UNDEFINED_VARIABLE_PREFIX = "$forbidden__"
# Each forbidden builtin is redefined as an undefined variable. jq drops unused definitions, so only a call fails.
_FORBIDDEN_DEFINITIONS = "".join(
    f"def {signature}: {_UNDEFINED_VARIABLE_PREFIX}{signature.removesuffix('(f)')};"
    for signature in _FORBIDDEN_BUILTINS
)
_UTC_DEFINITIONS = "def localtime: gmtime; def strflocaltime(f): strftime(f);"
_MAX_ERROR_LENGTH = 200
_OUTPUT_OVERHEAD_BYTES = 64
"""Added to the size of each output, because even an empty output uses memory in the parent."""


def main(
    extension_suffix: str, jq_directory: str, max_memory_bytes: str, max_cpu_seconds: str, max_output_bytes: str
) -> None:
    """Apply the sandbox limits, report readiness, and serve requests until stdin closes."""
    # The suffix identifies the Python version and ABI, on which the jq extension and the marshal format depend.
    if EXTENSION_SUFFIXES[0] != extension_suffix:
        sys.exit(1)
    # Not os.environ.clear(): on Python 3.15 it sets the C `environ` to NULL, and jq then crashes on $ENV.
    for name in list(os.environ):
        del os.environ[name]
    sys.path.append(jq_directory)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Load jq before the memory limit applies.
    _compile_program(".")
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (int(max_memory_bytes), int(max_memory_bytes)))
    _write_response(b"+\n")
    try:
        # stdin closes when the parent exits for any reason.
        while request_size := int(sys.stdin.buffer.readline() or 0):
            program, messages, flush_each_response = marshal.loads(sys.stdin.buffer.read(request_size))
            _handle_request(
                program,
                messages,
                float(max_cpu_seconds),
                int(max_output_bytes),
                flush_each_response=flush_each_response,
            )
            signal.setitimer(signal.ITIMER_PROF, 0)
    except MemoryError:
        # jq also aborts when it runs out of memory, so the parent sees the same signal in both cases.
        os.abort()


def _handle_request(
    program: str, messages: list[bytes], max_cpu_seconds: float, max_output_bytes: int, *, flush_each_response: bool
) -> None:
    # A Python signal handler cannot interrupt jq, so the default action of SIGPROF terminates the process.
    signal.setitimer(signal.ITIMER_PROF, max(max_cpu_seconds, 1))
    try:
        compiled_program = _compile_program(program)
    except ValueError as error:
        _write_response(_format_error_response(error))
        return
    _write_response(b"+\n")
    for message in messages:
        signal.setitimer(signal.ITIMER_PROF, max_cpu_seconds)
        try:
            _write_response(_run_program(compiled_program, message, max_output_bytes), flush=flush_each_response)
        except (ValueError, RecursionError) as error:
            _write_response(_format_error_response(error), flush=flush_each_response)
    sys.stdout.buffer.flush()


@lru_cache(256)
def _compile_program(program: str) -> Any:
    """Compile `program` to produce JSON text. Raise ValueError if it is invalid or uses a forbidden feature."""
    jq = import_module("jq")
    if "\0" in program:
        raise ValueError("the expression contains a NUL character")
    # Two newlines, because a trailing backslash continues a comment past the first.
    parenthesized_program = f"({program}\n\n)"
    try:
        # In parentheses, `import` and `include` are syntax errors, so they open no file.
        jq.compile(
            _FORBIDDEN_DEFINITIONS + re.sub(r"\$ENV\b", f"{_UNDEFINED_VARIABLE_PREFIX}ENV", parenthesized_program)
        )
        # Compiling the bare program proves that it does not close the enclosing parenthesis.
        jq.compile(program)
    except ValueError as error:
        raise ValueError(_format_compile_error(str(error))) from None
    return jq.compile(f"{_UTC_DEFINITIONS}{parenthesized_program} | tojson")


def _format_compile_error(jq_message: str) -> str:
    """Return the first error in `jq_message`, reworded so that it does not refer to the sandbox's additions."""
    first_error = jq_message.partition(" at <top-level>")[0].partition("\n")[0].removeprefix("jq: error: ")
    forbidden_name_match = re.match(
        rf"(?:{re.escape(_UNDEFINED_VARIABLE_PREFIX)}|syntax error, unexpected (?=import|include|module))(\w+)",
        first_error,
    )
    if forbidden_name_match:
        forbidden_name = forbidden_name_match[1].replace("ENV", "$ENV")
        return f"{forbidden_name} is not allowed, since an expression can read only its input message"
    return first_error.partition(", expecting")[0].replace(
        "unexpected ')'", "the expression is incomplete, or a bracket is unmatched"
    )


def _run_program(compiled_program: Any, message: bytes, max_output_bytes: int) -> bytes:
    """Return the response line for `message`. Raise ValueError if the program fails or its output exceeds a limit."""
    outputs = []
    total_output_bytes = 0
    for output_text in compiled_program.input_text(message.decode()):
        output = output_text.encode()
        total_output_bytes += len(output) + _OUTPUT_OVERHEAD_BYTES
        if total_output_bytes > max_output_bytes:
            raise ValueError(f"the output has more than {max_output_bytes:,} bytes")
        # jq writes this placeholder for a value that is nested more than 10,000 levels deep.
        if len(output) > 10_000 and b"<skipped: too deep>" in output:
            raise ValueError("the output is nested too deeply")
        outputs.append(output)
    return b"+%b\n" % b"\t".join(outputs)


def _format_error_response(error: Exception) -> bytes:
    text = str(error)
    if len(text) > _MAX_ERROR_LENGTH:
        text = text[:_MAX_ERROR_LENGTH] + "..."
    return b"!%b\n" % "".join(character if character.isprintable() else " " for character in text).encode()


def _write_response(line: bytes, *, flush: bool = True) -> None:
    sys.stdout.buffer.write(line)
    if flush:
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
