"""Tests of `SubprocessJqRunner`: its results, sandbox, resource limits and child process lifecycle."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from shared.adapters.jq import BYTES_PER_MIB, JqLimits, SubprocessJqRunner
from shared.errors import ConfigurationError, InvalidInputError, RetryableError

INFINITE_LOOP = "until(false; .)"


@pytest.fixture(scope="module")
def jq_runner():
    return SubprocessJqRunner()


def stringify_errors(results):
    return [str(result) if isinstance(result, InvalidInputError) else result for result in results]


def write_failing_executable(path):
    """Write a script that creates `<path>.started` and exits with an error."""
    path.parent.mkdir(exist_ok=True)
    path.write_text('#!/bin/sh\n: > "$0.started"\nexit 1\n')
    path.chmod(0o755)
    return str(path)


def test_run_returns_outputs_or_error_per_input(jq_runner):
    inputs = [b"[1,\n2]", b"[]", '["m³\\t\\n", {"a": null}]'.encode(), b"5"]
    assert stringify_errors(jq_runner.run(".[]", inputs)) == [
        [b"1", b"2"],
        [],
        ['"m³\\t\\n"'.encode(), b'{"a":null}'],
        "The jq expression failed: Cannot iterate over number (5).",
    ]
    assert jq_runner.run(".", []) == []


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        *((number, number) for number in ("9007199254740993", "1.10", "123456789012345678901234567890", "-0.0")),
        ("1e400", "1E+400"),
        ("0.00000010", "1.0E-7"),
    ],
)
def test_run_preserves_digits_of_unmodified_numbers(jq_runner, number, expected):
    assert jq_runner.run(".b = 1", [f'{{"a":{number}}}'.encode()]) == [[f'{{"a":{expected},"b":1}}'.encode()]]


@pytest.mark.parametrize("message", [b"", b"1 2", b"nan", b"01", b"{", b'"\xff"', b"1\0", b"[" * 50_000])
def test_run_rejects_only_invalid_json_message(jq_runner, message):
    first_outputs, error_message, last_outputs = stringify_errors(jq_runner.run(".", [b"1", message, b"2"]))
    assert first_outputs == [b"1"]
    assert last_outputs == [b"2"]
    assert error_message.startswith(("The message is not JSON", "The message is nested too deeply"))


@pytest.mark.parametrize(
    "program",
    [
        *("env", "env.HOME", "$ENV", "{$ENV}", '"\\($ENV.A)"', '"\\(env)"', "def f: env; f"),
        *('import "a" as a; .', 'import "a" as $a; .', '# x\ninclude "a"; .', "module {}; .", '"a" | modulemeta'),
        *("input_filename", "input_line_number", "get_search_list", "input", "[inputs]", "try input"),
        *("halt", "halt_error", "halt_error(1)", "debug", 'debug("a")', "stderr"),
    ],
)
def test_runner_rejects_program_with_forbidden_feature(jq_runner, program):
    with pytest.raises(InvalidInputError, match="is not allowed"):
        jq_runner.validate_program(program)
    assert "is not allowed" in str(jq_runner.run(program, [b"1"])[0])


@pytest.mark.parametrize("program", ["", "# a", ".a |", "1), (2", ". as $a | 1) | (2", '"a', "1\0", "nope", '"\ud800"'])
def test_validate_program_rejects_malformed_program(jq_runner, program):
    with pytest.raises(InvalidInputError, match=r"^The jq expression cannot be used: [^\n]{5,200}$"):
        jq_runner.validate_program(program)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (".env", b"1"),
        ("{env}", b'{"env":1}'),
        ("{input: .import, halt: 2}", b'{"input":null,"halt":2}'),
        ('"$ENV env import"', b'"$ENV env import"'),
        (".env as $input | $input # debug ) $ENV", b"1"),
        ("2 # \\", b"2"),
        ("def input: 3; input", b"3"),
        ("1 as $forbidden__ENV | $ENV", b"{}"),
        ("def tojson: 4; 5", b"5"),
        ('0 | strflocaltime("%H")', b'"00"'),
    ],
)
def test_runner_accepts_program_that_resembles_forbidden_feature(jq_runner, program, expected):
    jq_runner.validate_program(program)
    assert jq_runner.run(program, [b'{"env":1}']) == [[expected]]


def test_child_ignores_definitions_in_home_directory(tmp_path, monkeypatch):
    (tmp_path / ".jq").write_text("def custom: 1;")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InvalidInputError, match="custom/0 is not defined"):
        SubprocessJqRunner().validate_program("custom")


@pytest.mark.parametrize(
    ("failing_expression", "limits", "expected_reason"),
    [
        (INFINITE_LOOP, JqLimits(max_cpu_seconds=0.05), "ran for more than 0.05 s"),
        ("repeat(1)", JqLimits(max_output_bytes=1000), "more than 1,000 bytes"),
        ('"x" * 5000', JqLimits(max_batch_output_bytes=1000), "more than its share"),
        ('"x" * (. * 100000000)', JqLimits(max_memory_bytes=100 * BYTES_PER_MIB), "100 MiB of memory"),
        ("reduce range(10100) as $i (0; [.])", JqLimits(), "too deep"),
        ('1, error("a\\n" * 9999)', JqLimits(), "a a a"),
    ],
)
def test_run_isolates_failure_to_one_message(failing_expression, limits, expected_reason):
    results = SubprocessJqRunner(limits).run(f"if . == 2 then {failing_expression} end", [b"1", b"2", b"3"])
    first_outputs, error_message, last_outputs = stringify_errors(results)
    assert first_outputs == [b"1"]
    assert last_outputs == [b"3"]
    assert expected_reason in error_message
    assert len(error_message) < 250


def test_run_rejects_message_above_max_input_bytes():
    results = SubprocessJqRunner(JqLimits(max_input_bytes=3)).run(".", [b"123", b"1234"])
    assert stringify_errors(results) == [[b"123"], "The message has 4 bytes, but jq accepts at most 3."]


def test_run_resumes_batch_after_max_resource_limit_errors():
    jq_runner = SubprocessJqRunner(JqLimits(max_cpu_seconds=0.03, max_resource_limit_errors=2))
    program = f"if . > 0 then {INFINITE_LOOP} end"
    inputs = [b"1", b"2", b"3", b"0"]
    with pytest.raises(RetryableError, match="on 2 messages"):
        jq_runner.run(program, inputs)
    expected = ["The jq expression failed: jq ran for more than 0.03 s."] * 3 + [[b"0"]]
    assert stringify_errors(jq_runner.run(program, inputs)) == expected


def test_run_separates_results_of_concurrent_threads(jq_runner):
    def run_addition(addend):
        return jq_runner.run(f". + {addend}", [b"%d" % number for number in range(1500)])

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(run_addition, range(8)))
    assert actual == [[[b"%d" % (number + addend)] for number in range(1500)] for addend in range(8)]


def test_run_restarts_killed_child():
    jq_runner = SubprocessJqRunner()
    jq_runner.validate_program(".")
    jq_runner._child._process.kill()
    jq_runner._child._process.wait()
    assert jq_runner.run(".", [b"1"]) == [[b"1"]]


@pytest.mark.skipif(sys.platform != "linux", reason="The test reads /proc.")
def test_child_inherits_no_environment_variables(monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", "secret")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    jq_runner = SubprocessJqRunner()
    jq_runner.validate_program(".")
    assert Path(f"/proc/{jq_runner._child._process.pid}/environ").read_bytes() == b""


def test_child_imports_jq_from_parent_path_and_exits_with_parent():
    # The parent and the child both inherit `write_fd`, so the pipe reaches EOF only after both have exited.
    read_fd, write_fd = os.pipe()
    import_paths = [str(Path(find_spec("jq").origin).parent), str(Path(__file__).parents[3])]
    script = f"""
import functools, os, subprocess, sys
sys.path += {import_paths!r}
subprocess.Popen.__init__ = functools.partialmethod(subprocess.Popen.__init__, pass_fds=[{write_fd}])
from shared.adapters.jq import SubprocessJqRunner
jq_runner = SubprocessJqRunner()
os.write({write_fd}, jq_runner.run(". + 1", [b"1"])[0][0])
os._exit(0)
"""
    subprocess.run([sys.executable, "-I", "-S", "-c", script], pass_fds=[write_fd], check=True)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        assert pipe.read() == b"2"


@pytest.mark.parametrize("executable", ["", None, "python3"])
def test_child_starts_when_sys_executable_is_unusable(monkeypatch, tmp_path, executable):
    monkeypatch.setattr(sys, "executable", executable and write_failing_executable(tmp_path / executable))

    assert SubprocessJqRunner().run(". + 1", [b"1"]) == [[b"2"]]


def test_child_falls_back_to_sys_executable(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_exec_prefix", str(tmp_path))
    write_failing_executable(tmp_path / f"bin/python{sys.version_info.major}.{sys.version_info.minor}")

    assert SubprocessJqRunner().run(". + 1", [b"1"]) == [[b"2"]]


def test_child_reports_missing_interpreter_without_starting_worker_binary(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_exec_prefix", str(tmp_path))
    monkeypatch.setattr(sys, "executable", write_failing_executable(tmp_path / "worker"))

    with pytest.raises(ConfigurationError, match=r"needs a Python 3\.\d+ executable at .*/bin/python3"):
        SubprocessJqRunner().run(".", [b"1"])
    assert not (tmp_path / "worker.started").exists()


def test_child_rejects_interpreter_with_different_abi(monkeypatch):
    monkeypatch.setattr("shared.adapters.jq.EXTENSION_SUFFIXES", [".cpython-399-x86_64-linux-gnu.so"])

    with pytest.raises(ConfigurationError, match="needs a Python"):
        SubprocessJqRunner().run(".", [b"1"])
