"""Access to the models of an Azure Digital Twins instance: a cache for twin writers, and an uploader for the CLI."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from graphlib import TopologicalSorter
from threading import Lock
from typing import Literal, NamedTuple

from shared.common.retry import call_with_retry
from shared.delivery.clients import TwinRateLimiter
from shared.delivery.dtdl.parser import DtdlElement, ModelDefinition, as_list, parse_dtdl_element, resolve_model
from shared.delivery.dtdl.schema import TwinModel
from shared.errors import ConflictError, InvalidInputError
from shared.ports import Clock, Json, TwinClient

_IMMUTABLE_MODEL_HINT = (
    "A stored model is immutable. Give it a new version in @id, or use --replace to delete the old one first."
)

ModelUploadStatus = Literal["uploaded", "unchanged", "replaced"]


class _MissingDefinitionError(Exception):
    """The store has no definition for a model or for one of its dependencies."""


class _DefinitionEntry(NamedTuple):
    fetched_at: float
    future: Future[DtdlElement | None]


class _ModelEntry(NamedTuple):
    fetched_at: float
    """The monotonic time at which the oldest of the model's definitions was fetched."""
    model: TwinModel


class ModelCache:
    """A thread-safe cache of the models of one instance. It is unbounded, because an instance has at most 10,000."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = Lock()
        self._definitions: dict[str, _DefinitionEntry] = {}
        self._models: dict[str, _ModelEntry] = {}

    def get(
        self, model_id: str, fetch_definition: Callable[[str], Json | None], *, max_age_seconds: float
    ) -> TwinModel:
        """Return the model, fetching any of its definitions that is missing or older than `max_age_seconds`.

        If `fetch_definition` returns None for any of them, the returned model accepts every property.
        """
        min_fetch_time = self._clock.monotonic() - max_age_seconds
        if (model_entry := self._models.get(model_id)) and model_entry.fetched_at >= min_fetch_time:
            return model_entry.model
        fetch_times = []

        def get_element(element_id: str) -> DtdlElement:
            fetched_at, future = self._get_definition(element_id, fetch_definition, min_fetch_time)
            fetch_times.append(fetched_at)
            if not (element := future.result()):
                raise _MissingDefinitionError
            return element

        try:
            model: TwinModel = resolve_model(model_id, get_element)
        except _MissingDefinitionError:
            model = TwinModel()
        self._models[model_id] = _ModelEntry(min(fetch_times), model)
        return model

    def _get_definition(
        self, model_id: str, fetch_definition: Callable[[str], Json | None], min_fetch_time: float
    ) -> _DefinitionEntry:
        """Return the cached entry, or fetch a new one. Concurrent callers share one request and its result or error."""
        with self._lock:
            entry = self._definitions.get(model_id)
            if entry and (entry.fetched_at >= min_fetch_time or not entry.future.done()):
                return entry
            entry = _DefinitionEntry(self._clock.monotonic(), Future())
            self._definitions[model_id] = entry
        try:
            definition = fetch_definition(model_id)
            entry.future.set_result(None if definition is None else parse_dtdl_element(definition))
        except BaseException as error:
            with self._lock:
                del self._definitions[model_id]
            entry.future.set_exception(error)
        return entry


class ModelUploader:
    """Uploads models to an instance in dependency order."""

    def __init__(self, twin_client: TwinClient, rate_limiter: TwinRateLimiter | None, clock: Clock) -> None:
        self._twin_client = twin_client
        self._rate_limiter = rate_limiter
        self._clock = clock
        # The cache preserves each definition as it was before the upload, which a rollback needs.
        self._get_original_definition = cache(self._fetch_definition)

    def upload_models(
        self, models: Sequence[ModelDefinition], *, replace: bool = False
    ) -> Iterator[tuple[str, ModelUploadStatus]]:
        """Validate all `models`, then upload them, yielding the id and status of each.

        With `replace`, stored models that differ are deleted and uploaded again, together with their dependents. If the
        service rejects a replacement, the original models are restored.

        Raises:
            InvalidInputError: A model is invalid, lacks a dependency, or differs from the stored one without `replace`.
        """
        models_by_id = _index_models_by_id(models)
        upload_order = self._validate_and_sort(models_by_id)
        changed_ids = [
            model_id
            for model_id in upload_order
            if (original := self._get_original_definition(model_id))
            and not _is_equivalent(original, models_by_id[model_id].definition)
        ]
        if changed_ids and not replace:
            differences = [
                _describe_difference(models_by_id[model_id], self._get_original_definition(model_id))
                for model_id in changed_ids
            ]
            raise InvalidInputError("\n".join([*differences, _IMMUTABLE_MODEL_HINT]))
        replaced_ids = self._list_models_to_replace(changed_ids, upload_order) if changed_ids else []
        for model_id in upload_order:
            if self._get_original_definition(model_id) and model_id not in replaced_ids:
                yield model_id, "unchanged"
        self._delete_models(replaced_ids)
        added_ids = []
        try:
            for model_id in upload_order:
                if model_id in replaced_ids or not self._get_original_definition(model_id):
                    self._add_model(models_by_id[model_id])
                    added_ids.append(model_id)
                    if not replaced_ids:
                        yield model_id, "uploaded"
        except InvalidInputError:
            if replaced_ids:
                # Only the service can validate a model completely, and twins must not be left without their models.
                self._delete_models(added_ids)
                self._restore_models(replaced_ids)
            raise
        if replaced_ids:
            yield from ((model_id, "replaced" if model_id in replaced_ids else "uploaded") for model_id in added_ids)

    def _validate_and_sort(self, models_by_id: Mapping[str, ModelDefinition]) -> list[str]:
        """Check that every model resolves, and return their ids with dependencies first."""
        for model_id, model in models_by_id.items():
            try:
                resolve_model(model_id, partial(self._find_element, models_by_id))
            except InvalidInputError as error:
                raise InvalidInputError(f"{model.origin}: {error}") from None
        dependencies = {model_id: model.element.list_dependencies() for model_id, model in models_by_id.items()}
        return [model_id for model_id in TopologicalSorter(dependencies).static_order() if model_id in models_by_id]

    def _find_element(self, models_by_id: Mapping[str, ModelDefinition], model_id: str) -> DtdlElement:
        if model_id in models_by_id:
            return models_by_id[model_id].element
        if original := self._get_original_definition(model_id):
            return parse_dtdl_element(original)
        raise InvalidInputError(
            f"the model depends on {model_id}, which is not in the instance. Pass that model's file too."
        )

    def _list_models_to_replace(self, changed_ids: list[str], upload_order: list[str]) -> list[str]:
        """Return `changed_ids` and their stored dependents, in the dependency order of the stored models.

        A model cannot be deleted while another depends on it, so every dependent must be in `upload_order`.
        """
        stored_elements = map(parse_dtdl_element, self._call_service(lambda: list(self._twin_client.list_models())))
        dependencies = {element.id: element.list_dependencies() for element in stored_elements}
        affected_ids: list[str] = []
        for model_id in TopologicalSorter(dependencies).static_order():
            if model_id in changed_ids or any(
                dependency_id in affected_ids for dependency_id in dependencies.get(model_id, ())
            ):
                affected_ids.append(model_id)
        if missing_ids := [model_id for model_id in affected_ids if model_id not in upload_order]:
            raise InvalidInputError(
                f"These models depend on a changed model, so pass their files too: {', '.join(missing_ids)}."
            )
        return affected_ids

    def _delete_models(self, model_ids: list[str]) -> None:
        """Delete `model_ids`, which are in dependency order, dependents first."""
        for model_id in reversed(model_ids):
            self._call_service(partial(self._twin_client.delete_model, model_id))

    def _restore_models(self, model_ids: list[str]) -> None:
        for model_id in model_ids:
            original = self._get_original_definition(model_id)
            self._add_model(ModelDefinition("the earlier model", original, parse_dtdl_element(original)))

    def _add_model(self, model: ModelDefinition) -> None:
        try:
            # A conflict can mean that an earlier attempt's response was lost, or that another client added the model.
            with suppress(ConflictError):
                self._call_service(lambda: self._twin_client.add_model(model.definition))
                return
        except InvalidInputError as error:
            raise InvalidInputError(f"{model.origin}, {model.element.id}: {error}") from None
        stored_definition = self._fetch_definition(model.element.id)
        if not _is_equivalent(stored_definition, model.definition):
            raise InvalidInputError(f"{_describe_difference(model, stored_definition or {})}\n{_IMMUTABLE_MODEL_HINT}")

    def _fetch_definition(self, model_id: str) -> Json:
        return self._call_service(lambda: self._twin_client.get_model(model_id))

    def _call_service[T](self, operation: Callable[[], T]) -> T:
        """Call `operation` with rate limiting and retries."""

        def call_rate_limited() -> T:
            if self._rate_limiter:
                self._rate_limiter.acquire_model_slot()
            return operation()

        return call_with_retry(call_rate_limited, self._clock)


def _index_models_by_id(models: Sequence[ModelDefinition]) -> dict[str, ModelDefinition]:
    models_by_id: dict[str, ModelDefinition] = {}
    for model in models:
        first_model = models_by_id.setdefault(model.element.id, model)
        if not _is_equivalent(first_model.definition, model.definition):
            raise InvalidInputError(
                f"{first_model.origin} and {model.origin} define {model.element.id} differently. Pass only one."
            )
    return models_by_id


def _is_equivalent(left: Json, right: Json) -> bool:
    return bool(_unwrap_singleton_lists(left) == _unwrap_singleton_lists(right))


def _unwrap_singleton_lists(value: Json) -> Json:
    """Recursively replace each list of one item with that item, because a store may wrap single items in lists."""
    if isinstance(value, list):
        if len(value) == 1:
            return _unwrap_singleton_lists(value[0])
        return [_unwrap_singleton_lists(item) for item in value]
    if isinstance(value, dict):
        return {name: _unwrap_singleton_lists(member) for name, member in value.items()}
    return value


def _describe_difference(model: ModelDefinition, stored_definition: Json) -> str:
    old_members = _index_members(stored_definition)
    new_members = _index_members(model.definition)
    differing_names = [
        name for name in new_members | old_members if not _is_equivalent(old_members.get(name), new_members.get(name))
    ]
    difference = ", ".join(differing_names or ["the order of its contents"])
    return f"{model.origin}: {model.element.id} differs from the stored model in {difference}."


def _index_members(definition: Json) -> dict[str, Json]:
    """Return the contents of `definition` by their quoted names, and its other members by their keys."""
    contents = {f'"{content["name"]}"': content for content in as_list(definition.get("contents"))}
    return contents | {name: member for name, member in definition.items() if name != "contents"}
