"""The `JqRunner`, which runs users' jq programs in a resource-limited child process. `child.py` is that process."""

import hashlib
import marshal
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO, cast

import msgspec
from cachetools import FIFOCache

from shared.errors import ConfigurationError, InvalidInputError, RetryableError

__all__ = ["JqLimits", "SubprocessJqRunner"]

BYTES_PER_MIB = 1 << 20

_MAX_REQUEST_MESSAGES = 1000
_TARGET_REQUEST_BYTES = 4 * BYTES_PER_MIB
_MAX_CACHED_LIMIT_ERRORS = 10_000
_RAW_JSON_DECODER = msgspec.json.Decoder(msgspec.Raw)

type JqResult = list[bytes] | InvalidInputError
"""The outputs of a program for one message, or its error."""


@dataclass(frozen=True, kw_only=True)
class JqLimits:
    """The resource limits of a jq program."""

    max_cpu_seconds: float = 2
    """The limit for one message. It is CPU time, so load on the machine cannot cause a message to be rejected."""
    max_memory_bytes: int = 512 * BYTES_PER_MIB
    max_input_bytes: int = 16 * BYTES_PER_MIB
    max_output_bytes: int = 16 * BYTES_PER_MIB
    max_batch_output_bytes: int = 128 * BYTES_PER_MIB
    """Once a batch's output exceeds this size, each further message is limited to an equal share of it."""
    max_resource_limit_errors: int = 10
    """After this many CPU or memory errors in one call, the batch fails with a RetryableError."""


class ResourceLimitError(Exception):
    """A program terminated the child. `is_conclusive` is false if earlier work may have exhausted the memory."""

    def __init__(self, reason: str, *, is_conclusive: bool) -> None:
        super().__init__(reason)
        self.is_conclusive = is_conclusive


class SubprocessJqRunner:
    """A `JqRunner` whose child process starts on first use, restarts after a crash and serves one thread at a time.

    After `max_resource_limit_errors` in one call, `run` raises RetryableError rather than reject untried messages.
    Those errors are cached, so each retry of the batch makes progress.
    """

    def __init__(self, limits: JqLimits | None = None) -> None:
        self._limits = limits or JqLimits()
        self._child_lock = threading.Lock()
        self._child: JqChildProcess | None = None
        self._limit_errors = FIFOCache[bytes, str](_MAX_CACHED_LIMIT_ERRORS)
        # Separate from `_child_lock`, which is held while the child runs a request.
        self._limit_errors_lock = threading.Lock()

    def validate_program(self, program: str) -> None:
        self._execute_request(program, [], lambda _: None, flush_each_response=True)

    def run(self, program: str, inputs: Sequence[bytes]) -> list[JqResult]:
        results: list[JqResult] = [self._find_input_error(program, message) or [] for message in inputs]
        pending_indices = deque(index for index, result in enumerate(results) if not result)
        total_output_bytes = 0
        limit_error_count = 0
        flush_each_response = len(pending_indices) == 1

        def record_result(result: JqResult) -> None:
            nonlocal total_output_bytes
            if isinstance(result, InvalidInputError):
                result = _make_evaluation_error(result)
            else:
                output_bytes = sum(map(len, result))
                max_batch_bytes = self._limits.max_batch_output_bytes
                total_output_bytes += output_bytes
                if total_output_bytes > max_batch_bytes and output_bytes > max_batch_bytes // len(inputs):
                    result = _make_evaluation_error(
                        f"the output is more than its share of the limit of {max_batch_bytes:,} bytes per batch"
                    )
            results[pending_indices.popleft()] = result

        while pending_indices:
            if limit_error_count == self._limits.max_resource_limit_errors:
                raise RetryableError(
                    f"A jq expression ran out of time or memory on {limit_error_count} messages of one batch, so the "
                    "batch was stopped. Correct the expression, or retry the batch to continue after those messages."
                )
            try:
                messages = _select_request_messages(inputs, pending_indices)
                self._execute_request(program, messages, record_result, flush_each_response=flush_each_response)
            except InvalidInputError as compile_error:
                return [compile_error] * len(inputs)
            except ResourceLimitError as limit_error:
                # Only unbuffered responses prove that the first pending message caused the error.
                if limit_error.is_conclusive and flush_each_response:
                    limit_error_count += 1
                    self._cache_limit_error(program, inputs[pending_indices[0]], str(limit_error))
                    record_result(InvalidInputError(limit_error))
                flush_each_response = True
        return results

    def close(self) -> None:
        """Terminate the child now, rather than when this object is collected or this process exits."""
        with self._child_lock:
            if self._child:
                self._child.close()

    def _execute_request(
        self,
        program: str,
        messages: Sequence[bytes],
        on_result: Callable[[JqResult], None],
        *,
        flush_each_response: bool,
    ) -> None:
        """Run `program` in the child, and call `on_result` for each of `messages` in order."""
        with self._child_lock:
            try:
                child = self._start_request(program, messages, flush_each_response=flush_each_response)
                for _ in messages:
                    on_result(child.read_response())
            except InvalidInputError:
                raise
            except BaseException:
                # The next request would otherwise read the remaining responses to this one.
                if self._child:
                    self._child.close()
                raise

    def _start_request(self, program: str, messages: Sequence[bytes], *, flush_each_response: bool) -> JqChildProcess:
        """Send a request, and return the child once it has compiled `program`. Raise InvalidInputError if it cannot."""
        if not (self._child and self._child.is_alive):
            self._child = JqChildProcess(self._limits)
        self._child.send_request(program, messages, flush_each_response=flush_each_response)
        try:
            compile_result = self._child.read_response()
        except ResourceLimitError as limit_error:
            if not limit_error.is_conclusive:
                return self._start_request(program, messages, flush_each_response=flush_each_response)
            compile_result = InvalidInputError(limit_error)
        if isinstance(compile_result, InvalidInputError):
            raise InvalidInputError(f"The jq expression cannot be used: {compile_result}.")
        return self._child

    def _find_input_error(self, program: str, message: bytes) -> InvalidInputError | None:
        """Return an error if `message` is too large, is not JSON, or has already exceeded a limit in `program`."""
        if len(message) > self._limits.max_input_bytes:
            return InvalidInputError(
                f"The message has {len(message):,} bytes, but jq accepts at most {self._limits.max_input_bytes:,}."
            )
        try:
            # jq would accept `nan`, `01` and `1 2`, and would replace invalid UTF-8.
            _RAW_JSON_DECODER.decode(message.decode())
        except UnicodeDecodeError:
            return InvalidInputError("The message is not JSON: invalid UTF-8.")
        except msgspec.DecodeError as error:
            return InvalidInputError(f"The message is not JSON: {str(error).removeprefix('JSON is malformed: ')}.")
        except RecursionError:
            return InvalidInputError("The message is nested too deeply.")
        reason = self._get_limit_error(program, message) if self._limit_errors else None
        return _make_evaluation_error(reason) if reason else None

    def _get_limit_error(self, program: str, message: bytes) -> str | None:
        """Return the cached reason why `program` exceeded a resource limit on `message`, if any."""
        cache_key = _make_cache_key(program, message)
        with self._limit_errors_lock:
            return self._limit_errors.get(cache_key)

    def _cache_limit_error(self, program: str, message: bytes, reason: str) -> None:
        cache_key = _make_cache_key(program, message)
        with self._limit_errors_lock:
            self._limit_errors[cache_key] = reason


class JqChildProcess:
    """The parent's handle on one child process. `child.py` describes the protocol."""

    def __init__(self, limits: JqLimits) -> None:
        self._limits = limits
        self._response_count = 0
        interpreters = _list_interpreters()
        for interpreter in filter(shutil.which, interpreters):
            self._process = _spawn_child(interpreter, limits)
            self._request_pipe = cast(IO[bytes], self._process.stdin)
            self._response_pipe = cast(IO[bytes], self._process.stdout)
            self.close = weakref.finalize(self, _kill_process, self._process)
            if self._response_pipe.readline() == b"+\n":
                return
            self.close()
        raise ConfigurationError(
            f"The process for jq expressions did not start. It needs a Python {sysconfig.get_python_version()} "
            f"executable at {' or '.join(interpreters)}, and the jq package for that version. Install what is missing."
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_request(self, program: str, messages: Sequence[bytes], *, flush_each_response: bool) -> None:
        """Send `program` and `messages`. Without `flush_each_response`, a crash loses the buffered responses."""
        request = marshal.dumps((program, list(messages), flush_each_response))
        # If the child has exited, `read_response` reports the cause.
        with suppress(BrokenPipeError):
            self._request_pipe.write(b"%d\n%b" % (len(request), request))
            self._request_pipe.flush()

    def read_response(self) -> JqResult:
        """Read the next response.

        Raises:
            ResourceLimitError: The child exceeded its CPU or memory limit, or jq crashed.
            RetryableError: The child was terminated externally.
        """
        line = self._response_pipe.readline()
        if not line.endswith(b"\n"):
            raise self._make_exit_error()
        self._response_count += 1
        if line.startswith(b"!"):
            return InvalidInputError(line[1:-1].decode())
        return line[1:-1].split(b"\t") if len(line) > 2 else []

    def _make_exit_error(self) -> Exception:
        exit_code = self._process.wait()
        if exit_code == -signal.SIGPROF:
            return ResourceLimitError(f"jq ran for more than {self._limits.max_cpu_seconds:g} s", is_conclusive=True)
        if -exit_code in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE):
            reason = f"jq needed more than {self._limits.max_memory_bytes // BYTES_PER_MIB} MiB of memory, or crashed"
            # The first response is the compile result, so a higher count means that earlier work used this process.
            return ResourceLimitError(reason, is_conclusive=self._response_count <= 1)
        return RetryableError(
            f"The process for jq expressions was terminated externally (exit code {exit_code}). Try again."
        )


def _list_interpreters() -> list[str]:
    """List the paths that may contain the running Python's executable, most reliable first.

    In a worker that embeds Python, `sys.executable` can be empty, another Python, or the worker's own binary.
    """
    paths = [str(Path(sys.base_exec_prefix, "bin", f"python{sysconfig.get_config_var('LDVERSION')}"))]
    if sys.executable and Path(sys.executable).name.startswith("python"):
        paths.append(sys.executable)
    return list(dict.fromkeys(paths))


def _spawn_child(interpreter: str, limits: JqLimits) -> subprocess.Popen[bytes]:
    jq_spec = find_spec("jq")
    if not jq_spec or not jq_spec.origin:
        raise ConfigurationError("The jq package is missing. Install it for this Python.")
    child_arguments = (
        EXTENSION_SUFFIXES[0],
        Path(jq_spec.origin).absolute().parent,
        limits.max_memory_bytes,
        limits.max_cpu_seconds,
        limits.max_output_bytes,
    )
    try:
        return subprocess.Popen(
            [interpreter, "-I", "-S", Path(__file__).with_name("child.py"), *map(str, child_arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Some Python builds cannot start without LD_LIBRARY_PATH. The child unsets it before the first request.
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )
    except OSError as error:
        raise RetryableError(f"The process for jq expressions did not start: {error.strerror}.") from error


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _select_request_messages(inputs: Sequence[bytes], pending_indices: deque[int]) -> list[bytes]:
    """Return the first pending messages, up to `_MAX_REQUEST_MESSAGES` or until they reach `_TARGET_REQUEST_BYTES`."""
    messages = []
    request_bytes = 0
    for index in islice(pending_indices, _MAX_REQUEST_MESSAGES):
        messages.append(inputs[index])
        request_bytes += len(inputs[index])
        if request_bytes >= _TARGET_REQUEST_BYTES:
            break
    return messages


def _make_cache_key(program: str, message: bytes) -> bytes:
    return hashlib.sha256(program.encode(errors="surrogatepass") + b"\0" + message).digest()


def _make_evaluation_error(reason: object) -> InvalidInputError:
    return InvalidInputError(f"The jq expression failed: {reason}.")
