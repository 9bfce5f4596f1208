"""Running Bash commands."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from asyncflow.core.errors import AirflowSkipException, AsyncflowError, UnsafeCommand
from asyncflow.graph.arguments import exit_codes
from asyncflow.graph.inputs import RunInput
from asyncflow.operators.base import BaseAsyncOperator, BaseOperator
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import call, to_thread
from asyncflow.runtime.commands import render_command
from asyncflow.runtime.context import Context, context_variables
from asyncflow.runtime.environment import environment, getenv
from asyncflow.runtime.process import how_it_ended, path_of, run_process
from asyncflow.runtime.rendering import Renderer

LONGEST_RESULT = 16_000_000
"""Characters of a command's last line that are kept as its result."""
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB.


class _LastLine:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._complete = False
        self.was_cut = False

    def feed(self, text: str) -> None:
        if not text:
            return
        start = text.rfind("\n", 0, -1) + 1
        if start or self._complete:
            self._pieces, self._length, self.was_cut = [], 0, False
        self._complete = text.endswith("\n")
        if self._length < LONGEST_RESULT:
            self._pieces.append(text[start:])
        self._length += len(text) - start
        self.was_cut = self._length > LONGEST_RESULT

    def text(self) -> str:
        return "".join(self._pieces)[:LONGEST_RESULT].rstrip()


class RunsBash(BaseOperator):
    """The part that operators with a `bash_command` share."""

    uses_subprocess = True
    bash_command: Any
    env: Mapping[str, Any] | None = None
    append_env = False
    cwd: str | os.PathLike[str] | None = None
    output_encoding = "utf-8"
    _is_script = False

    def resolve_template_files(self) -> None:
        self._note_script()
        super().resolve_template_files()

    def _note_script(self) -> None:
        given = self.bash_command
        self._is_script |= isinstance(given, str) and given.endswith(tuple(self.template_ext))

    def render_fields(
        self, names: Iterable[str], context: Mapping[str, Any], jinja_env: Any
    ) -> None:
        names = list(names)
        if "bash_command" in names:
            self.render_command(context, jinja_env)
        super().render_fields(
            [name for name in names if name != "bash_command"], context, jinja_env
        )

    def render_command(self, context: Mapping[str, Any], jinja_env: Any = None) -> None:
        if isinstance(self.bash_command, RunInput):
            raise UnsafeCommand(
                "A run's input is not a command. If it is meant to be, write the template "
                f"{{{{ {self.bash_command!r} | shell_code }}}}.".replace("dag.", "")
            )
        if jinja_env or self.has_own_rendering or not self.is_field_constant("bash_command"):
            self._note_script()
            given = self.bash_command
            renderer = Renderer(self, context, as_text=True, jinja_env=jinja_env)
            self.bash_command = render_command(lambda: renderer.render_field(given), context)

    def get_env(self, context: Context) -> dict[str, str]:
        env = environment() if self.env is None or self.append_env else {}
        env |= {name: str(value) for name, value in (self.env or {}).items()}
        return env | context_variables(self, context)

    async def run_command(self, context: Context) -> tuple[int, str]:
        """Return the exit code, and the last line of stdout and stderr together."""
        import tempfile

        command = self.bash_command
        if not isinstance(command, str):
            raise AsyncflowError(f"A Bash command must be a string, not {command!r}.")
        last_line = _LastLine()
        async with _working_folder(self.cwd) as folder:
            with ExitStack() as files:
                arguments = ["-c", command]
                is_file = self._is_script and self.dag_dialect.scripts_run_as_files
                if len(script := os.fsencode(command)) > _LONGEST_ARGUMENT or is_file:
                    new_file = partial(tempfile.NamedTemporaryFile, suffix=".sh", buffering=0)
                    file = files.enter_context(await to_thread(new_file))
                    await to_thread(partial(file.write, script))
                    arguments = [file.name]
                code = await run_process(
                    [path_of("bash", getenv("PATH")), *arguments],
                    env=self.get_env(context),
                    cwd=folder,
                    encoding=self.output_encoding,
                    on_start=lambda: self.log.info("Running: %s", command),
                    on_output=last_line.feed,
                )
        if last_line.was_cut:
            self.log.warning("The last line was cut to its first %s characters.", LONGEST_RESULT)
        return code, last_line.text()


@asynccontextmanager
async def _working_folder(given: str | os.PathLike[str] | None) -> AsyncIterator[str]:
    """`given`, or else a new folder that is removed afterwards."""
    import shutil
    import tempfile

    if given is not None:
        if not os.path.isdir(given):
            raise AsyncflowError(f"The cwd {os.fspath(given)!r} is not a folder.")
        yield os.fspath(given)
        return
    folder = tempfile.mkdtemp(prefix="asyncflow-")
    try:
        yield folder
    finally:
        if (backend := current_try.get()) and _is_empty(folder):
            backend.clean_up_later(partial(os.rmdir, folder))  # The next task need not wait.
        else:
            await to_thread(partial(shutil.rmtree, folder, ignore_errors=True))


def _is_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False


def _unchanged(line: str) -> Any:
    return line


class BashOperator(RunsBash, BaseAsyncOperator):
    """Runs a command, or a `.sh` template file. Its result is the last line of the output."""

    template_fields: Sequence[str] = ("bash_command", "env", "cwd")
    template_fields_renderers = {"bash_command": "bash", "env": "json"}
    template_ext: Sequence[str] = (".sh", ".bash")
    ui_color = "#f0ede4"
    output_processor: Callable[[str], Any] = staticmethod(_unchanged)

    def __init__(
        self,
        *,
        bash_command: Any,
        env: Mapping[str, Any] | None = None,
        append_env: bool = False,
        output_encoding: str = "utf-8",
        skip_on_exit_code: int | Container[int] | None = 99,
        cwd: str | os.PathLike[str] | None = None,
        output_processor: Callable[[str], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.output_encoding = output_encoding
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.cwd = cwd
        if output_processor:
            self.output_processor = output_processor

    async def aexecute(self, context: Context) -> Any:
        code, last_line = await self.run_command(context)
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"the command exited with code {code}")
        if code:
            raise AsyncflowError(f"The command {how_it_ended(code)}.")
        process = self.output_processor
        return last_line if process in (None, _unchanged) else await call(process, last_line)
