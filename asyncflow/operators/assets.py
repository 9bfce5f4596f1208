"""`@asset`: an asset, and the DAG of one task that makes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from asyncflow.core import signatures
from asyncflow.graph.assets import Asset, AssetAll, AssetWatcher, BaseAsset
from asyncflow.graph.dag import DAG
from asyncflow.operators.decorators import TaskFactory
from asyncflow.operators.python import PythonOperator

_NOT_INLETS = ("self", "context", "outlet_events")


def _unfilled(function: Callable[..., Any]) -> list[str]:
    parameters = signatures.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


class _MakesAsset(PythonOperator):
    """Any parameter but `self`, `context` and `outlet_events` gets the asset of its name."""

    custom_operator_name = "@asset"

    def _keywords(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], context: Mapping[str, Any]
    ) -> dict[str, Any]:
        own = {
            "self": self.outlets[0],
            "context": context,
            "outlet_events": context["outlet_events"],
        }
        names = _unfilled(self.python_callable)
        filled = {name: own[name] if name in own else Asset.ref(name=name) for name in names}
        return super()._keywords(args, filled, {})


class AssetDefinition(Asset):
    dag: DAG


class MultiAssetDefinition(AssetAll):
    dag: DAG


class AssetDecorator:
    """The options that are not the asset's are those of `DAG`."""

    def __init__(self, dag_class: type[DAG]) -> None:
        self._dag_class = dag_class

    def __call__(
        self,
        *,
        name: str | None = None,
        uri: str | None = None,
        group: str = "asset",
        extra: Mapping[str, Any] | None = None,
        watchers: Sequence[AssetWatcher] = (),
        **options: Any,
    ) -> Callable[[Callable[..., Any]], AssetDefinition]:
        def decorate(function: Callable[..., Any]) -> AssetDefinition:
            made = AssetDefinition(
                name or function.__name__, uri, group=group, extra=extra, watchers=watchers
            )
            made.dag = self._dag_for(function, [made], {"dag_id": made.name} | options)
            return made

        return decorate

    def multi(
        self, *, outlets: Collection[BaseAsset], **options: Any
    ) -> Callable[[Callable[..., Any]], MultiAssetDefinition]:
        def decorate(function: Callable[..., Any]) -> MultiAssetDefinition:
            made = MultiAssetDefinition(*outlets)
            made.dag = self._dag_for(function, outlets, {"dag_id": function.__name__} | options)
            return made

        return decorate

    def _dag_for(
        self, function: Any, outlets: Collection[BaseAsset], options: dict[str, Any]
    ) -> DAG:
        with self._dag_class(**options) as dag:
            if isinstance(function, TaskFactory):
                function.override(outlets=list(outlets))()
            else:
                inlets = [Asset.ref(name=n) for n in _unfilled(function) if n not in _NOT_INLETS]
                _MakesAsset(
                    task_id=function.__name__,
                    python_callable=function,
                    inlets=inlets,
                    outlets=list(outlets),
                )
        return dag


asset = AssetDecorator(DAG)
