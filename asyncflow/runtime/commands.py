"""Rendering a shell command so that a run's conf or input never becomes shell code."""

from collections.abc import Callable, Iterable
from typing import Any

from asyncflow.core.errors import TemplateError, UnsafeCommand
from asyncflow.graph.shell_text import (
    NEEDS_QUOTES,
    SYNTAX,
    disguise,
    disguise_copies,
    only,
    positions,
    reveal,
    unquoted_disguises,
)

_INPUT = "<input>"


class _PullingDisguised:
    """A `ti` whose XComs have the text of `source` disguised, as a task may have passed it on."""

    def __init__(self, ti: Any, source: Any) -> None:
        self._ti, self._source = ti, source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ti, name)

    def __str__(self) -> str:
        return str(self._ti)

    def xcom_pull(self, *args: Any, **kwargs: Any) -> Any:
        return disguise_copies(self._ti.xcom_pull(*args, **kwargs), self._source, SYNTAX)


def render_command(render: Callable[[], Any], context: Any) -> Any:
    """Call `render`, and again with the conf disguised to see what the conf supplied."""
    command = render()
    conf = getattr(context.get("dag_run"), "conf", None)
    given = {**(conf or {}), **({_INPUT: context["input"]} if "input" in context else {})}
    if not given or not isinstance(command, str):
        return command

    def disguised(keys: Iterable[str], characters: str) -> str | None:
        import jinja2

        views = [conf or {}, context.get("params", {})]
        saved = [dict(view) for view in views]
        hidden = {key: given[key] for key in keys}
        twins = {
            name: _PullingDisguised(context[name], hidden)
            for name in ("ti", "task_instance")
            # To escape spaces would change a command silently, where the match may be chance.
            if name in context and characters == SYNTAX
        }
        if _INPUT in hidden:
            twins["input"] = disguise(given[_INPUT], characters)
        originals = {name: context[name] for name in twins}
        try:
            context.update(twins)
            for view, original in zip(views, saved, strict=True):
                view.clear()
                for key, value in original.items():
                    view.update(
                        disguise({key: value}, characters) if key in hidden else {key: value}
                    )
            return str(render())
        except (TemplateError, jinja2.TemplateError):
            return None
        finally:
            context.update(originals)
            for view, original in zip(views, saved, strict=True):
                view.clear()
                view.update(original)

    def keys_holding(characters: str) -> list[str]:
        return [
            key
            for key, value in given.items()
            if disguise([key, value], characters) != [key, value]
        ]

    def supplies_syntax(keys: list[str]) -> bool:
        twin = disguised(keys, SYNTAX)
        return twin is None or only(twin, SYNTAX) != only(command, SYNTAX)

    if (keys := keys_holding(SYNTAX)) and supplies_syntax(keys):
        raise _refusal(next((key for key in keys if supplies_syntax([key])), keys[0]))

    if not (keys := keys_holding(NEEDS_QUOTES)):
        return command
    twin = disguised(keys, NEEDS_QUOTES)
    if twin is None:  # The template parses some value, as a date for instance.
        keys = [key for key in keys if disguised([key], NEEDS_QUOTES) is not None]
        twin = disguised(keys, NEEDS_QUOTES)
    if twin is None:
        raise _refusal(keys[0])
    if only(twin, NEEDS_QUOTES) == only(command, NEEDS_QUOTES):
        return command
    bare = unquoted_disguises(twin)
    if bare is None or (bare and only(reveal(twin), NEEDS_QUOTES) != only(command, NEEDS_QUOTES)):
        raise _refusal(keys[0])
    # Two renderings may differ in their letters, as with a time. These characters still pair up.
    pairs = zip(
        positions(command, NEEDS_QUOTES), positions(reveal(twin), NEEDS_QUOTES), strict=False
    )
    escaped = {here for here, there in pairs if there in bare}
    return "".join(f"\\{c}" if at in escaped else c for at, c in enumerate(command))


def _refusal(key: object) -> UnsafeCommand:
    what, template = (
        ("input", "input.field") if key is _INPUT else (f"conf value {key!r}", f"params[{key!r}]")
    )
    return UnsafeCommand(
        f"The run's {what} has characters that the shell would read as code, so the "
        "command was not started. Pass the value through the environment:\n"
        "    bash_command='your-program \"$VALUE\"', "
        f'env={{"VALUE": "{{{{ {template} }}}}"}}, append_env=True\n'
        "If it is meant to be code, add the filter `| shell_code` to it in the template."
    )
