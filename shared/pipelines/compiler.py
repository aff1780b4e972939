"""Compilation of a Pipeline document into the stages and the sink that `PipelineRunner` executes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shared.config.cosmos_source import CosmosSource
from shared.config.dataset import Dataset
from shared.config.pipeline import (
    DatasetDestination,
    Enrich,
    EventHubDestination,
    EventHubSource,
    Filter,
    Pipeline,
    ProductDestination,
    StageConfig,
    Transform,
)
from shared.pipelines.enrich import EnrichStage
from shared.pipelines.models import PipelineStage
from shared.pipelines.sinks import DatasetSink, EventHubSink, MessageSink, ProductSink
from shared.pipelines.stages import DateFieldStage, FilterStage, TransformStage
from shared.ports import EventHubProducer, JqRunner

if TYPE_CHECKING:
    from shared.config.product import Product
    from shared.datasets.service import DatasetService
    from shared.messaging.devices import MessageDeliverer


@dataclass(frozen=True)
class PipelineDependencies:
    """Accessors for the services and documents that stages and sinks use. Compilation calls none of them."""

    get_dataset_service: Callable[[], DatasetService]
    get_dataset: Callable[[str], Dataset]
    get_jq_runner: Callable[[], JqRunner]
    get_event_hub_producer: Callable[[], EventHubProducer]
    get_product: Callable[[str], Product]
    get_deliverer: Callable[[], MessageDeliverer]


@dataclass(frozen=True)
class CompiledPipeline:
    """The executable form of one version of a Pipeline document."""

    pipeline: Pipeline
    match_stages: Sequence[PipelineStage]
    """The filter for `source.match`, or empty if the source has none."""
    stages: Sequence[PipelineStage]
    sink: MessageSink | None


def compile_pipeline(pipeline: Pipeline, dependencies: PipelineDependencies) -> CompiledPipeline:
    source = pipeline.source
    expression = source.match if isinstance(source, EventHubSource) else None
    match_stages = [FilterStage("source.match", expression, dependencies.get_jq_runner)] if expression else []
    stages = [_create_stage(number, config, dependencies) for number, config in enumerate(pipeline.stages, 1)]
    if isinstance(source, CosmosSource) and source.date_fields:
        stages.insert(0, DateFieldStage(source))
    return CompiledPipeline(pipeline, match_stages, stages, _create_sink(pipeline, dependencies))


def _create_stage(stage_number: int, config: StageConfig, dependencies: PipelineDependencies) -> PipelineStage:
    label = f'Stage "{config.name}"' if config.name else f"Stage {stage_number} ({config.type})"
    match config:
        case Filter():
            return FilterStage(label, config.expression, dependencies.get_jq_runner)
        case Transform():
            return TransformStage(label, config.expression, dependencies.get_jq_runner)
        case Enrich():
            return EnrichStage(
                label,
                config,
                lambda dataset_name: dependencies.get_dataset_service().get_view(dataset_name),
                dependencies.get_jq_runner,
            )


def _create_sink(pipeline: Pipeline, dependencies: PipelineDependencies) -> MessageSink | None:
    destination = pipeline.destination
    match destination:
        case None:
            return None
        case EventHubDestination():
            return EventHubSink(destination.hub, dependencies.get_event_hub_producer)
        case ProductDestination(product=product_name):
            return ProductSink(product_name, dependencies.get_product, dependencies.get_deliverer)
        case DatasetDestination(dataset=dataset_name):
            # A Cosmos DB source replaces the dataset once per run, so a replayed document only adds its record.
            should_replace = destination.replace and not isinstance(pipeline.source, CosmosSource)
            return DatasetSink(
                dataset_name,
                should_replace,
                dependencies.get_dataset_service,
                dependencies.get_jq_runner,
                lambda: dependencies.get_dataset(dataset_name).payload,
            )
